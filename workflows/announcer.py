"""For replay: histories of formats 1 and 2 started the activity `notify` at each wait. No worker has it any more."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from perdure.protocol.notices import topic_of
from perdure.protocol.state import RunState
from perdure.protocol.status import RunStatus

from .dispatcher import queue_of
from .rules.status import status_of, waiting_for


class Announcer:
    def __init__(self, state: RunState) -> None:
        self._state, self._announced = state, _occasion(status_of(state))
        self._latest: workflow.ActivityHandle[None] | None = None

    def is_busy(self) -> bool:
        """Continue-as-new waits for this."""
        return bool(self._latest and not self._latest.done() and waiting_for(self._state))

    def after_save(self, status: RunStatus, is_known: bool) -> None:
        if _occasion(status) != self._announced and not is_known:
            self.announce(status)
        self._announced = _occasion(status)

    def announce(self, status: RunStatus) -> None:
        if topic_of(status) == "waiting" and self._state.rules.notifies:
            self._latest = workflow.start_activity(
                "notify",
                task_queue=queue_of("notify"),
                start_to_close_timeout=timedelta(seconds=15),
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
            self._latest.add_done_callback(lambda sent: sent.cancelled() or sent.exception())


def _occasion(status: RunStatus) -> object:
    return status.waiting_for, [pending.call for pending in status.pending][-1:]
