"""Managing triggers. All that there is of them is in the store."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from perdure.errors import NotFound, PerdureError
from perdure.links import web_link
from perdure.masking import mask
from perdure.protocol.options import RunOptions
from perdure.protocol.status import moment
from perdure.protocol.text import clean, command_line, map_text, preview
from perdure.protocol.values import checking
from perdure.signing import Scheme
from perdure.store.deliveries import DeliveryRow
from perdure.store.triggers import Hook, TriggerRow
from perdure.threads import in_thread

from ..acting import taken
from ..backend import Backend
from ..listing import check_limit
from ..queues import name_of, queue_for
from ..standing import edited_input, first_input, keep_files, sign_edit
from .shown import Trigger, TriggerDelivery, TriggerTest, delivery_of

if TYPE_CHECKING:
    from perdure.agent import Agent

_LABEL = "trigger"
_REFUSAL_SECONDS = 7 * 86400


class Triggers:
    """`client.triggers`. A name that no trigger has raises `NotFound`."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._store = backend, backend.store

    async def add(
        self,
        name: str,
        task: str,
        *,
        verify: Scheme,
        secret_env: str,
        agent: "str | Agent" = "default",
        when: str | None = None,
        conversation: str | None = None,
        trust: Sequence[str] = (),
        **options: Unpack[RunOptions],
    ) -> Trigger:
        """Start a run for each signed request to `/hooks/NAME`. Adding the same trigger again changes nothing.

        Args:
            task: A template, as in "Fix: {issue.title}".
            secret_env: The web server's variable that holds the secret.
            when: A JMESPath filter that a body must pass.
            conversation: A template. Deliveries for which it gives the same go to one run.
            trust: Holes that no stranger can fill, and that so count as records.
        """
        sender = await self._backend.sender(options.get("who"))
        given = first_input(self._backend.actor, _LABEL, name, task, name_of(agent), options)
        rules = {"verify": verify, "secret_env": secret_env, "when": when, "conversation": conversation, "trust": trust}
        hook = _checked({"agent": await queue_for(self._backend, agent, given.labels), "input": given}, rules)
        new = TriggerRow(name, uuid.uuid4().hex, hook)
        hook.input.attachments = await in_thread(keep_files, self._store, new.uid, options)
        if (row := await in_thread(self._store.triggers.add, new)).uid == new.uid:
            await self._backend.note(sender, "trigger add", name)
            return await self.get(name)
        await in_thread(self._store.triggers.remove, new.uid)
        if not self._sees(row):
            raise taken(name)
        signature = {"input": {"who", "is_verified", "coauthors"}}
        if row.hook.model_dump(exclude=signature) != hook.model_dump(exclude=signature):
            raise PerdureError(f"A different trigger is named {name}. To change it: perdure trigger edit {name}")
        return await self.get(name)

    async def edit(
        self,
        name: str,
        task: str | None = None,
        *,
        verify: Scheme | None = None,
        secret_env: str | None = None,
        agent: "str | Agent | None" = None,
        when: str | None = None,
        conversation: str | None = None,
        trust: Sequence[str] | None = None,
        **options: Unpack[RunOptions],
    ) -> Trigger:
        """Replace what is given, and keep the rest. An empty text removes `when` or `conversation`."""
        sender, row = await self._backend.sender(options.get("who")), await self._row(name)
        rules = {"verify": verify, "secret_env": secret_env, "when": when, "conversation": conversation, "trust": trust}
        given = edited_input(row.hook.input, _LABEL, name, task, options)
        sign_edit(given, self._backend.actor, sender, row.hook.input, name_of(agent or row.hook.agent))
        queue = await queue_for(self._backend, agent, given.labels) if agent else row.hook.agent
        hook = _checked(dict(row.hook) | {"agent": queue, "input": given}, rules)
        if options.get("attach") is not None:
            hook.input.attachments = await in_thread(keep_files, self._store, row.uid, options)
        return await self._change(row, replace(row, hook=hook), "edit", options.get("who"))

    async def list(self) -> Sequence[Trigger]:
        """All triggers by name, each with its last five deliveries."""
        return [await self._describe(row, 5) for row in await in_thread(self._store.triggers.all) if self._sees(row)]

    async def get(self, name: str, *, limit: int | None = 50) -> Trigger:
        """One trigger, with its last `limit` deliveries."""
        check_limit(limit)
        return await self._describe(await self._row(name), limit)

    async def pause(self, name: str) -> Trigger:
        """Deliveries are still taken and kept, and wait for `resume`. Open runs go on."""
        return await self._change(row := await self._row(name), replace(row, is_paused=True), "pause")

    async def resume(self, name: str) -> Trigger:
        """Go on, with those that have waited first."""
        return await self._change(row := await self._row(name), replace(row, is_paused=False), "resume")

    async def remove(self, name: str) -> None:
        """Delete the trigger and its deliveries, also those that wait. Its runs stay."""
        sender = await self._backend.sender()
        await in_thread(self._store.triggers.remove, (await self._row(name)).uid)
        await self._backend.note(sender, "trigger remove", name)

    async def test(self, name: str, body: bytes, *, event: str = "") -> TriggerTest:
        """What this body would lead to. Nothing is stored or started. `event` is GitHub's name for it."""
        from .conversations import run_of
        from .reading import name_conversation, read_body

        row = await self._row(name)
        if (read := await in_thread(read_body, row.hook, event, body)).state != "waiting":
            return TriggerTest(outcome=read.state, cause=read.cause or None)
        if not read.conversation:
            return TriggerTest(outcome="start", task=read.task)
        run_id, run = await in_thread(run_of, self._store, row, name_conversation(row.name, read.conversation))
        return TriggerTest(outcome="send" if run else "start", run=run_id, task=read.task)

    async def body(self, name: str, delivery: str) -> bytes:
        """That of a delivery which has not reached a run."""
        return await self._body(await self._delivery(await self._row(name), delivery))

    async def retry(self, name: str, delivery: str | None = None) -> Sequence[TriggerDelivery]:
        """Read one that failed or was filtered out again, as the trigger now is. With no id, all that failed."""
        from .reading import sorted_in

        sender, row, kept = await self._backend.sender(), await self._row(name), self._store.deliveries
        if delivery:
            found = [await self._delivery(row, delivery)]
        else:
            found = (await in_thread(kept.latest, row.uid, None, state="failed"))[::-1]
        tried = []
        for each in found:
            if each.state == "waiting":
                tried.append(delivery_of(each))
            else:
                body = await self._body(each)
                again = await in_thread(sorted_in, row, each, body)
                await in_thread(kept.change, each, again)
                tried.append(delivery_of(again))
        await self._backend.note(sender, "trigger retry", f"{name} {delivery or ''}".strip())
        return tried

    async def _change(self, row: TriggerRow, to: TriggerRow, what: str, who: str | None = None) -> Trigger:
        sender = await self._backend.sender(who)
        if not await in_thread(self._store.triggers.change, row, to):
            raise PerdureError(f"The trigger has just been changed. See: {command_line('trigger show', row.name)}")
        await self._backend.note(sender, f"trigger {what}", row.name)
        return await self.get(row.name)

    async def _describe(self, row: TriggerRow, limit: int | None) -> Trigger:
        hook, counts = row.hook, await in_thread(self._store.deliveries.counts, row.uid)
        refusal = row.refusal if row.refused_at > time.time() - _REFUSAL_SECONDS else None
        return Trigger(
            name=row.name,
            url=web_link("hooks", row.name) or f"/hooks/{row.name}",
            agent=name_of(hook.agent),
            task=mask(hook.input.task),
            labels=hook.input.labels,
            budget=hook.input.amounts(),
            rehearsal=hook.input.rehearse,
            paused=row.is_paused,
            has_worker=await self._backend.is_served(hook.agent),
            waiting=counts.get("waiting", 0),
            failed=counts.get("failed", 0),
            refusal=refusal,
            refused_at=moment(row.refused_at) if refusal else None,
            deliveries=list(map(delivery_of, await in_thread(self._store.deliveries.latest, row.uid, limit))),
            **hook.model_dump(exclude={"agent", "input"}, exclude_defaults=True),
        )

    def _sees(self, row: TriggerRow) -> bool:
        return self._backend.scope.has(name_of(row.hook.agent), row.hook.input.labels)

    async def _row(self, name: str) -> TriggerRow:
        if (row := await in_thread(self._store.triggers.find, clean(name))) and self._sees(row):
            return row
        raise NotFound(f"There is no trigger {preview(name)} in {self._store.database.name}. See: perdure trigger list")

    async def _delivery(self, row: TriggerRow, start: str) -> DeliveryRow:
        if len(found := await in_thread(self._store.deliveries.latest, row.uid, 2, key=clean(start))) == 1:
            return found[0]
        raise NotFound(f"{row.name} has no delivery {preview(start)}. See: {command_line('trigger show', row.name)}")

    async def _body(self, delivery: DeliveryRow) -> bytes:
        if (body := await in_thread(self._store.deliveries.body, delivery.key)) is None:
            raise PerdureError(f"That delivery's body is not kept, since it has reached the run {delivery.run}.")
        return body


def _checked(fields: dict[str, Any], rules: dict[str, Any]) -> Hook:
    """A rule that is `None` is not given."""
    from .reading import check_hook

    given = {name: map_text(value, clean) for name, value in rules.items() if value is not None}
    for name in given.keys() & {"when", "conversation"}:  # As from a file that was saved on Windows.
        given[name] = given[name].removeprefix("\ufeff").strip()
    if "trust" in given:
        given["trust"] = list(filter(None, [given["trust"]] if isinstance(given["trust"], str) else given["trust"]))
    with checking():
        check_hook(hook := Hook(**fields | given))
    return hook
