"""Where in a run's chain a fork starts."""

from perdure.errors import PerdureError
from perdure.protocol.state import DELEGATE_TOOL, Fork
from perdure.protocol.text import count
from perdure.protocol.transcript import Action, Entry, Pin, Prompt, Reply, Result, Said, ToolCall, calls_of
from perdure.store import Store
from perdure.store.runs import RunRow


def fork_point(store: Store, row: RunRow, step: int) -> tuple[Fork, list[ToolCall]]:
    """The point just after the step's last result, and the calls with an effect that came later."""
    transcripts = store.objects.transcripts(row.family, preload=True)
    entries = transcripts.entries(row.head)
    last = max((entry.step for entry in entries if isinstance(entry, Reply) and entry.use == "step"), default=0)
    if not entries or not 0 <= step <= last:
        raise PerdureError(f"Run {row.id} has {count(last, 'step')}, so it cannot be forked after step {step}.")
    length = 1 + max(index for index, entry in enumerate(entries) if entry.step <= step and _is_work(entry))
    node = next(node for node in transcripts.nodes_back(row.head) if node.start < length)
    head = transcripts.append(node.parent, node.entries[: length - node.start])
    person_calls = sum(isinstance(entry, Action) and bool(entry.who) for entry in entries)
    unrun = {e.call for e in entries if isinstance(e, Result) and not e.ran}
    later = [call for entry in entries[length:] for call in calls_of(entry) if call.id not in unrun]
    effects = [call for call in later if call.effect in ("once", "idempotent") or call.tool == DELEGATE_TOOL]
    return Fork(of=row.id, head=head, step=step, person_calls=person_calls), effects


def _is_work(entry: Entry) -> bool:
    """What people said after a step is left behind, since a fork is mostly made to say something else."""
    match entry:
        case Said():
            return entry.source == "task"
        case Pin():
            return not entry.who and entry.step == 0
        case Reply():
            return entry.use == "step"
        case Result():
            return not entry.call.startswith("p")
    return isinstance(entry, Prompt)
