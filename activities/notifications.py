"""The activities of notifications. Each docstring says what a second execution does."""

from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError

from perdure.engine.notifications.courier import Courier
from perdure.engine.notifications.targets import Undelivered
from perdure.engine.runtime import AgentRuntime
from perdure.protocol.notices import Addressee, DeliverInput, Notice, Receipt


class NotificationActivities:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._courier = Courier(runtime)

    @activity.defn
    async def find_targets(self, notice: Notice) -> list[Addressee]:
        """Gives the targets that the agent has by then."""
        return self._courier.targets_of(notice)

    @activity.defn
    async def deliver_notice(self, job: DeliverInput) -> Receipt:
        """Sends it again, with the same id, so that a receiver can tell a repeat."""
        try:
            return await self._courier.deliver(job, activity.info().attempt)
        except Undelivered as error:
            delay = timedelta(seconds=error.delay_seconds) if error.delay_seconds else None
            raise ApplicationError(str(error), type="Undelivered", next_retry_delay=delay) from None
