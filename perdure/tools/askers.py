"""Who had a hand in asking for a run's calls, and so is not among their approvers."""

from collections.abc import Iterator

from perdure.protocol.template import Holes
from perdure.protocol.transcript import Action, Pin, Said
from perdure.store import Store


def askers_of(store: Store, family: str) -> list[str]:
    """Whoever submitted, forked or wrote to a run of the family, or put a call of their own on a rehearsal's list."""
    return list(dict.fromkeys(filter(None, _names(store, family))))


def _names(store: Store, family: str) -> Iterator[str]:
    transcripts = store.objects.transcripts(family)
    for row in (each for each in store.runs.family(family) if each.mode != "application"):
        yield from (row.submitter.who, *store.runs.input_of(row.uid).coauthors)
        for entry in transcripts.entries(row.head):
            if isinstance(entry, Said | Pin) or (isinstance(entry, Action) and row.mode == "rehearsal"):
                yield entry.who
            if isinstance(entry, Said) and entry.holes:
                yield from Holes.model_validate_json(transcripts.text(entry.holes)).authors
