"""Which commands are blocked and which need approval, from the guard's verdict and the agent's settings."""

from dataclasses import dataclass
from pathlib import Path

from perdure.agent.settings import GuardSettings
from perdure.masking import masked_preview
from perdure.protocol.values import Json
from perdure.tools.tool import GuardVerdict, Tool

from .guard import judge


@dataclass
class ShellPolicy:
    settings: GuardSettings

    def protect(self, tool: Tool) -> None:
        tool.guard = self.guard

    def guard(self, arguments: Json, workspace: Path) -> GuardVerdict:
        verdict = judge(arguments["command"], workspace)
        if verdict.catastrophe:
            command = masked_preview(arguments["command"])
            return GuardVerdict(f"Warning: the shell guard blocked a command that {verdict.catastrophe}: {command}")
        if self.settings.shell == "allow":
            return GuardVerdict()
        return GuardVerdict(risks=verdict.risks or ([""] if self.settings.shell == "ask_always" else []))
