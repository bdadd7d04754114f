"""A command may ask for more than the sandbox gives. That always needs a person, whatever the shell guard says."""

from collections.abc import Iterable
from pathlib import Path

from perdure import hosts
from perdure.masking import masked_preview
from perdure.protocol.values import Json
from perdure.tools.targets.finding import Target, scalars
from perdure.tools.tool import GuardVerdict, Tool

PARAMETERS = ("allow_hosts", "no_sandbox")
_NO_SANDBOX = "it asks to run outside the sandbox, with all your files and the whole network"


def offer(tool: Tool, allowed: list[str]) -> None:
    shell_guard, targets = tool.guard, tool.targets
    assert shell_guard and targets

    def guard(arguments: Json, workspace: Path) -> GuardVerdict:
        verdict, wanted = shell_guard(arguments, workspace), arguments.get("allow_hosts") or []
        for host in wanted:
            if "*" in host or not hosts.is_pattern(host):
                shown = masked_preview(host)
                verdict.mistake = f'allow_hosts: "{shown}" is not one host. Write it like "example.com" or "db:8080".'
            elif _is_temporal(host):
                verdict.mistake = f"allow_hosts: {host} is the Temporal server, which commands may never reach."
        # A reason for each host, since `approve --always` holds for a reason.
        new = [host for host in dict.fromkeys(wanted) if not _is_covered(allowed, host)]
        verdict.risks += [_NO_SANDBOX] if arguments.get("no_sandbox") else [f"it asks to reach {host}" for host in new]
        return verdict

    def beyond(arguments: Json, workspace: Path) -> Iterable[Target]:
        """In the sandbox, a host or a path that a command only names leads nowhere."""
        if arguments.get("no_sandbox"):
            return targets(arguments, workspace)
        wanted = (hosts.host_and_port(str(each))[0] for each in scalars(arguments.get("allow_hosts")))
        return [Target("allow_hosts", host, "party") for host in wanted if host not in hosts.LOOPBACK]

    tool.guard, tool.targets = guard, beyond


def withdraw(tool: Tool) -> None:
    """With no sandbox there is nothing to ask for."""
    for name in PARAMETERS:
        del tool.schema["properties"][name]


def _is_temporal(wanted: str) -> bool:
    """Only on loopback, since looking up a name that nobody has approved could carry data out."""
    host, port = hosts.host_and_port(wanted)
    return host in hosts.LOOPBACK and port is not None and hosts.is_temporal("127.0.0.1", port)


def _is_covered(allowed: list[str], wanted: str) -> bool:
    """With no port it means them all, which no pattern for a single one covers."""
    host, port = hosts.host_and_port(wanted)
    return hosts.is_named([each for each in allowed if port or not hosts.host_and_port(each)[1]], host, port)
