"""What must be true at the moment when a call starts. The gate judged it earlier, and the world may have moved on.

Each check gives its reasons for asking a person. A reason that a person has approved is not asked about again.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.state import Call
from perdure.protocol.text import clean, preview
from perdure.protocol.transcript import Result, ToolCall
from perdure.protocol.values import Json
from perdure.snapshots.reach import Reach, is_never_kept
from perdure.store.claims import ANY_TOOL, Doubt, call_key
from perdure.store.runs import RunContext
from perdure.tools.gate import Vetted
from perdure.tools.tool import Tool

from ..runtime import AgentRuntime
from .doubts import open_doubts

TOOL_CHANGED = "the tool has changed since this call was made"


@dataclass
class Upcoming:
    """A call that has not started."""

    runtime: AgentRuntime
    run: RunContext
    tool: Tool
    id: str
    arguments: Json

    def reasons(self) -> list[str]:
        return [reason for check in _CHECKS for reason in check(self)]

    @property
    def workspace(self) -> Path:
        return self.runtime.toolbox.workspace(self.run)

    @cached_property
    def reach(self) -> Reach | None:
        """As the checks see it. The snapshot looks again, just before the call starts."""
        return self.tool.reach(self.arguments, self.workspace, self.run) if self.tool.reach else None

    def losses(self, reach: Reach, is_unkept: Callable[[Path, Path], bool]) -> list[str]:
        """`is_unkept` takes a file and the workspace."""
        workspace, is_own = self.workspace, partial(self.runtime.recorder.is_runs_own, self.run.uid)
        lost = (path for path in reach.at_stake(workspace) if is_unkept(path, workspace))
        paths = list(islice((path for path in lost if not is_own(workspace, path)), 2))
        return [f"it destroys {named(paths, workspace)}, of which no copy can be kept"] if paths else []

    def objection(self, call: Call) -> CallOutcome | None:
        """What becomes of the call, unless it may start."""
        reasons = [] if call.by_person else self.reasons()
        if call.tool_version != self.tool.version:
            again = self.runtime.toolbox.gate(self.run).vet(self.id, call.tool, self.arguments, self.workspace)
            if again.refusal or again.request.arguments != self.arguments:
                text = f"{prompts.NOT_RUN.format(why=TOOL_CHANGED)} {again.message}".strip()
                return CallOutcome(result=Result(ok=False, ran=False, text=text))
            if call.asks and call.tool_version:
                return self.ask([*again.asks, *reasons, TOOL_CHANGED])
            reasons += [] if call.by_person else again.asks
        new = [reason for reason in reasons if reason not in call.asks]
        return self.ask(new) if new else None

    def ask(self, reasons: list[str]) -> CallOutcome:
        request = ToolCall(id=self.id, tool=self.tool.name, arguments=self.arguments, effect=self.tool.effect)
        shown = Vetted(request, self.tool, asks=reasons).as_call(self.run.transcripts)
        return CallOutcome(verdict="approval", asks=reasons, call=shown)


def _follows_a_doubt(call: Upcoming) -> Iterable[str]:
    """A model that is told "it may have happened" often just tries again, and may word the call anew."""
    if call.tool.effect != "once":
        return
    is_left_to_model = call.runtime.agent.guard.on_unknown_effect == "tell_model"
    for doubt in open_doubts(call.runtime.store, call.run.transcripts.family, call.tool.name):
        if doubt.tool == ANY_TOOL:
            yield "the store was put back to an earlier time, so this may have been done already"
            continue
        is_same = doubt.key == call_key(doubt.uid, doubt.call, call.tool.name, call.arguments)
        is_itself = (doubt.uid, doubt.call) == (call.run.uid, call.id)
        if not (is_itself or is_left_to_model) and (is_same or not (call.tool.is_local or doubt.only_if_same)):
            yield f"{_told(doubt, call.run)} may have taken effect already, so this may do it twice"


def _told(doubt: Doubt, run: RunContext) -> str:
    """The console numbers steps, and not calls."""
    where = "a person's" if doubt.call.startswith("p") else f"in step {doubt.call.partition('.')[0]}"
    return f"call {doubt.call} ({where}){' of another run' * (doubt.uid != run.uid)}"


def _changes_own_files(call: Upcoming) -> Iterable[str]:
    if call.reach and (paths := call.runtime.own_files.touched_by(call.reach, call.workspace)):
        yield f"it may change {named(paths, call.workspace)}, which can decide what agents may do"


def _destroys_for_good(call: Upcoming) -> Iterable[str]:
    """What is plain before any snapshot, so that a person who is asked anyway hears of it."""
    if call.reach and not call.tool.last_check:
        yield from call.losses(call.reach, is_never_kept)


def named(paths: list[Path], workspace: Path) -> str:
    first = paths[0].relative_to(workspace) if paths[0].is_relative_to(workspace) else paths[0]
    return preview(clean(str(first)), 200) + " and more" * (len(paths) > 1)


_CHECKS: list[Callable[[Upcoming], Iterable[str]]] = [_follows_a_doubt, _changes_own_files, _destroys_for_good]
