"""What a rehearsal would do, for a person to read before they apply it."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from perdure.masking import masked_preview
from perdure.protocol.people import Sender, may_not_approve
from perdure.protocol.text import clean, first_of, texts_in
from perdure.protocol.values import Json, digest
from perdure.rehearsal.noted import Noted, read_rehearsed
from perdure.rehearsal.progress import Progress, application_uid, read_progress
from perdure.rehearsal.stand_ins import Use, find_uses
from perdure.snapshots.history import Edit, gaps_in
from perdure.snapshots.trees import Trees
from perdure.snapshots.unified import unified
from perdure.store import Store
from perdure.store.runs import RunRow, UnknownRun
from perdure.tools.askers import askers_of
from perdure.toolsets.terminal.tool import TERMINAL

State = Literal["open", "skipped", "under_way", "happened", "duplicate", "failed", "unknown", "denied"]
_STATES: dict[str, State] = {"duplicate": "duplicate", "denied": "denied", "failed": "failed", "not_run": "open"}


class RehearsedEffect(BaseModel, use_attribute_docstrings=True):
    """One thing that a rehearsal would do."""

    name: str
    """What `skip` takes: the call's id, after that of its run if the list has several."""
    run: str
    call: str
    tool: str
    arguments: Json
    """Once it is applied, those that it ran with."""
    reasons: list[str] = []
    """Why it would have needed approval. An empty one says that its tool always does."""
    approvers: list[str] = []
    """The roles that may apply it. With none, anyone may."""
    barred: list[str] = []
    """Those who may not, whatever their roles, since they had a hand in asking for it."""
    stand_ins: dict[str, str] = {}
    """The values that real results will replace, each with the name of the call that gives it."""
    diff: str | None = None
    """What it did to the copy of the workspace. Only that is applied: the call itself is not made again."""
    needs: list[str] = []
    """The names of the effects whose results or files it uses."""
    notes: list[str] = []
    state: State = "open"
    """How far applying it has got."""
    result: str = ""
    """The start of its real result."""
    uid: str = Field("", exclude=True)
    key: str = Field("", exclude=True)

    def why_not_by(self, sender: Sender) -> str:
        """Empty if they may apply it."""
        return may_not_approve(sender, self.approvers, self.barred)

    @property
    def is_applied(self) -> bool:
        """Whether it has happened, now or under its key before."""
        return self.state in ("happened", "duplicate")


class Rehearsal(BaseModel, use_attribute_docstrings=True):
    """The effects of a rehearsal, or of a batch of them, in order."""

    id: str
    effects: list[RehearsedEffect] = []
    application: str | None = None
    """The id of the run that applies it. Each row of a batch has its own."""
    notes: list[str] = []
    """Why the list may not be the whole story."""
    refused: dict[str, str] = {}
    """By run, why it cannot be applied."""
    stopped: dict[str, str] = {}
    """By run, the failure at which applying it stopped."""
    waiting: dict[str, str] = {}
    """By run, what its application still waits for."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seen(self) -> str:
        """Names this list. An `apply` that gives it is refused if the rehearsal has gone on since."""
        return digest([each.key for each in self.effects], chars=10)

    @property
    def exit_code(self) -> int:
        """What `perdure apply` exits with."""
        return 1 if self.stopped else 3 if self.waiting else 2 if self.refused else 0


def application_of(store: Store, row: RunRow) -> RunRow | None:
    try:
        return store.runs.get(application_uid(row.family))
    except UnknownRun:
        return None


def read_list(store: Store, row: RunRow, seen_from: str = "") -> Rehearsal:
    """`seen_from` is the batch, if the list is for one."""
    rehearsed, application = read_rehearsed(store, row), application_of(store, row)
    progress = read_progress(store.objects.transcripts(row.family).entries(application.head) if application else [])
    found, uses, trees = Rehearsal(id=seen_from or row.id), find_uses(rehearsed), Trees(store.snapshots.get)
    authors: dict[str, str] = {}
    for noted in rehearsed.calls:
        if noted.is_effect:
            found.effects.append(effect := _effect(noted, uses[noted.key], trees, found.id))
            _add_progress(effect, noted, progress, is_open=bool(application and not application.status.finished))
            files = [change.path for change in noted.changes if any(i and i.kind != "folder" for i in change[1:])]
            named = files or [word for text in texts_in(noted.arguments) for word in (text, *text.split())]
            earlier = filter(None, (authors.get(name.removeprefix("./")) for name in named))
            effect.needs = list(dict.fromkeys([*effect.stand_ins.values(), *earlier]))
            authors |= dict.fromkeys(files, effect.name)
        found.notes += [f"{noted.name_in(found.id)} {noted.tool}: {gap}" for gap in _gaps_of(noted)]
    askers = askers_of(store, row.family) if any(each.approvers for each in found.effects) else []
    for effect in (each for each in found.effects if each.approvers):
        effect.barred = askers + progress.editors.get(effect.key, [])
    ran = next((index for index, each in enumerate(rehearsed.calls) if each.snapshots and each.tool == TERMINAL), None)
    if ran is not None and any(each.kind == "held" for each in rehearsed.calls[ran:]):
        found.notes.append(
            "Commands ran before these effects. Of what they read, only the files they name are checked."
        )
    return found


def _gaps_of(noted: Noted) -> Iterator[str]:
    """What the call did in the copy that cannot be applied."""
    yield from gaps_in(Edit(0, each) for each in noted.snapshots)
    if paths := [change.path for change in noted.changes if not change.is_held]:
        yield f"No snapshot holds what it did to {clean(', '.join(first_of(paths)))}, so that is not applied."
    if any(each.facts.changes_history for each in noted.snapshots):
        yield "What it committed or tagged is not applied."
    if any(each.facts.goes_on for each in noted.snapshots):
        yield "Its job is not started again, and what that wrote later is not applied."


def _effect(noted: Noted, uses: list[Use], trees: Trees, seen_from: str) -> RehearsedEffect:
    effect = RehearsedEffect(
        name=noted.name_in(seen_from),
        run=noted.run.id,
        call=noted.call,
        tool=noted.tool,
        arguments=noted.arguments | noted.result.defaults,
        reasons=noted.reasons,
        approvers=noted.result.held.approvers if noted.result.held else [],
        stand_ins={use.stand_in.text: use.stand_in.source.name_in(seen_from) for use in uses if use.is_sure},
        uid=noted.run.uid,
        key=noted.key,
    )
    if noted.kind == "files":
        effect.diff = "".join(part for change in noted.changes if change.is_held for part in unified(trees, change))
    elif noted.tool == TERMINAL:
        effect.notes.append("It has not been tried, and runs on the workspace as that is by then.")
    return effect


def _add_progress(effect: RehearsedEffect, noted: Noted, progress: Progress, *, is_open: bool) -> None:
    tries = progress.tries.get(noted.key, [])
    if noted.kind == "held" and (done := progress.done(noted.key)):
        effect.arguments = tries[-1].call.arguments | done.defaults
    if result := progress.done(noted.key) or (tries[-1].result if tries else None):
        effect.state = _STATES.get(result.outcome, "happened" if result.ok else "unknown")
        effect.result = masked_preview(noted.transcripts.readable(result), 300)
    elif tries:
        effect.state = "under_way" if is_open else "unknown"
    if noted.key in progress.skipped and not effect.is_applied:
        effect.notes += ["It was tried, and may have taken effect."] * (effect.state == "unknown")
        effect.state = "skipped"
