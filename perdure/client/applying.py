"""Reading what a rehearsal or a batch of them would do, and applying it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from perdure.errors import Forbidden, PerdureError, Refused
from perdure.protocol.commands import BEING_APPLIED, Apply
from perdure.protocol.people import Sender
from perdure.protocol.state import APPLICATION, RunInput
from perdure.protocol.status import RunStatus
from perdure.protocol.text import clean, command_line, count, first_of, preview
from perdure.protocol.values import checking
from perdure.record.rehearsals import Rehearsal, RehearsedEffect, application_of, read_list
from perdure.rehearsal.progress import application_uid
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend
from .delivery import Delivery, new_signal
from .following.waiting import until_at_rest
from .status import status_of_row


@dataclass
class _Part:
    """One rehearsal, which may be a row of a batch."""

    row: RunRow
    listed: Rehearsal


class Applying:
    def __init__(self, backend: Backend, name: str, reason: str = "") -> None:
        self._reason = reason
        self._backend, self._store, self._name = backend, backend.store, clean(name)
        self._brought_back: set[str] = set()

    async def read(self) -> Rehearsal:
        return await self._whole(*await self._parts())

    async def apply(
        self,
        skip: Sequence[str],
        also: Sequence[str],
        seen: str | None,
        who: str | None,
        on_progress: Callable[[RunStatus], None] | None = None,
    ) -> Rehearsal:
        """Row by row, up to the first that fails or needs a person. One that is refused holds up no other."""
        skip, also = ([each] if isinstance(each, str) else each for each in (skip, also))
        sender, (parts, refused) = await self._backend.sender(who), await self._parts()
        listed = await self._whole(parts, refused)
        if seen not in (None, listed.seen):
            raise Refused(f"{self._name} has changed since it was shown. Look at it again.")
        await self._check_approver(parts, chosen := choose(listed, skip, also), sender)
        self._brought_back = {each.key for each in listed.effects if each.name in chosen and each.state == "skipped"}
        for part in parts[1:]:  # What is left out must stay so, even if its row is not reached this time.
            if _newly_skipped(part, chosen):
                await self._apply(part, chosen, sender, only_skips=True)
                part.listed = await in_thread(read_list, self._store, part.row, self._name)
        for part in parts:
            if (status := await self._apply(part, chosen, sender)) and on_progress:
                on_progress(status)
            if status and status.status not in ("completed", "blocked"):
                break
        done = await self.read()
        done.refused = {name: why for name, why in done.refused.items() if name == done.id or name not in skip}
        if not done.exit_code and (left := [e for e in done.effects if e.name in chosen and not e.is_applied]):
            done.stopped[left[0].run] = "Someone else ended its application early, or left an effect out."
        return done

    async def _check_approver(self, parts: list[_Part], chosen: set[str], sender: Sender) -> None:
        """Applying is approving. The worker checks that again, by the roles that each tool names by then."""
        for row, effect in ((part.row, each) for part in parts for each in part.listed.effects if each.name in chosen):
            if why := effect.why_not_by(sender):
                refusal = f"Nothing was applied. For {effect.tool} ({effect.name}), {why}."
                signal = new_signal(Apply, sender, rehearsal=row.uid, chosen=[])
                await in_thread(self._store.commands.refuse, row.uid, signal, row.step, refusal, is_entered=False)
                raise Forbidden(refusal)

    async def _parts(self) -> tuple[list[_Part], dict[str, str]]:
        """Those that can be applied, and why the others cannot."""
        rows, refused = await self._rows()
        parts = []
        for row in rows:
            status = await status_of_row(self._backend, row)
            if status.finished and not status.exit_code:
                parts.append(_Part(row, await in_thread(read_list, self._store, row, self._name)))
            else:
                state = "not verified" if status.status == "completed" else status.status.replace("_", " ")
                refused[row.id] = f"Only a rehearsal that has completed can be applied, and {row.id} is {state}."
        return parts, refused

    async def _rows(self) -> tuple[list[RunRow], dict[str, str]]:
        runs, batches, name = self._store.runs, self._store.batches, self._name
        if batch := await self._backend.batch_named(name):
            if not batch.plan.given.rehearse:
                raise Refused(f"batch {name} is no rehearsal.", f"To see what it did: {command_line('effects', name)}")
            outcomes = await in_thread(batches.rows.outcomes, name, 0, None)
            unrun = sum(each.status == "not_run" for each in outcomes)
            rows = await in_thread(lambda: [runs.get(each.row.uid) for each in outcomes if each.run])
            return rows, {name: f"{count(unrun, 'row')} of {name} did not run."} if unrun else {}
        row = await self._backend.row(name)
        if row.mode == "real":
            raise Refused(f"run {name} is no rehearsal.", f"To see what it did: {command_line('effects', name)}")
        if row.parent or row.mode == "application":
            raise Refused(
                f"run {name} is only a part of {row.origin}.", f"Give that: {command_line('apply', row.origin)}"
            )
        return [row], {}

    async def _whole(self, parts: list[_Part], refused: dict[str, str]) -> Rehearsal:
        whole = Rehearsal(id=self._name, refused=refused)
        for part in parts:
            whole.effects += part.listed.effects
            whole.notes += [each for each in part.listed.notes if each not in whole.notes]
            is_over = all(each.is_applied or each.state == "skipped" for each in part.listed.effects)
            if (status := await self._application(part.row)) and part.row.id == self._name:
                whole.application = status.id
            if status and not is_over and status.status != "completed":
                why = whole.stopped if status.finished else whole.waiting
                why = whole.refused if status.status == "blocked" else why
                why[part.row.id] = status.detail or f"{status.id} is at work."
        return whole

    async def _application(self, row: RunRow) -> RunStatus | None:
        """One that never reached Temporal does not count."""
        found = await in_thread(application_of, self._store, row)
        if not (found and (found.execution or found.unheard or found.status.finished)):
            return None
        return await status_of_row(self._backend, found)

    async def _apply(
        self, part: _Part, chosen: set[str], sender: Sender, *, only_skips: bool = False
    ) -> RunStatus | None:
        """Gives nothing if there is nothing to do. An application that is under way is followed to its end first."""
        while True:
            calls = [
                each for each in part.listed.effects if each.name in chosen and not (each.is_applied or only_skips)
            ]
            skipped = _newly_skipped(part, chosen)
            if (status := await self._application(part.row)) and not status.finished:
                if skipped:
                    raise Refused(f"{part.row.id} is being applied.", f"First: {command_line('stop', status.id)}")
                if (status := await until_at_rest(self._backend, status.id)).status != "completed":
                    return status
            elif not (calls or skipped):
                return None
            elif application := await self._order(part.row, [each.key for each in calls], skipped, sender):
                return await until_at_rest(self._backend, application)
            part.listed = await in_thread(read_list, self._store, part.row, self._name)

    async def _order(self, row: RunRow, calls: list[str], skipped: list[str], sender: Sender) -> str | None:
        """Gives the application's id, unless someone else's order came first."""
        also = [key for key in calls if key in self._brought_back]
        signal = new_signal(
            Apply, sender, rehearsal=row.uid, chosen=calls, skipped=skipped, also=also, text=self._reason
        )
        await self._backend.connection()  # If Temporal is out of reach, leave nothing behind.
        application = await in_thread(self._create, row)
        try:
            await Delivery(self._backend, application.id, signal).deliver()
        except Refused as error:
            if error.why != BEING_APPLIED:
                raise
            return None
        return application.id

    def _create(self, row: RunRow) -> RunRow:
        if found := application_of(self._store, row):
            return found
        with checking():
            given = RunInput(task=f"Apply the rehearsal {row.origin}: {row.status.task}", applies=True)
        given.uid, given.store = application_uid(row.family), self._store.database.id
        for name in (row.origin, f"{row.origin}-{given.uid[:8]}"):  # Some other run may have the first.
            status = RunStatus(id=name + APPLICATION, agent=row.status.agent, task=preview(given.task, 300))
            if (made := self._store.runs.create(status, row.queue, given, row)).uid == given.uid:
                break
        return made


def _newly_skipped(part: _Part, chosen: set[str]) -> list[str]:
    left = (each for each in part.listed.effects if not each.is_applied and each.state != "skipped")
    return [each.key for each in left if each.name not in chosen]


def choose(listed: Rehearsal, skip: Sequence[str], also: Sequence[str]) -> set[str]:
    """The names of the effects to apply. One that was left out before stays so, unless `also` has it."""
    unwanted, wanted = ({each.name for name in names for each in _named(listed, name)} for names in (skip, also))
    left = [each for each in listed.effects if not each.is_applied]
    chosen = {each.name for each in left if each.state != "skipped" or each.name in wanted} - unwanted
    lacking = {each.name for each in left} - chosen
    for effect in (each for each in left if each.name in chosen):
        if source := next((name for name in effect.needs if name in lacking), None):
            raise Refused(f"{effect.tool} ({effect.name}) builds on {source}. Leave out both, or neither.")
    return chosen


def _named(listed: Rehearsal, name: str) -> list[RehearsedEffect]:
    """A run's id stands for all its calls, and a call's for itself if no other run has one like it."""
    exact = [each for each in listed.effects if name in (each.name, f"{each.run}:{each.call}")]
    of_run = [each for each in listed.effects if each.run == name or each.run.startswith(f"{name}.")]
    alike = [each for each in listed.effects if each.call == name]
    if (found := exact or of_run or alike * (len(alike) == 1)) or name in listed.refused:
        return found
    names = ", ".join(first_of([each.name for each in alike or listed.effects])) or "none"
    raise PerdureError(f'Nothing was applied: "{preview(name, 80)}" does not name one effect. There are: {names}.')
