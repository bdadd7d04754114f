"""Which commands are blocked and which need approval, from the guard's verdict and the agent's settings."""

import shutil
from pathlib import Path

from perdure.agent.settings import GuardSettings
from perdure.masking import masked_preview
from perdure.protocol.values import Json
from perdure.snapshots.reach import Reach
from perdure.store.runs import RunContext
from perdure.tools.targets import Target
from perdure.tools.tool import GuardVerdict, Holds, Tool

from . import rules
from .allow import AllowList
from .arguments import git_command, git_keeps_history
from .judging import Judgement, as_script, judge, reasons_of
from .outward import outward
from .reach import reach_of
from .reversible import reversible_commands
from .syntax import bash_error


class ShellPolicy:
    def __init__(self, settings: GuardSettings, setup: str | None = None) -> None:
        """`setup` is what the tool runs before each command."""
        self._mode, self._setup = settings.shell, as_script(setup or "")
        self._allowed = AllowList(settings.allow)
        self._bash = shutil.which("bash")

    def protect(self, tool: Tool) -> None:
        tool.guard, tool.reach = self.guard, self.reach
        tool.targets, tool.untrusted = self.targets, True
        if self._mode == "ask_irreversible":
            tool.last_check = self.last_check

    def guard(self, arguments: Json, workspace: Path) -> GuardVerdict:
        command = arguments["command"]
        verdict = self._judge(command, workspace)
        if verdict.catastrophe:
            preview = masked_preview(command)
            return GuardVerdict(f"Warning: the shell guard blocked a command that {verdict.catastrophe}: {preview}")
        findings, risks = verdict.findings, verdict.risks
        if self._mode == "ask_always" and not risks and not self._allowed.covers(as_script(command)):
            risks = [""]
        if risks and (error := self._syntax_error(command)):
            return GuardVerdict(mistake=f"The command was not run, because bash cannot parse it: {error}")
        if self._mode == "ask_irreversible":
            # A person who is asked anyway hears of the deletes too, and so is asked only once.
            risks = [] if all(each.only_files for each in findings) else reasons_of(findings)
        return GuardVerdict(risks=risks)

    def last_check(self, arguments: Json, workspace: Path, holds: Holds | None) -> list[str]:
        command = arguments["command"]
        verdict = self._judge(command, workspace)
        if holds is None:
            return verdict.risks
        findings = verdict.findings
        # A job may get to its delete long after this snapshot.
        if any(each.only_files for each in findings) and not arguments.get("background"):
            reversible = reversible_commands(as_script(command), self._setup, workspace, holds)
            findings = [each for each in findings if not (each.only_files and each.command_byte in reversible)]
        return reasons_of(findings)

    def reach(self, arguments: Json, workspace: Path, _: RunContext | None = None) -> Reach:
        script = as_script(arguments["command"])
        verdict = judge(script, workspace, self._setup)
        everywhere = {each.start_byte for each in verdict.commands}
        reach = reach_of(script, verdict, everywhere if self._mode == "allow" else self._allowed.matching(script))
        reach.goes_on = bool(arguments.get("background"))
        return reach

    def targets(self, arguments: Json, workspace: Path) -> list[Target]:
        """This is also asked of past calls, and the record has a person's arguments as they were typed."""
        script = as_script(str(arguments.get("command", "")))
        return list(outward(script, judge(script, workspace, self._setup), workspace, self._allowed.matching(script)))

    def is_confined(self, arguments: Json, workspace: Path) -> bool:
        """Whether the command, in the sandbox, puts only such files at stake as a snapshot holds."""
        if arguments.get("no_sandbox") or arguments.get("allow_hosts"):
            return False
        verdict = judge(arguments["command"], workspace, self._setup)
        of_git = (git_command(each.args) for each in verdict.commands if each.name == "git")
        return all(each.only_files for each in verdict.findings) and not any(map(git_keeps_history, of_git))

    def _judge(self, command: str, workspace: Path) -> Judgement:
        """With only the findings that the settings do not lift."""
        verdict = judge(command, workspace, self._setup)
        allowed = self._allowed.matching(as_script(command)) if verdict.findings else set()
        verdict.findings = [
            each
            for each in verdict.findings
            if each.reason == rules.MAY_WIPE or not (self._mode == "allow" or each.command_byte in allowed)
        ]
        return verdict

    def _syntax_error(self, command: str) -> str:
        extglob = "extglob" in self._setup + command
        return masked_preview(bash_error(self._bash, as_script(command), extglob)) if self._bash else ""
