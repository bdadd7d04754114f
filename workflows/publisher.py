"""Telling the world where the run stands: the store, the Temporal UI, notices and the log."""

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributeUpdate

from perdure.log import logger
from perdure.protocol.activities import Saved, SaveInput
from perdure.protocol.notices import notice_of, topic_of
from perdure.protocol.state import RunState, Tally
from perdure.protocol.status import SEARCH_ATTRIBUTES, RunStatus

from . import notification
from .announcer import Announcer
from .dispatcher import Dispatcher
from .rules.status import details_page, occasion_of, status_of


class Publisher:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._state = dispatcher, dispatcher.state
        # Opening wrote this much, and continue-as-new happens only with nothing left to write.
        self._saved = _headline(self._state, status_of(self._state))
        self.announcer = Announcer(self._state)

    def is_behind(self, resting: bool) -> bool:
        """Whether a reader of the store would be misled. While the run moves, its activities keep the rest current."""
        state, status = self._state, status_of(self._state)
        workflow.set_current_details(details_page(status))
        changed = self._saved != _headline(state, status)
        return changed or self._dispatcher.must_save or (resting and bool(state.unsaved))

    async def save(self) -> None:
        state, at, status = self._state, self._dispatcher.cursor(), status_of(self._state)
        self._saved, self._dispatcher.must_save = _headline(state, status), False
        if is_news := state.occasion != occasion_of(status):
            state.occasion, state.since = occasion_of(status), state.now
        job = SaveInput(at=at, state=state.model_copy(update={"unsaved": []}), status=status, is_news=is_news)
        state.verdicts, state.lost_before = [], 0
        summary = f"waiting for {status.waiting_for}" if status.waiting_for else status.status
        # A local activity runs before its workflow task is committed, and nobody may answer a wait that early.
        saved = await self._dispatcher.try_locally("save", job, Saved, summary) if status.finished else None
        saved = saved or await self._dispatcher.run("save", job, Saved, summary)
        if saved.notify_on is not None:
            state.rules.notify_on = [*saved.notify_on]
        if state.ending and status.finished and saved.not_done != state.ending.not_done:
            state.ending.not_done = saved.not_done
            self._saved = _headline(state, status := status_of(state))
        self.index(status)
        # An outage is announced once, not again after each try that it makes.
        is_known = state.route.outages > 1 and status.waiting_for == "provider"
        self.announcer.after_save(status, is_known)
        if is_news and not is_known:
            await self._send_notice(status)

    async def remind(self, number: int) -> None:
        """Tell of the standing wait again. `number` counts its reminders, from 1."""
        if (status := status_of(self._state)).waiting_for:
            self.announcer.announce(status)
            await self._send_notice(status, number)

    def index(self, status: RunStatus) -> None:
        if not self._state.rules.searchable:
            return
        current = workflow.info().typed_search_attributes
        updates: list[SearchAttributeUpdate[str]] = []
        for name, value in zip(SEARCH_ATTRIBUTES, (status.agent, status.status, status.waiting_for), strict=True):
            key = SearchAttributeKey.for_keyword(name)
            if current.get(key) != value:
                updates.append(key.value_set(value) if value else key.value_unset())
        if updates:
            workflow.upsert_search_attributes(updates)

    async def _send_notice(self, status: RunStatus, reminder: int = 0) -> None:
        state = self._state
        if topic_of(status) in state.rules.notify_on:
            notice = notice_of(status, state.uid, state.occasion, state.since, reminder)
            notice.reminder = reminder
            if status.waiting_for and state.rules.remind_every:
                notice.replaced_at = workflow.time() + state.rules.remind_every
            await notification.send(notice)


def _headline(state: RunState, status: RunStatus) -> object:
    """What is worth a save. A call that waits behind one that runs is not, until its turn comes."""
    unsaid = {"usage", "until", "ended_at", "waiting_since"} | ({"pending"} if status.status == "running" else set())
    return status.model_dump(exclude=unsaid), state.heard[-1:]


def log(event: str, **fields: object) -> None:
    if not workflow.unsafe.is_replaying():
        with workflow.unsafe.sandbox_unrestricted():
            logger.info(event, run=workflow.info().workflow_id, **fields)


def log_step(state: RunState, tally: Tally) -> None:
    log(
        "step",
        round=state.step,
        thinking=tally.thinking,
        action="; ".join(tally.actions) or "answer",
        observation="; ".join(tally.observations),
        context_size=tally.context_tokens,
        cost=tally.usd,
    )
