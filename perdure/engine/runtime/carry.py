"""The tool by which an application makes a rehearsed call's changes to files. So they can be undone."""

import os
from pathlib import Path

from perdure.errors import ToolError
from perdure.protocol.placeholders import noted_key
from perdure.protocol.state import CARRY_TOOL
from perdure.protocol.text import first_of
from perdure.protocol.values import Json
from perdure.rehearsal.files import with_real_results
from perdure.snapshots import carrying
from perdure.snapshots.reach import Reach
from perdure.snapshots.trees import Change, Trees
from perdure.store import Store
from perdure.store.runs import RunContext
from perdure.tools.tool import Tool, ToolContext, from_function


def carry_tool(store: Store) -> Tool:
    def changes_of(run: RunContext, workspace: Path, key: str, results: Json | None) -> tuple[Trees, list[Change]]:
        rows = [row for row in store.snapshots.of_family(run.transcripts.family) if noted_key(row.key) == key]
        changes = [change for row in rows for change in carrying.changes_of(Trees(store.snapshots.get), row)]
        return with_real_results(store, changes, {row.workspace: str(workspace) for row in rows} | (results or {}))

    def carry(context: ToolContext, paths: str, rehearsed: str, results: dict[str, str] | None = None) -> str:
        trees, changes = changes_of(context.internals.run, context.workspace, rehearsed, results)
        kept = carrying.conflicts(changes, context.workspace) or carrying.carry(trees, changes, context.workspace).kept
        if kept:
            raise ToolError("Not changed: " + ", ".join(first_of([f"{path} ({why})" for path, why in kept.items()])))
        return f"Changed {paths}."

    def reach(arguments: Json, workspace: Path, run: RunContext) -> Reach:
        _, changes = changes_of(run, workspace, arguments["rehearsed"], arguments.get("results"))
        paths = [workspace / change.path for change in changes if change.is_held]
        return Reach(changes=paths, destroys=[path for path in paths if not os.path.lexists(path)], only_copies=True)

    tool = from_function(carry, "idempotent", timeout_seconds=None, reach=reach)
    tool.name = CARRY_TOOL
    return tool
