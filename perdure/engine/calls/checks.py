"""What must be true at the moment when a call starts. The gate judged it earlier, and the world may have moved on.

Each check gives its objections. With none, the call runs.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.people import lacks_role, may_not_approve, only_for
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
class Ask:
    """A person must approve the call, unless they made it, or have approved it for this reason."""

    reason: str
    again: bool = False
    """Whether an earlier approval does not count."""


@dataclass
class Refuse:
    text: str
    """For the model."""


Objection = Ask | Refuse


@dataclass
class Upcoming:
    """A call that has not started."""

    runtime: AgentRuntime
    run: RunContext
    tool: Tool
    call: Call
    arguments: Json

    def verdict(self) -> CallOutcome | None:
        """What becomes of the call, unless it may start."""
        reasons = []
        for objection in (each for check in _CHECKS for each in check(self)):
            match objection:
                case Refuse(text):
                    return CallOutcome(result=Result(outcome="not_run", text=text))
                case Ask(reason, again) if not self.call.is_its_own_approval and (
                    again or reason not in self.call.asks
                ):
                    reasons.append(reason)
        return self.ask(reasons) if reasons else None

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

    def ask(self, reasons: list[str]) -> CallOutcome:
        request = ToolCall(id=self.call.id, tool=self.tool.name, arguments=self.arguments, effect=self.tool.effect)
        barred = self.runtime.toolbox.gate(self.run).barred_from(self.tool, self.run)
        shown = Vetted(request, self.tool, asks=reasons, barred=barred).as_call(self.run.transcripts)
        return CallOutcome(verdict="approval", asks=reasons, call=shown)


def reasons_at_start(runtime: AgentRuntime, run: RunContext, tool: Tool, request: ToolCall) -> list[str]:
    """Those that a call fresh from the gate would be asked about if it started now."""
    call = Call(id=request.id, tool=tool.name, tool_version=tool.version)
    upcoming = Upcoming(runtime, run, tool, call, request.arguments)
    return [each.reason for check in _CHECKS for each in check(upcoming) if isinstance(each, Ask)]


def _fits_its_tool(upcoming: Upcoming) -> Iterable[Objection]:
    """After a deploy, the call passes the gate again."""
    call, arguments = upcoming.call, upcoming.arguments
    if call.tool_version == upcoming.tool.version:
        return
    gate = upcoming.runtime.toolbox.gate(upcoming.run)
    who = call.who or "a rehearsal" * (upcoming.run.mode == "application")
    again = gate.vet(call.id, call.tool, arguments, upcoming.workspace, upcoming.run, who)
    if again.refusal or again.request.arguments != arguments:
        yield Refuse(f"{prompts.NOT_RUN.format(why=TOOL_CHANGED)} {again.message}".strip())
    yield from map(Ask, again.asks)
    if call.asks and call.tool_version:
        yield Ask(TOOL_CHANGED, again=True)


def _has_its_approver(upcoming: Upcoming) -> Iterable[Objection]:
    """Whatever way a call has come, it passes here, and by the roles that its tool names now."""
    call, roles = upcoming.call, upcoming.tool.approvers
    if not roles or upcoming.run.mode == "rehearsal":
        return
    if not (call.approvers and call.approver) or may_not_approve(call.approver, roles, call.barred):
        why = only_for(roles)
        yield Refuse(prompts.NOT_RUN.format(why=why)) if call.is_its_own_approval else Ask(why, again=True)
        return
    tokens = [each for each in upcoming.runtime.store.tokens.people() if each.name == call.approver.who]
    if not tokens or lacks_role(tokens[0].sender, roles):  # It may have been stolen. One that expired was good.
        yield Ask(f"the token with which {call.approver.who} approved it has been revoked", again=True)


def _has_its_amounts(upcoming: Upcoming) -> Iterable[Objection]:
    """A deploy may have set the limit since the gate passed the call."""
    if upcoming.run.mode != "rehearsal" and (why := upcoming.tool.why_unmeasured(upcoming.arguments)):
        yield Refuse(prompts.NOT_RUN.format(why=why))


def _follows_a_doubt(upcoming: Upcoming) -> Iterable[Objection]:
    """A model that is told "it may have happened" often just tries again, and may word the call anew."""
    if upcoming.tool.effect != "once":
        return
    has_model = upcoming.run.mode != "application"
    is_left_to_model = has_model and upcoming.runtime.agent.guard.on_unknown_effect == "tell_model"
    for doubt in open_doubts(upcoming.runtime.store, upcoming.run.transcripts.family, upcoming.tool.name):
        if doubt.tool == ANY_TOOL:
            yield Ask("the store was put back to an earlier time, so this may have been done already")
            continue
        is_same = doubt.key == call_key(doubt.uid, doubt.call, upcoming.tool.name, upcoming.arguments)
        is_itself = (doubt.uid, doubt.call) == (upcoming.run.uid, upcoming.call.id)
        if not (is_itself or is_left_to_model) and (is_same or not (upcoming.tool.is_local or doubt.only_if_same)):
            yield Ask(_told(doubt, upcoming.run))


def _told(doubt: Doubt, run: RunContext) -> str:
    whose = " of another run" * (doubt.uid != run.uid)
    when = "" if doubt.call.startswith("p") else f", in step {doubt.call.partition('.')[0]}"
    return f"call {doubt.call}{whose} may have taken effect already{when}, so this may do it twice"


def _changes_own_files(upcoming: Upcoming) -> Iterable[Objection]:
    if upcoming.reach and (paths := upcoming.runtime.toolbox.own_files.touched_by(upcoming.reach, upcoming.workspace)):
        yield Ask(f"it may change {named(paths, upcoming.workspace)}, which can decide what agents may do")


def _destroys_for_good(upcoming: Upcoming) -> Iterable[Objection]:
    """What is plain before any snapshot, so that a person who is asked anyway hears of it."""
    if upcoming.reach and not upcoming.tool.last_check:
        yield from map(Ask, upcoming.losses(upcoming.reach, is_never_kept))


def named(paths: list[Path], workspace: Path) -> str:
    first = paths[0].relative_to(workspace) if paths[0].is_relative_to(workspace) else paths[0]
    return preview(clean(str(first)), 200) + " and more" * (len(paths) > 1)


_CHECKS: list[Callable[[Upcoming], Iterable[Objection]]] = [
    _fits_its_tool,
    _has_its_approver,
    _has_its_amounts,
    _follows_a_doubt,
    _changes_own_files,
    _destroys_for_good,
]
