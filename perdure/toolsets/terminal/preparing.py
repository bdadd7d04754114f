"""An agent's `prepare`. It runs as a command does, but its owner wrote it, so no guard judges it."""

from dataclasses import dataclass
from functools import partial

from perdure.protocol.limits import MAX_PREPARE_SECONDS, MAX_RESULT_BYTES
from perdure.tools.tool import ToolContext

from .background import BackgroundCommands
from .sandbox.planning import Command, Sandbox
from .shell import Shell
from .tool import ShowLive, attach


@dataclass
class Preparing:
    command: str
    environment: dict[str, str]
    sandbox: Sandbox | None
    in_background: BackgroundCommands
    show_live: ShowLive

    def launch(self, context: ToolContext) -> None:
        """With no `setup`, which may need what this makes."""
        shell = Shell(self.environment)
        if self.sandbox:
            planned = Command(self.command, context.workspace, self.in_background.shared_by(context))
            shell.confined = partial(self.sandbox.plan, planned)
        shell.launch(context, self.command, context.internals.scratch, MAX_PREPARE_SECONDS, MAX_RESULT_BYTES)

    async def output(self, context: ToolContext) -> str:
        """Wait for its end. Raises `NotHappened` or `OutcomeUnknown` if there is none to see."""
        return (await attach(context, self.command, self.show_live)).text
