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
from perdure.protocol.options import RunOptions, check_keywords
from perdure.protocol.run_labels import check_labels
from perdure.protocol.state import RunInput
from perdure.protocol.status import RunStatus
from perdure.protocol.transcript import Attachment
from perdure.protocol.values import checking
from perdure.store import Store
from perdure.store.runs import RunRow, family_of
from perdure.threads import in_thread

from .acting import Actor, taken
from .backend import Backend

if TYPE_CHECKING:
    from perdure.toolsets.attachments import Contents


def checked_input(options: RunOptions, **fields: Any) -> RunInput:
    """`fields` are its other parts, and stand where the options say nothing."""
    check_keywords(options, RunOptions)
    given = {name: value for name, value in options.items() if value is not None and name != "attach"}
    if isinstance(pin := given.get("pins"), str):
        given["pins"] = [pin]
    with checking():
        return RunInput(**fields | given)


def signed(given: RunInput, actor: Actor, agent: str) -> RunInput:
    """With its submitter, and the labels that their token is held to. Raises `Forbidden`."""
    sender, labels = actor.sender(given.who), actor.labels_to_start(agent, given.labels)
    with checking():
        given.who, given.is_verified, given.labels = sender.who, sender.is_verified, check_labels(labels)
    return given


def labelled(options: RunOptions, label: str, name: str) -> RunOptions:
    """With the label that each run of a batch or a schedule has."""
    if (labels := {label: name, **(options.get("labels") or {})})[label] != name:
        raise PerdureError(f"The label `{label}` is the {label}'s name. Give yours another key.")
    return options | {"labels": labels}


def read_attachments(paths: str | Path | Sequence[str | Path] | None) -> "Contents | None":
    if not paths:
        return None
    from perdure.toolsets.attachments import read_files

    return read_files([paths] if isinstance(paths, str | Path) else paths)


def keep_attachments(store: Store, family: str, files: "Contents | None") -> list[Attachment]:
    if not files:
        return []
    from perdure.toolsets import attachments

    return attachments.keep_attachments(store.objects.transcripts(family), files)


def check_id(run_id: str | None) -> None:
    if run_id is not None and not re.fullmatch(rf"\w[\w.@:+=-]{{0,{MAX_ID_CHARS - 1}}}", run_id):
        raise PerdureError(
            f"An id starts with a letter or digit, has at most {MAX_ID_CHARS}, and may hold . _ - : @ + ="
        )


def check_mode(existing: str, is_rehearsal: bool, rehearse: bool) -> None:
    """Whoever gives an id again must not take a rehearsal for the real thing, nor the other way round."""
    if is_rehearsal and not rehearse:
        advice = "To carry out its effects, use `perdure apply`. To start afresh, give another id."
        raise PerdureError(f"Nothing was started: {existing} exists, and is a rehearsal. {advice}")
    if rehearse and not is_rehearsal:
        raise PerdureError(f"Nothing was started: {existing} exists, and is no rehearsal. Give this one another id.")


async def start_run(
    backend: Backend,
    given: RunInput,
    run_id: str | None,
    agent: str,
    queue: str,
    relative: RunRow | None = None,
    files: "Contents | None" = None,
) -> RunRow:
    """Gives the run that has the id. It is new if its uid is the one that `given`, which is signed, now has."""
    check_id(run_id)
    await backend.check_token()
    batch = await in_thread(backend.store.batches.find, run_id or "")
    if batch and not await in_thread(backend.store.runs.find, batch.name):
        if not backend.sees_batch(batch):
            raise taken(batch.name)
        raise PerdureError(f"A batch has the name {run_id}. Give the run another id.")
    await backend.connection()  # If Temporal is out of reach, leave nothing behind.
    given.uid, given.store = uuid.uuid4().hex, backend.store.database.id
    if files and not await in_thread(backend.store.runs.find, run_id or ""):
        given.attachments = await in_thread(keep_attachments, backend.store, family_of(given.uid), files)
    task = masked_preview(given.task, 300) or (relative.status.task if relative else "")
    status = RunStatus(id=run_id or f"{time.strftime('%m%d')}-{secrets.token_hex(4)}", agent=agent, task=task)
    row = await in_thread(backend.store.runs.create, status, queue, given, relative)
    if not backend.sees(row):
        raise taken(row.id)
    if not relative:
        check_mode(f"run {row.id}", row.status.rehearsal, given.rehearse)
    if not row.execution:  # It is new, or its first submitter died before Temporal heard of it.
        await backend.start(row)
    return row
