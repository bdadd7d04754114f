"""What a run did to its workspace: its own calls, its children's, and those of the run that it was forked from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from perdure.store import Store
from perdure.store.runs import RunRow
from perdure.store.snapshots import SnapshotRow

from .trees import Change, Trees

_BETWEEN_STEPS = 0.5


@dataclass
class Edit:
    """One call's snapshots."""

    step: float
    """The run's step. A person's call, and so an undo, stands halfway to the next."""
    row: SnapshotRow


@dataclass(frozen=True)
class Span:
    """Some of a run's edits: all that came after the step `to`, or `only` those of one step or of one person's call."""

    to: int | None = None
    only: str = ""

    @property
    def step(self) -> int | None:
        """The step that it names."""
        return int(self.only) if self.only.isdecimal() else self.to

    def has(self, edit: Edit, run_uid: str) -> bool:
        if self.only.isdecimal():
            return edit.step == self.step
        if self.only:
            return (edit.row.uid, edit.row.call) == (run_uid, self.only)
        return edit.step > (self.to or 0)


def edits_of(store: Store, run: RunRow) -> list[Edit]:
    """In the order of time."""
    edits = [
        Edit(row.step + _BETWEEN_STEPS * row.call.startswith("p"), row)
        for row in store.snapshots.of_run(run.uid)
        if row.ended or store.claims.watched_at(row.key, row.generation) is not None
    ]
    for child in store.runs.children(run.uid):
        made_in = re.match(r"\d+", child.id.removeprefix(f"{run.id.partition('~')[0]}."))
        edits += [Edit(int(made_in[0]) if made_in else run.step, edit.row) for edit in edits_of(store, child)]
    fork = store.runs.input_of(run.uid).fork
    if fork and (original := store.runs.find(fork.of)) and original.created_at < run.created_at:
        edits += [edit for edit in edits_of(store, original) if edit.step <= fork.step]
    return sorted(edits, key=lambda edit: edit.row.at)


def net_changes(trees: Trees, edits: Iterable[Edit]) -> list[Change]:
    """A path's changes add up to one, unless someone else changed it in between."""
    by_path: dict[str, list[Change]] = {}
    for edit in edits:
        for change in trees.compare(edit.row.before, edit.row.after):
            earlier = by_path.setdefault(change.path, [])
            if earlier and earlier[-1].after == change.before:
                change = change._replace(before=earlier.pop().before)
            if change.before != change.after:
                earlier.append(change)
    return [change for path in sorted(by_path) for change in by_path[path]]


def others_work(edits: Sequence[Edit]) -> dict[str, set[str]]:
    """For each row's id, the paths that a run outside these edits may have changed while its call ran."""
    own = {edit.row.uid for edit in edits}
    rows = (edit.row for edit in edits)
    return {row.id: {path for path, uids in row.facts.shared.items() if not own.issuperset(uids)} for row in rows}


def gaps_in(edits: Iterable[Edit]) -> list[str]:
    """A sentence for each reason why the snapshots do not tell it all."""
    calls: dict[tuple[str, bool], list[str]] = {}
    for row in (edit.row for edit in edits):
        if row.problem:
            calls.setdefault((row.problem, row.before != row.after), []).append(row.call)
    return [
        f"No snapshot shows {'all that' if in_part else 'what'} call {ids[0]}"
        f"{f' and {len(ids) - 1:,} more' * (len(ids) > 1)} did: {problem}."
        for (problem, in_part), ids in calls.items()
    ]
