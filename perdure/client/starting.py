"""Starting a run: its input checked, its row in the store, and then its workflow."""

import re
import secrets
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.errors import PerdureError
from perdure.masking import masked_preview
from perdure.protocol.limits import MAX_ID_CHARS
from perdure.protocol.state import RunInput
from perdure.protocol.status import RunStatus
from perdure.protocol.values import explain
from perdure.store.runs import RunRow, family_of
from perdure.threads import in_thread

from .backend import Backend

if TYPE_CHECKING:
    from .attachments import Contents


def checked_input(**fields: Any) -> RunInput:
    try:
        return RunInput(**fields)
    except ValueError as error:
        raise PerdureError(f"{explain(error)}.") from None


def read_attachments(paths: str | Path | Sequence[str | Path]) -> "Contents | None":
    if not paths:
        return None
    from .attachments import read_files

    return read_files([paths] if isinstance(paths, str | Path) else paths)


def check_id(run_id: str | None) -> None:
    if run_id is not None and not re.fullmatch(rf"\w[\w.@:+=-]{{0,{MAX_ID_CHARS - 1}}}", run_id):
        raise PerdureError(
            f"An id starts with a letter or digit, has at most {MAX_ID_CHARS}, and may hold . _ - : @ + ="
        )


async def start_run(
    backend: Backend,
    given: RunInput,
    run_id: str | None,
    agent: str,
    queue: str,
    relative: RunRow | None = None,
    files: "Contents | None" = None,
) -> RunRow:
    """Gives the run that has the id. It is new if its uid is the one that `given` now has."""
    check_id(run_id)
    batch = await in_thread(backend.store.batches.find, run_id or "")
    if batch and not await in_thread(backend.store.runs.find, batch.name):
        raise PerdureError(f"A batch has the name {run_id}. Give the run another id.")
    await backend.connection()  # If Temporal is out of reach, leave nothing behind.
    given.uid, given.store = uuid.uuid4().hex, backend.store.database.id
    if files and not await in_thread(backend.store.runs.find, run_id or ""):
        from .attachments import store_files

        transcripts = backend.store.objects.transcripts(family_of(given.uid))
        given.attachments = await in_thread(store_files, transcripts, files)
    task = masked_preview(given.task, 300) or (relative.status.task if relative else "")
    status = RunStatus(id=run_id or f"{time.strftime('%m%d')}-{secrets.token_hex(4)}", agent=agent, task=task)
    row = await in_thread(backend.store.runs.create, status, queue, given, relative)
    if not row.execution:  # It is new, or its first submitter died before Temporal heard of it.
        await backend.start(row)
    return row
