"""The workflow's input, signals and query. Handlers only record; the loop acts."""

import asyncio
import re
from collections.abc import Callable
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from perdure.protocol.commands import COMMANDS, AnyCommand, Resume, Stop
from perdure.protocol.older import is_new_in_format_3
from perdure.protocol.patches import Patch
from perdure.protocol.signals import parse_signal, sender_of
from perdure.protocol.state import WORKFLOW, RunState
from perdure.protocol.status import RunStatus
from perdure.protocol.text import preview
from perdure.protocol.values import Value, explain

from .loop import Loop
from .rules.signals import ReceivedSignal, awaited_calls, is_repeat
from .rules.status import status_of
from .start import open_run
from .vouching import keep_vouching, needs_vouching

T = TypeVar("T")


class Carried(Value):
    """The input of continue-as-new."""

    state: RunState


def _with_a_signal_for_each_command(cls: type[T]) -> type[T]:
    def handler(command: type[AnyCommand]) -> Callable[..., None]:
        @workflow.signal(name=command.kind, description=command.hint)
        def receive(self: Any, *payloads: Any) -> None:
            self._receive(command, payloads)

        return receive

    for kind, command in COMMANDS.items():
        setattr(cls, kind, handler(command))
    return cls


def _was_refused_by_its_worker(signal: AnyCommand) -> bool:
    """A replay must refuse what a worker of format 1 or 2 did. Those had a hash as their build id."""
    worker = workflow.info().get_current_deployment_version()
    is_older = workflow.unsafe.is_replaying() and worker and re.fullmatch("[0-9a-f]{32}", worker.build_id)
    return bool(is_older) and is_new_in_format_3(signal.kind, signal.model_fields_set)


@workflow.defn(name=WORKFLOW)
@_with_a_signal_for_each_command
class AgentRun:
    # Input and signals are taken loosely and checked inside. An error while Temporal binds them would fail every
    # workflow task, and then not even `stop` could get through.
    @workflow.init
    def __init__(self, *given: Any) -> None:
        self._inbox: list[ReceivedSignal] = []
        self._state: RunState | None = None
        if workflow.info().continued_run_id and given and isinstance(given[0], dict) and "state" in given[0]:
            self._state = Carried.model_validate(given[0]).state

    @workflow.run
    async def run(self, *given: Any) -> RunStatus:
        living = asyncio.create_task(self._live(given))
        while not living.done():
            try:
                await asyncio.shield(living)
            except asyncio.CancelledError:
                self._inbox.append(ReceivedSignal(Stop(who="A cancel request")))
        if (status := living.result()) is None:
            assert self._state
            workflow.continue_as_new(Carried(state=self._state))
        if status.status == "failed":
            raise ApplicationError(status.detail, status, type="RunFailed", non_retryable=True)
        return status

    async def _live(self, given: tuple[Any, ...]) -> RunStatus | None:
        if self._state and workflow.info().attempt > 1 and workflow.patched(Patch.RETRY_GOES_ON):
            # A caller's retry policy starts again from this input, and the run has got further since.
            given, self._state = ({"task": self._state.task or "…", "uid": self._state.uid},), None
        self._state = self._state or await open_run(given, self._inbox)
        if not self._state:
            return self.status().model_copy(update={"status": "stopped", "detail": "No worker could open the run."})
        vouching = asyncio.create_task(keep_vouching(self._state, self._inbox))
        try:
            return await Loop(self._state, self._inbox).run()
        finally:
            vouching.cancel()

    def _receive(self, command: type[AnyCommand], payloads: tuple[Any, ...]) -> None:
        try:
            signal = parse_signal(command, payloads)
            if _was_refused_by_its_worker(signal):
                raise ValueError("its worker was too old for it")
        except ValueError as error:
            if workflow.patched(Patch.VERDICTS):
                self._inbox.append(ReceivedSignal(sender_of(command, payloads), problem=preview(explain(error), 300)))
        else:
            if self._state and is_repeat(self._state, signal) and workflow.patched(Patch.VERDICTS):
                return
            # With no state yet, only the `resume` that restarts a run can have been meant for what it waits for.
            awaited = awaited_calls(self._state) if self._state else None if command is Resume else []
            self._inbox.append(ReceivedSignal(signal, awaited, is_unchecked=needs_vouching(self._state, signal)))

    @workflow.query(description="Where the run stands, and the command that moves it on.")
    def status(self) -> RunStatus:
        info = workflow.info()
        return status_of(self._state) if self._state else RunStatus(id=info.workflow_id, agent=info.task_queue)
