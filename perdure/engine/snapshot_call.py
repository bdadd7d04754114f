"""A claimed call between two snapshots, with the guard's last check in front of it."""

from collections.abc import Awaitable, Callable
from functools import partial

from perdure.errors import NotHappened
from perdure.protocol.activities import CallOutcome
from perdure.protocol.state import UNDO_TOOL
from perdure.protocol.values import Json
from perdure.store.snapshots import SnapshotRow
from perdure.tools.tool import Tool, ToolContext, call_any

from .runtime import AgentRuntime

_WRITES_FILES = {"write_file", "edit_file", "terminal"}


async def between_snapshots(
    runtime: AgentRuntime,
    tool: Tool,
    context: ToolContext,
    arguments: Json,
    settle: Callable[[], Awaitable[CallOutcome]],
    *,
    may_start: bool,
) -> CallOutcome:
    run, call, recorder = context.internals.run, context.internals.call, runtime.recorder
    records = tool.name == UNDO_TOOL or (runtime.agent.snapshots and bool(_WRITES_FILES & runtime.toolbox.tools.keys()))
    if not records and not tool.last_check:
        return await settle()

    def before() -> tuple[SnapshotRow | None, list[str]]:
        key, row = context.call_key, None
        if runtime.store.claims.watched_at(key, call.generation) is not None:
            row = runtime.store.snapshots.open_row(key, call.generation)
            return row and recorder.catch_up(row), []
        if records and may_start:
            row = recorder.begin(run.uid, run.step, call.id, key, call.generation, context.workspace)
        if not (tool.last_check and may_start) or call.who:
            return row, []
        holds = partial(recorder.holds, row) if row and row.before else None
        return row, [ask for ask in tool.last_check(arguments, context.workspace, holds) if ask not in call.asks]

    row, asks = await call_any(before)
    if asks:
        return CallOutcome(verdict="approval", asks=asks)
    try:
        outcome = await settle()
    except NotHappened:  # An idempotent call may have got halfway.
        await _end(runtime, context, row)
        raise
    if outcome.verdict != "nothing":
        await _end(runtime, context, row)
    return outcome


async def _end(runtime: AgentRuntime, context: ToolContext, row: SnapshotRow | None) -> None:
    if row and (problem := (await call_any(runtime.recorder.end, row)).problem):
        run, text = context.internals.run, f"No snapshot was taken, so this cannot be undone: {problem}."
        if text not in [notice.text for notice in await call_any(runtime.store.runs.notices, run.uid)]:
            await runtime.notice(run, run.step, "warning", text)
