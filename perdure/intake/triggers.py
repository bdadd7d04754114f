"""A trigger's delivery becomes a run, or a message to one. Both have ids that come from its key, so it does so once."""

from contextlib import suppress
from dataclasses import dataclass, replace

from perdure.client.backend import Backend, delivering
from perdure.client.delivery import Delivery, new_signal
from perdure.client.queues import name_of
from perdure.client.triggers.conversations import run_of
from perdure.client.triggers.reading import Reading, read_body
from perdure.errors import NotDelivered, PerdureError, Refused, Unavailable
from perdure.hosting.restored import start_again
from perdure.log import logger
from perdure.masking import Secrets, masked_preview
from perdure.protocol.commands import Send
from perdure.protocol.people import trigger_as_sender
from perdure.protocol.status import RunStatus
from perdure.protocol.text import command_line, map_text
from perdure.protocol.values import Ref, digest
from perdure.store.deliveries import DeliveryRow
from perdure.store.runs import RunRow, UnknownRun, family_of
from perdure.store.triggers import TriggerRow
from perdure.threads import in_thread

from .taking import later, while_queued

_HELD_SECONDS = 2


@dataclass
class TriggerIntake:
    backend: Backend
    secrets: Secrets

    async def handle(self, delivery: DeliveryRow) -> DeliveryRow | None:
        if not (trigger := await in_thread(self.backend.store.triggers.get, delivery.source)):
            return None
        try:
            return await self._hand_over(trigger, delivery)
        except Unavailable:
            raise
        except PerdureError as error:
            logger.warning("delivery failed", trigger=trigger.name, cause=str(error))
            return replace(delivery, state="failed", cause=str(error).removesuffix("."))

    async def _hand_over(self, trigger: TriggerRow, delivery: DeliveryRow) -> DeliveryRow:
        """What an earlier attempt has begun comes first, since the trigger may have been edited since."""
        store, uid = self.backend.store, digest("run", delivery.key)
        with suppress(UnknownRun):
            return await self._start(delivery, await in_thread(store.runs.get, uid))
        run = await in_thread(store.runs.find, delivery.run)
        earlier = await in_thread(store.commands.get, run.uid, _command_id(delivery)) if run else None
        if not earlier:
            run_id, run = await in_thread(run_of, store, trigger, delivery.conversation)
        if run:
            return await self._send(trigger, replace(delivery, run=run.id, cause=""), run)
        if (read := await in_thread(self._read, trigger, delivery)).state != "waiting":
            return replace(delivery, state=read.state, cause=read.cause)
        run = await in_thread(self._create, trigger, read, run_id, uid)
        return await self._start(delivery, run) if run.uid == uid else later(delivery, 0)

    async def _start(self, delivery: DeliveryRow, run: RunRow) -> DeliveryRow:
        if not (run.execution or run.status.finished):
            with delivering(run.id):  # After a restore of the store, Temporal may have seen this run at work.
                await start_again((await self.backend.connection()).client, self.backend.store, run)
        return replace(delivery, state="started", run=run.id, cause="")

    def _read(self, trigger: TriggerRow, delivery: DeliveryRow) -> Reading:
        """As the trigger now is."""
        if (body := self.backend.store.deliveries.body(delivery.key)) is None:
            raise PerdureError("another worker has handed it over")
        return read_body(trigger.hook, delivery.event, body)

    def _create(self, trigger: TriggerRow, read: Reading, run_id: str, uid: str) -> RunRow:
        store, hook, task = self.backend.store, trigger.hook, self.secrets.scrub(read.task)
        ties = {"uid": uid, "store": store.database.id, "trigger": trigger.uid}
        given = hook.input.model_copy(update={"task": task, "holes": self._keep_holes(family_of(uid), read), **ties})
        store.objects.copy(family_of(trigger.uid), family_of(uid), [each.ref for each in given.attachments])
        status = RunStatus(id=run_id, agent=name_of(hook.agent), task=masked_preview(task, 300))
        return store.runs.create(status, hook.agent, given)

    def _keep_holes(self, family: str, read: Reading) -> Ref:
        assert read.holes
        holes = read.holes.model_validate(map_text(read.holes.model_dump(), self.secrets.scrub))
        return self.backend.store.objects.transcripts(family).put_text(holes.to_json().decode())

    async def _send(self, trigger: TriggerRow, delivery: DeliveryRow, run: RunRow) -> DeliveryRow:
        """It is settled once the run has applied it. Until then it may be refused or lost, and the next must wait."""
        # A run that could not be opened refuses its commands, and still applies them if its next attempt succeeds.
        tried = (_command_id(replace(delivery, tries=delivery.tries - back)) for back in (0, 1))
        earlier, before = [await in_thread(self.backend.store.commands.get, run.uid, each) for each in tried]
        if any(each and each.verdict == "applied" for each in (earlier, before)):
            return replace(delivery, state="sent")
        if earlier and earlier.verdict == "refused":  # Nobody saw where the run stood then, so it is asked anew.
            return later(replace(delivery, tries=delivery.tries + 1), 0)
        if not earlier and (delivery.refused_at == _standing(run) or (run.status.finished and not run.execution)):
            return _held(delivery, run)
        if (read := await in_thread(self._read, trigger, delivery)).state != "waiting":
            if earlier and not run.status.finished:  # It was sent before an edit.
                return later(delivery, while_queued(earlier.at))
            return replace(delivery, state=read.state, cause=read.cause)
        text, holes = self.secrets.scrub(read.task), await in_thread(self._keep_holes, run.family, read)
        signal = new_signal(Send, trigger_as_sender(trigger.name), _command_id(delivery), text=text, holes=holes)
        try:
            sent = await Delivery(self.backend, run.id, signal).deliver()
        except NotDelivered as error:
            logger.warning("delivery held", trigger=trigger.name, cause=error.why if isinstance(error, Refused) else "")
            run = await self.backend.row(run.id)
            return _held(replace(delivery, tries=delivery.tries + 1, refused_at=_standing(run)), run)
        return replace(delivery, state="sent") if sent.verdict == "applied" else later(delivery, while_queued(sent.at))


def _command_id(delivery: DeliveryRow) -> str:
    return digest(delivery.key, delivery.tries)


def _standing(run: RunRow) -> str:
    """Changes when the run goes on. The store has one that Temporal ended as open."""
    return f"{run.status.status} {run.status.wait_id if run.status.finished else run.order}"


def _held(delivery: DeliveryRow, run: RunRow) -> DeliveryRow:
    return later(
        delivery, _HELD_SECONDS, f"its run takes no message until it is resumed: {command_line('status', run.id)}"
    )
