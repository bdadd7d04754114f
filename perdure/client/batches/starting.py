"""Starting a batch, or going on with it: all is checked first, and then entered in the store."""

import math
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.errors import PerdureError
from perdure.protocol.batch import BATCH_LABEL, RowTemplate, column_key
from perdure.protocol.limits import MAX_BATCH_NAME_CHARS, MAX_BATCH_PARALLEL
from perdure.protocol.options import RunOptions
from perdure.protocol.text import command_line
from perdure.protocol.values import checking, digest
from perdure.store import Store
from perdure.store.batches import SHED_TASK, BatchPlan, StoredBatch
from perdure.store.pools import batch_pool

from ..acting import Actor
from ..queues import name_of
from ..starting import check_id, check_mode, checked_input, keep_attachments, labelled, read_attachments, signed
from .reading import read_table

if TYPE_CHECKING:
    from perdure.agent import Agent
    from perdure.toolsets.attachments import Contents

DEFAULT_PARALLEL = 4


@dataclass
class NewBatch:
    name: str
    plan: BatchPlan
    rows: list[list[str]]
    files: "Contents | None"


def read_request(
    name: str,
    file: Path,
    encoding: str,
    template: str,
    agent: "str | Agent",
    options: RunOptions,
    trust: Sequence[str],
    actor: Actor,
) -> NewBatch:
    check_id(name or "")
    if len(name) > MAX_BATCH_NAME_CHARS:
        raise PerdureError(f"A batch's name has at most {MAX_BATCH_NAME_CHARS} characters.")
    given = signed(checked_input(labelled(options, BATCH_LABEL, name), task=template), actor, name_of(agent))
    with checking():
        parsed = RowTemplate(given.task)
    if unknown := next((each for each in trust if column_key(each) not in parsed.names), None):
        raise PerdureError(
            f'`trust` names "{unknown}", which the template lacks. It has: {", ".join(parsed.names.values())}.'
        )
    table, files = read_table(file.expanduser(), parsed, encoding), read_attachments(options.get("attach"))
    agent_name, contents = name_of(agent), sha256()
    for cells in [list(map(column_key, table.columns)), *table.rows]:
        contents.update(digest(cells).encode())
    fingerprints = {
        "other rows": contents.hexdigest(),
        "another template": digest(given.task),
        "another agent": digest(agent_name),
        "other limits, pins or labels": digest(
            given.model_dump(exclude={"task", "who", "is_verified"}, exclude_defaults=True)
        ),
        "other attachments": digest(
            [
                (key, each if isinstance(each, str) else sha256(each.data).hexdigest())
                for key, each in (files or {}).items()
            ]
        ),
    }
    plan = BatchPlan(agent=agent_name, given=given, columns=table.columns, fingerprints=fingerprints)
    plan.dialect, plan.guessed_encoding = table.dialect, table.guessed_encoding
    plan.trusted = list(map(column_key, trust))
    return NewBatch(name, plan, table.rows, files)


def enter_batch(store: Store, request: NewBatch, parallel: int | None, total_usd: float | None) -> StoredBatch:
    name = request.name
    if parallel is not None and not 1 <= parallel <= MAX_BATCH_PARALLEL:
        raise PerdureError(f"`parallel` must be from 1 to {MAX_BATCH_PARALLEL}.")
    if total_usd is not None and not 0 < total_usd < math.inf:
        raise PerdureError("The total must be an amount of dollars above 0.")
    if not (batch := store.batches.find(name)):
        if store.runs.find(name):
            raise PerdureError(f"A run has the id {name}. Give the batch another name.")
        new = StoredBatch(
            name, uuid.uuid4().hex, request.plan, parallel or DEFAULT_PARALLEL, None, now := time.time(), now
        )
        new.plan.given.attachments = keep_attachments(store, new.uid, request.files)
        if (batch := store.batches.create(new, request.rows, total_usd)).uid == new.uid:
            return batch
        store.batches.delete(new)  # Another command was first.
    _check_same(store, batch, request)
    if batch.plan.given.task == SHED_TASK:
        batch.plan.given = request.plan.given
    batch.plan.trusted = request.plan.trusted or batch.plan.trusted
    batch.plan.given.attachments = keep_attachments(store, batch.uid, request.files)
    if total_usd is not None:
        store.pools.set_cap(batch_pool(name), total_usd)
    store.batches.go_on(name, batch.plan, request.rows, parallel or batch.parallel)
    return batch


def _check_same(store: Store, batch: StoredBatch, request: NewBatch) -> None:
    check_mode(f"batch {batch.name}", batch.plan.given.rehearse, request.plan.given.rehearse)
    afresh = f"To run every row afresh, use another --id, or first: {command_line('delete', batch.name)}"
    given = request.plan.fingerprints
    if changed := [what for what, mark in batch.plan.fingerprints.items() if given.get(what) != mark]:
        raise PerdureError(
            f"Nothing was started: batch {batch.name} exists, with {' and '.join(changed)}. "
            f"To go on with it, give it as it was. Only --parallel, --total-usd and --trust may change. {afresh}"
        )
    if batch.plan.own_queue not in ("", request.plan.own_queue):
        raise PerdureError(f"Nothing was started: batch {batch.name} exists, and is another folder's. {afresh}")
    if all(group.stage == "deleted" for group in store.batches.rows.groups(batch.name, [])):
        raise PerdureError(f"Nothing was started: batch {batch.name} has run, and its runs were deleted. {afresh}")
