"""The workflow's input, signals and query. Handlers only record; the loop acts."""

import asyncio
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from perdure.protocol.signals import Kind, Signal, parse_signal, sender_of
from perdure.protocol.state import WORKFLOW, RunState
from perdure.protocol.status import RunStatus
from perdure.protocol.text import preview
from perdure.protocol.values import Value, explain

from .loop import VERDICTS, Loop
from .rules.signals import ReceivedSignal, awaited_calls, is_repeat
from .rules.status import status_of
from .start import open_run
from .vouching import keep_vouching, needs_vouching


class Carried(Value):
    """The input of continue-as-new."""

    state: RunState


@workflow.defn(name=WORKFLOW)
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
                self._inbox.append(ReceivedSignal(Signal(kind="stop", who="A cancel request")))
        if (status := living.result()) is None:
            assert self._state
            workflow.continue_as_new(Carried(state=self._state))
        if status.status == "failed":
            raise ApplicationError(status.detail, status, type="RunFailed", non_retryable=True)
        return status

    async def _live(self, given: tuple[Any, ...]) -> RunStatus | None:
        if self._state and workflow.info().attempt > 1 and workflow.patched("retry-goes-on"):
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

    def _receive(self, kind: Kind, payloads: tuple[Any, ...]) -> None:
        try:
            signal = parse_signal(kind, payloads)
        except ValueError as error:
            if workflow.patched(VERDICTS):
                self._inbox.append(ReceivedSignal(sender_of(kind, payloads), problem=preview(explain(error), 300)))
        else:
            if self._state and is_repeat(self._state, signal) and workflow.patched(VERDICTS):
                return
            # With no state yet, only the `resume` that restarts a run can have been meant for what it waits for.
            awaited = awaited_calls(self._state) if self._state else None if kind == "resume" else []
            self._inbox.append(ReceivedSignal(signal, awaited, is_unchecked=needs_vouching(self._state, signal)))

    @workflow.query(description="Where the run stands, and the command that moves it on.")
    def status(self) -> RunStatus:
        info = workflow.info()
        return status_of(self._state) if self._state else RunStatus(id=info.workflow_id, agent=info.task_queue)

    @workflow.signal(description="End the run now and keep its work. No data, or a reason as a string.")
    def stop(self, *payloads: Any) -> None:
        self._receive("stop", payloads)

    @workflow.signal(description="Freeze the model and hand the run to a person. No data.")
    def takeover(self, *payloads: Any) -> None:
        self._receive("takeover", payloads)

    @workflow.signal(description='Go on. No data, a note or answer as a string, or {"text": "…", "steps": 30}.')
    def resume(self, *payloads: Any) -> None:
        self._receive("resume", payloads)

    @workflow.signal(description="A message, as a string: it steers, answers a question, or starts the next turn.")
    def send(self, *payloads: Any) -> None:
        self._receive("send", payloads)

    @workflow.signal(description='A message for the next step: a string, or {"text": "…", "now": true, "pin": true}.')
    def steer(self, *payloads: Any) -> None:
        self._receive("steer", payloads)

    @workflow.signal(description='Approve a call. No data, its id, or {"call": "3.1", "args": {…}, "always": true}.')
    def approve(self, *payloads: Any) -> None:
        self._receive("approve", payloads)

    @workflow.signal(description='Deny a call. No data, its id, a reason, or {"call": "3.1", "reason": "…"}.')
    def deny(self, *payloads: Any) -> None:
        self._receive("deny", payloads)

    @workflow.signal(description='Settle an unknown outcome: "retry", "skip" or {"happened": "the result"}.')
    def resolve(self, *payloads: Any) -> None:
        self._receive("resolve", payloads)

    @workflow.signal(description="End the run with your own answer, as a string.")
    def finish(self, *payloads: Any) -> None:
        self._receive("finish", payloads)

    @workflow.signal(description='Run a tool yourself in a waiting run: {"tool": "read_file", "args": {…}}.')
    def call(self, *payloads: Any) -> None:
        self._receive("call", payloads)

    @workflow.signal(description='Put the workspace of a waiting run back as it was after a step: {"to": 0}.')
    def undo(self, *payloads: Any) -> None:
        self._receive("undo", payloads)

    @workflow.signal(description="Sent by a parent run when its takeover ends.")
    def release(self, *payloads: Any) -> None:
        self._receive("release", payloads)

    @workflow.signal(description="Sent by Perdure when a call's late result, or its event, has arrived.")
    def recheck(self, *payloads: Any) -> None:
        self._receive("recheck", payloads)
