"""A claimed call between two snapshots, with the guard's last check in front of it."""

from collections.abc import Awaitable, Callable
from itertools import islice
from pathlib import Path

from perdure.errors import NotHappened
from perdure.protocol.activities import CallOutcome
from perdure.snapshots.reach import Reach
from perdure.snapshots.recorder import OFF
from perdure.store.snapshots import SnapshotRow
from perdure.threads import in_thread
from perdure.tools.tool import ToolContext, call_any

from .checks import Upcoming, named
from .runtime import AgentRuntime

_WRITES_FILES = {"write_file", "edit_file", "terminal"}


async def between_snapshots(
    upcoming: Upcoming, context: ToolContext, settle: Callable[[], Awaitable[CallOutcome]], *, may_start: bool
) -> CallOutcome:
    runtime, tool = upcoming.runtime, upcoming.tool
    is_whole = runtime.agent.snapshots and bool(_WRITES_FILES & runtime.toolbox.tools.keys())
    if not (is_whole or tool.reach):
        return await settle()
    row, asks = await call_any(_before, upcoming, context, is_whole, may_start)
    if asks:
        return await in_thread(upcoming.ask, asks)
    try:
        outcome = await settle()
    except NotHappened:  # An idempotent call may have got halfway.
        await _end(runtime, context, row)
        raise
    if outcome.verdict != "nothing":
        await _end(runtime, context, row)
    return outcome


def _before(
    upcoming: Upcoming, context: ToolContext, is_whole: bool, may_start: bool
) -> tuple[SnapshotRow | None, list[str]]:
    """The first snapshot, and why the call needs approval in the light of it."""
    runtime, run, tool, call = upcoming.runtime, upcoming.run, upcoming.tool, context.internals.call
    key, workspace, recorder = context.call_key, context.workspace, runtime.recorder
    if runtime.store.claims.watched_at(key, call.generation) is not None:
        row = runtime.store.snapshots.open_row(key, call.generation)
        return row and recorder.catch_up(row), []
    if not may_start:
        return None, []
    reach, row = tool.reach(upcoming.arguments, workspace, run) if tool.reach else Reach(), None
    if is_whole or call.is_undo or reach.to_keep(workspace):
        is_partial = not (is_whole or (call.is_undo and runtime.agent.snapshots))
        row = recorder.begin(run.uid, run.step, call.id, key, call.generation, workspace, reach, is_partial=is_partial)
    if call.who:
        return row, []
    asks = [ask for ask in _asks_of_guard(upcoming, workspace, row) if ask not in call.asks]
    if not (asks or call.asks):  # Whoever approves a call sees what it would destroy.
        lost = (path for path in reach.at_stake(workspace) if not (row and row.before and recorder.holds(row, path)))
        if paths := list(islice(lost, 2)):
            asks = [f"it destroys {named(paths, workspace)}, of which no copy can be kept"]
        elif reach.is_unknown and not tool.last_check:
            asks = ["which files it destroys is only known when it runs"]
    if asks and row:
        recorder.let_go(row)
    return row, asks


def _asks_of_guard(upcoming: Upcoming, workspace: Path, row: SnapshotRow | None) -> list[str]:
    """What `.gitignore` names is often live data, so the guard does not count a copy of it."""

    def holds(path: Path) -> bool:
        assert row
        return upcoming.runtime.recorder.holds(row, path) and path.relative_to(workspace).as_posix() not in ignored

    if not (check := upcoming.tool.last_check):
        return []
    ignored = set(row.facts.named if row else ())
    return check(upcoming.arguments, workspace, holds if row and row.before and not row.facts.is_partial else None)


async def _end(runtime: AgentRuntime, context: ToolContext, row: SnapshotRow | None) -> None:
    if row and (problem := (await call_any(runtime.recorder.end, row)).problem) not in ("", OFF):
        run, text = context.internals.run, f"No snapshot was taken, so not all of this can be undone: {problem}."
        if text not in [notice.text for notice in await call_any(runtime.store.runs.notices, run.uid)]:
            await runtime.notice(run, run.step, "warning", text)
