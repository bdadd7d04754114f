"""Finding the run of a conversation."""

from perdure.errors import PerdureError
from perdure.protocol.values import digest
from perdure.store import Store
from perdure.store.runs import RunRow
from perdure.store.triggers import TriggerRow

from ..queues import name_of


def run_of(store: Store, trigger: TriggerRow, conversation: str) -> tuple[str, RunRow | None]:
    """Its id, and the run if it has begun.

    Anyone may have taken the id. And an edit may have turned the trigger to another agent or customer, whose people
    must not reach the earlier run.
    """
    given = trigger.hook.input
    wanted, kin = conversation + "+rehearsal" * given.rehearse, (trigger.uid, name_of(trigger.hook.agent), given.labels)
    rows = {run_id: store.runs.find(run_id) for run_id in (wanted, f"{wanted}@{digest(*kin, chars=8)}")}
    for row in filter(None, rows.values()):
        if (store.runs.input_of(row.uid).trigger, row.lead, row.status.labels) == kin:
            return row.id, row
    if free := next((run_id for run_id, row in rows.items() if not (row or store.batches.find(run_id))), None):
        return free, None
    raise PerdureError(f"other runs have the ids {' and '.join(rows)}")
