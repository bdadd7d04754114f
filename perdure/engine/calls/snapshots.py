"""A claimed call between two snapshots, with the guard's last check in front of it."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from perdure.errors import NotHappened
from perdure.protocol.activities import CallOutcome
from perdure.protocol.commands import TakeOver
from perdure.snapshots.copies import has_new_history
from perdure.snapshots.reach import Reach
from perdure.snapshots.rebuilt import is_cache
from perdure.snapshots.recorder import OFF
from perdure.store.snapshots import SnapshotRow
from perdure.threads import in_thread
from perdure.tools.running import call_any
from perdure.tools.tool import ToolContext

from .checks import Upcoming, named

_WRITES_FILES = {"write_file", "edit_file", "terminal"}


async def between_snapshots(
    upcoming: Upcoming, context: ToolContext, settle: Callable[[], Awaitable[CallOutcome]], *, may_start: bool
) -> CallOutcome:
    runtime, tool = upcoming.runtime, upcoming.tool
    is_whole = (runtime.agent.snapshots or upcoming.run.mode == "rehearsal") and bool(
        _WRITES_FILES & runtime.toolbox.tools.keys()
    )
    if not (is_whole or tool.reach):
        return await settle()
    row, asks = await call_any(_before, upcoming, context, is_whole, may_start)
    if asks:
        return await in_thread(upcoming.ask, asks)
    try:
        outcome = await settle()
    except NotHappened:  # An idempotent call may have got halfway.
        await _end(upcoming, context, row)
        raise
    if outcome.verdict != "nothing":
        await _end(upcoming, context, row)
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
    if tool.guard and not reach.only_copies:  # So that a change shows, whatever the snapshots leave out.
        reach.mentions += filter(Path.exists, runtime.toolbox.own_files.named)
    if is_whole or call.restores_files or reach.to_keep(workspace) or reach.to_be_made(workspace):
        is_partial = not (is_whole or (call.restores_files and runtime.agent.snapshots))
        row = recorder.begin(run.uid, run.step, call.id, key, call.generation, workspace, reach, is_partial=is_partial)
    if call.who:
        return row, []
    asks = [ask for ask in _asks_of_guard(upcoming, workspace, row) if ask not in call.asks]
    if not (asks or (call.asks and call.answers)):  # Whoever approves this very call sees what it would destroy.
        asks = upcoming.losses(reach, lambda path, _: not (row and row.before and recorder.holds(row, path)))
        if reach.is_unknown and not (asks or tool.last_check):
            asks = ["which files it destroys is only known when it runs"]
        asks = [ask for ask in asks if ask not in call.asks]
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


async def _end(upcoming: Upcoming, context: ToolContext, row: SnapshotRow | None) -> None:
    if not row:
        return
    runtime, run = upcoming.runtime, upcoming.run
    if context.internals.original:
        row.facts.changes_history = await call_any(has_new_history, context.workspace, row.at)
    row = await call_any(runtime.recorder.end, row)
    if row.problem not in ("", OFF):
        text = f"No snapshot was taken, so not all of this can be undone: {row.problem}."
        if text not in [note.text for note in await call_any(runtime.store.runs.side_notes, run.uid)]:
            await runtime.note(run, run.step, "warning", text)
    if upcoming.tool.guard and not context.internals.call.who:
        await call_any(_take_over_if_own_files_changed, upcoming, context, row)


def _take_over_if_own_files_changed(upcoming: Upcoming, context: ToolContext, row: SnapshotRow) -> None:
    """A command can change files that it does not name. Those that it names were asked about, or are allowed."""
    runtime, workspace = upcoming.runtime, context.workspace
    seen = {workspace / name for name in row.facts.changes}
    changed = {workspace / change.path for change in runtime.recorder.trees.compare(row.before, row.after)} - seen
    if context.internals.call.asks:  # As for a folder that was deleted with approval.
        changed = {path for path in changed if seen.isdisjoint(path.parents)}
    own = changed & runtime.toolbox.own_files.within(workspace)
    if paths := sorted(path for path in own if not any(map(is_cache, path.parents))):
        why = f"{named(paths, workspace)} changed during call {row.call}, and can decide what agents may do"
        signal = TakeOver(id=row.id, who="Perdure", text=f"{why}. See the diff, and undo it or resume.")
        runtime.store.runs.halt([row.uid], signal)
