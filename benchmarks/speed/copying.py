"""Making many long runs without taking their steps."""

from contextlib import closing
from pathlib import Path

import sqlalchemy as sql

from perdure.protocol.activities import Cursor
from perdure.store import Store
from perdure.store.tables import objects


def copy_transcript(path: Path, source_id: str, finished_ids: list[str]) -> None:
    """Give each finished run a copy of the source's record, which it shares with no other."""
    with closing(Store(f"sqlite:///{path}")) as store:
        [source, *targets] = filter(None, map(store.runs.find, [source_id, *finished_ids]))
        for run in targets:
            theirs = sql.select(sql.literal(run.family), objects.c.ref, objects.c.body)
            copy = store.database.insert_new(objects).from_select(
                ["family", "ref", "body"], theirs.where(objects.c.family == source.family)
            )
            store.database.write(lambda db: db.execute(copy))  # noqa: B023
            state = store.runs.state_of(run.uid).model_copy(update={"step": source.step})
            at = Cursor(uid=run.uid, order=run.order, head=source.head, step=source.step, spent=state.spent)
            store.runs.save(at, state, run.status)
