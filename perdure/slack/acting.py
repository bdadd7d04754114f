"""Doing what a person has asked for in Slack: through a `Client` that acts for their token, as the console does."""

import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass

from perdure.agent import Agent
from perdure.client import Client, Run
from perdure.engine.notifications.targets import Undelivered
from perdure.errors import Forbidden, PerdureError, Refused, Unavailable
from perdure.intake.taking import later, while_queued
from perdure.log import logger
from perdure.protocol.text import sentence
from perdure.store import Store
from perdure.store.commands import Command
from perdure.store.deliveries import DeliveryRow
from perdure.store.threads import Thread
from perdure.threads import in_thread
from perdure.tools.running import call_any

from .api import Api
from .listening import MENTIONS, SOURCE, Heard
from .messages import APPROVE, DENY, saying
from .telling import Teller

_TELLING_SECONDS = 60
"""How long Slack's faults may hold up what comes next in a thread."""
_UNTAKEN_SECONDS = 30
_NO_AGENT = "Nothing was done: no worker has an agent for this channel just now."
_NO_APPROVAL = "The agent was given your message. That approves nothing: only the button does."
_NO_FILES = "The agent was given your text, but no file. Perdure does not read files from Slack."


@dataclass
class Acting:
    agent: Agent
    client: Client
    teller: Teller

    async def handle(self, delivery: DeliveryRow) -> DeliveryRow | None:
        store = self.teller.store
        if not (body := await in_thread(store.deliveries.body, delivery.key)):
            return None
        heard = Heard.model_validate_json(body)
        try:
            sent, reply = await self._act(heard, delivery), _NO_FILES * heard.has_files
            if sent and sent.verdict == "queued":
                return later(delivery, while_queued(sent.at))
            if sent and not heard.call and (thread := await in_thread(store.threads.at, heard.channel, heard.thread)):
                asking = await in_thread(store.threads.with_buttons, thread.run)
                reply = reply or _NO_APPROVAL * any(each.at < delivery.at for each in asking)
        except Unavailable:
            raise
        except PerdureError as error:
            why = error.why if isinstance(error, Refused) else str(error).replace(self.client.store_name, "the store")
            reply = f"Nothing was done. {sentence(why)}"
        try:
            if thread := await in_thread(store.threads.at, heard.channel, heard.thread):
                await call_any(self.teller.refresh, thread.run)
        except Undelivered as error:
            if not reply and time.time() < delivery.at + _TELLING_SECONDS:
                return later(delivery, error.delay_seconds or 1)
        return await _whisper(self.teller.api, delivery, heard, self.teller.secrets.scrub(reply))

    async def _act(self, heard: Heard, delivery: DeliveryRow) -> Command | None:
        client, store = await self._client_of(heard.user), self.teller.store
        if heard.kind in (APPROVE, DENY):
            answer = Run.approve if heard.kind == APPROVE else Run.deny
            return await answer(client.run(heard.run), heard.call, reason=heard.text, seen=heard.seen, id=delivery.key)
        thread, own_id = await in_thread(store.threads.at, heard.channel, heard.thread), f"slack-{heard.ts}"
        if thread and thread.run != own_id:
            return await self._say(client.run(thread.run), heard, delivery)
        if heard.kind != "mention":
            raise PerdureError("This thread has no run. To start one, mention the app.")
        # First, or the run's first notice might open a thread of its own.
        await in_thread(store.threads.add, Thread(own_id, heard.channel, self.teller.lane, heard.thread))
        try:
            await client.submit(heard.text, agent=self.agent, id=own_id)
        except PerdureError:
            if not await in_thread(store.runs.find, own_id):
                await in_thread(store.threads.remove, own_id)
            raise
        return None

    async def _say(self, run: Run, heard: Heard, delivery: DeliveryRow) -> Command:
        """A reply answers no question that its writer could not have seen."""
        if (status := await run.status()).question:
            asked = await in_thread(self.teller.store.threads.post, run.id, status.wait_id)
            if not asked or asked.at > delivery.at:
                return await run.steer(heard.text, id=delivery.key)
        return await run.send(heard.text, id=delivery.key)

    async def _client_of(self, user: str) -> Client:
        if not (name := self.teller.settings.people.get(user)):
            raise Forbidden(f"You ({user}) are not among the `people` of {self.agent.name}. Its owner can add you.")
        people = await in_thread(self.teller.store.tokens.people)
        if not (person := next((each for each in people if each.name == name), None)):
            raise Forbidden(f"You are known here as {name}, who has no token. Its owner can make one.")
        return self.client.acting_for(person)


async def turn_away_untaken(api: Api, store: Store, served: Container[str]) -> None:
    """Or a mention in a channel that no agent has would get no answer, and start a run whenever one does."""
    for lane in await in_thread(store.deliveries.untaken_lanes, SOURCE, time.time() - _UNTAKEN_SECONDS):
        is_unserved = lane.startswith(MENTIONS) and lane not in served
        while is_unserved and (taken := await in_thread(store.deliveries.take, [lane], 1)):
            body = await in_thread(store.deliveries.body, taken[0].key)
            await in_thread(store.deliveries.forget, taken[0])
            with suppress(ValueError):
                await _whisper(api, taken[0], Heard.model_validate_json(body or ""), _NO_AGENT)


async def _whisper(api: Api, delivery: DeliveryRow, heard: Heard, text: str) -> DeliveryRow | None:
    """Gives the delivery if this is to be tried again."""
    try:
        if text:  # In a thread that has no replies yet, Slack would not show it.
            await call_any(
                api.whisper, heard.channel, heard.thread * (heard.thread != heard.ts), heard.user, saying(text)
            )
    except Undelivered as error:
        if error.delay_seconds and time.time() < delivery.at + _TELLING_SECONDS:
            return later(delivery, error.delay_seconds)
        logger.warning(f"A person could not be answered: Slack {error}.", user=heard.user)
    return None
