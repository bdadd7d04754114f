"""The commands that set things up and tidy them."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from perdure.errors import PerdureError

from ..invoking import agent_name
from ..options import AgentFile, AsJson
from ..output import emit, emit_json, tell

if TYPE_CHECKING:
    from perdure.client import Client

_STARTER = {
    "agent.toml": """\
name = "{name}"
instructions = "Work carefully, and answer briefly."
tools = ["files", "terminal", "plan", "ask", "tools.py"]

# The model comes from OPENAI_API_KEY or ANTHROPIC_API_KEY, OPENAI_BASE_URL and PERDURE_MODEL, unless it is named here.
# [model]
# name = "qwen3"
# base_url = "http://127.0.0.1:11434/v1"

[budget]
steps = 30

[guard]
shell = "ask_irreversible"  # A delete needs approval only if `perdure undo` could not take it back.
allow = ["rm -rf .venv"]    # Commands that never need approval.
# What commands in the sandbox may reach unasked: the package indexes that this machine is set up to use.
allow_hosts = [{hosts}]
""",
    "tools.py": '''\
"""Each @tool here is offered to the model. Its signature and docstring are what the model reads."""

from perdure import tool


@tool(effect="read")  # Leave `effect` out for anything that must not happen twice.
def count_words(text: str) -> int:
    """Count the words in a text. Use it instead of counting yourself."""
    return len(text.split())


# Return a record as a dict: its fields can then say whom a call is for, which prose cannot without your approval.
# For a tool that acts, name the values that the model must not make up:
#
# @tool(grounded=["order", "cents"])
# def refund(order: str, cents: int) -> str: ...
''',
}


def init(folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(), as_json: AsJson = False) -> None:
    """Write a starter agent: agent.toml and tools.py."""
    from perdure.toolsets.terminal.sandbox.settings_files import package_indexes

    paths = [folder / name for name in _STARTER]
    if taken := next((path for path in paths if path.exists()), None):
        raise PerdureError(f"{taken} exists, so nothing was written. Name another folder: perdure init my-agent")
    name = re.sub(r"[^\w.-]+", "-", folder.resolve().name).lstrip(".-")[:100] or "default"
    hosts = "".join(f'\n    "{host}",' for host in package_indexes(os.environ, Path.home()))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            path.write_text(_STARTER[path.name].format(name=name, hosts=hosts and f"{hosts}\n"), encoding="utf-8")
    except OSError as error:
        raise PerdureError(f"Cannot write in {folder}: {error.strerror}.") from None
    emit_json({"files": list(map(str, paths))}) if as_json else emit("\n".join(map(str, paths)))
    tell('Next, in that folder: perdure doctor, then perdure run "your task"')


async def doctor(
    agent: AgentFile = None,
    notify: Annotated[bool, typer.Option("--notify", help="Send a test notice to each `[[notify]]` target.")] = False,
    as_json: AsJson = False,
) -> int:
    """Check Temporal, the store, the model, tools, the sandbox, MCP servers and notices, and say how to mend each."""
    from ..doctor import examine
    from ..logs import configure_logs

    configure_logs(quiet=True)
    checks = await examine(agent, notify)
    if as_json:
        emit_json([vars(check) for check in checks])
    else:
        for check in checks:
            emit(f"{'✓' if check.ok else '✗'} {check.name}: {check.detail}")
    return 0 if all(check.ok for check in checks) else 2


def server(action: Literal["start", "stop", "status"], as_json: AsJson = False) -> None:
    """Start, stop or look at the embedded Temporal server. Commands that need it start it by themselves."""
    from perdure.hosting.server import EmbeddedServer

    embedded = EmbeddedServer()
    if action == "start":
        embedded.start()
    resting = "Stopped." if action == "stop" and embedded.stop() else "Not running."
    known = embedded.known()
    running = known.process() is not None
    if as_json:
        emit_json(
            {"running": running} | ({"address": known.address, "ui": known.ui, "pid": known.pid} if running else {})
        )
    else:
        emit(f"Running at {known.address}, as process {known.pid}. Its UI: {known.ui}" if running else resting)


async def memory(
    client: "Client",
    action: Literal["list", "forget"] = typer.Argument("list"),
    memory_id: Annotated[str | None, typer.Argument(metavar="MEMORY", help="The memory to forget.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's. Its file will do too.")] = None,
    as_json: AsJson = False,
) -> None:
    """List what agents remember, or forget one memory."""
    name = agent_name(agent)
    if action == "forget":
        if not memory_id:
            raise PerdureError("Name the memory: perdure memory forget ID")
        await client.forget(memory_id)
        return emit_json({"forgotten": memory_id}) if as_json else tell("Forgotten.")
    memories = await client.memories(name)
    if as_json:
        return emit_json(memories)
    lines = [
        f"{each.id}  {' '.join([each.agent, *each.scope.splitlines()])}  {each.kind}  {' '.join(each.text.split())}"
        for each in memories
    ]
    return emit("\n".join(lines)) if lines else tell("There are no memories.")


async def prune(
    client: "Client",
    older_than: Annotated[str, typer.Option(help="How long ago a run must have ended.")] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old runs from the store. Whatever a fork or a live run still uses is kept."""
    from perdure.protocol.text import count

    deleted = await client.prune(older_than, dry_run=dry_run)
    if as_json:
        emit_json({"deleted": deleted, "dry_run": dry_run})
    elif deleted:
        emit("\n".join(deleted))
    tell(f"{'Would delete' if dry_run else 'Deleted'} {count(len(deleted), 'run')}.")
