"""Finding the run of a conversation."""

from perdure.errors import PerdureError
from perdure.store import Store
from perdure.store.runs import RunRow
from perdure.store.triggers import TriggerRow


def run_of(store: Store, trigger: TriggerRow, wanted_id: str) -> tuple[str, RunRow | None]:
    """Its id, and the run if it has begun. Anyone may have taken the id, and must not get what is delivered."""
    marked = f"{wanted_id}@{trigger.uid[:8]}"
    rows = {run_id: store.runs.find(run_id) for run_id in (wanted_id, marked)}
    for row in filter(None, rows.values()):
        if store.runs.input_of(row.uid).trigger == trigger.uid:
            return row.id, row
    if free := next((run_id for run_id, row in rows.items() if not (row or store.batches.find(run_id))), None):
        return free, None
    raise PerdureError(f"other runs have the ids {wanted_id} and {marked}")
