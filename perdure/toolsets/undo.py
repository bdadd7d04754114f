"""`undo`, as a call that only a person makes. So it is claimed, recorded and told to the model like any other."""

import json
from pathlib import Path

from perdure.errors import ToolError
from perdure.protocol import prompts
from perdure.protocol.captions import gist
from perdure.protocol.state import UNDO_TOOL
from perdure.protocol.values import Json
from perdure.snapshots import restore
from perdure.snapshots.history import Span, edits_of
from perdure.snapshots.reach import Reach
from perdure.snapshots.recorder import Recorder
from perdure.store import Store
from perdure.store.runs import RunContext
from perdure.tools.results import Output
from perdure.tools.tool import Tool, ToolContext, always, from_function


def undo_tool(store: Store, recorder: Recorder) -> Tool:
    def undo(context: ToolContext, to: int | None = None, only: str = "") -> Output:
        run, span = store.runs.get(context.internals.run.uid), Span(to, only)
        edits = edits_of(store, run)
        edits = [edit for edit in edits if span.has(edit, run.uid) or (only and edit.row.key == context.call_key)]
        elsewhere = {edit.row.workspace for edit in edits} - {str(context.workspace)}
        edits = [edit for edit in edits if edit.row.workspace not in elsewhere]
        # This call's own row is open, and so is that of a call whose workflow was terminated.
        for edit in edits:
            edit.row = edit.row if edit.row.ended else recorder.catch_up(edit.row)
        own = next((edit.row for edit in edits if edit.row.key == context.call_key), None)
        if not own or not own.before:
            why = own.problem if own else f"there is no step {to}"
            raise ToolError(f"Nothing was touched, since no snapshot could be taken first: {why}.")
        undone = restore.undo(recorder.trees, edits, own.after, context.workspace)
        undone.notes += [f"What was done in another workspace, {folder}, stands." for folder in sorted(elsewhere)]
        told = prompts.UNDONE_ONLY if only else prompts.UNDONE
        note = told.format(step=to, what=gist(UNDO_TOOL, {"only": only}))
        return Output(json.dumps(vars(undone), ensure_ascii=False), is_json=True, note=note)

    def reach(arguments: Json, workspace: Path, run: RunContext) -> Reach:
        span = Span(**arguments)
        edits = [edit for edit in edits_of(store, store.runs.get(run.uid)) if span.has(edit, run.uid)]
        return restore.reach_of(recorder.trees, edits, workspace)

    tool = from_function(undo, "idempotent", timeout_seconds=None, reach=reach, is_confined=always)
    tool.name = UNDO_TOOL
    return tool
