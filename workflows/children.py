"""Child runs. They work beside the loop, which stays free to take signals and pass them on."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from perdure.protocol import prompts
from perdure.protocol.activities import CallInput, CallOutcome
from perdure.protocol.budget import Usage
from perdure.protocol.captions import marked
from perdure.protocol.state import WORKFLOW, WORKFLOW_TASK_SECONDS, Call, RunInput, child_uid
from perdure.protocol.transcript import Happening
from perdure.protocol.values import Json

from .dispatcher import Dispatcher
from .rules import budget, steps
from .rules.status import child_id


class Children:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._state = dispatcher, dispatcher.state
        self._handles: dict[str, workflow.ChildWorkflowHandle[Any, Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._handles)

    def finished(self) -> Call | None:
        """A child with no handle ended with an earlier workflow of this run, which was terminated."""
        running = [call_id for call_id, handle in self._handles.items() if not handle.done()]
        return next((call for call in self._state.calls_in("delegated") if call.id not in running), None)

    async def start(self, call: Call) -> None:
        state = self._state
        if (share := budget.child_share(state)) is None:
            steps.answer(state, call, prompts.NO_BUDGET_TO_SHARE, "not_run")
            return
        limits = {
            str(limit): int(amount) if limit in ("steps", "tokens") else amount for limit, amount in share.items()
        }
        given: Json = {"task": call.text, "uid": child_uid(state.uid, call), "parent": state.uid, **limits}
        given |= {"is_specialist": bool(call.queue), "wait_timeout": state.rules.wait_timeout}
        try:
            self._handles[call.id] = await self._launch(call, RunInput.model_validate(given))
        except WorkflowAlreadyStartedError:
            steps.answer(state, call, prompts.NOT_RUN.format(why="another run has the child's id"), "not_run")
            return
        call.state, call.share, call.text = "delegated", share, ""
        call.began_seconds = state.spent.seconds
        state.record(Happening(what="child", text=child_id(state, call)))

    async def _launch(self, call: Call, given: RunInput) -> "workflow.ChildWorkflowHandle[Any, Any]":
        return await workflow.start_child_workflow(
            WORKFLOW,
            given,
            task_queue=call.queue or None,
            id=child_id(self._state, call),
            task_timeout=timedelta(seconds=WORKFLOW_TASK_SECONDS),
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            static_summary=marked(f"{call.id} · child run", self._state.rules.mode == "rehearsal"),
        )

    async def collect(self, call: Call) -> None:
        # However the child ended, even terminated, the store knows its answer and what it spent.
        with suppress(FailureError, KeyError):
            await self._handles.pop(call.id)
        job = CallInput(at=self._dispatcher.cursor(), call=call)
        outcome = await self._dispatcher.run("collect_child", job, CallOutcome, f"{call.id} · the child's answer")
        # Children work side by side, and their waits for a person are not active time.
        caught_up = call.began_seconds + outcome.child_seconds - self._state.spent.seconds
        budget.charge(self._state, Usage(seconds=max(0, caught_up)))
        steps.take_outcome(self._state, call, outcome)

    async def pass_on(self) -> None:
        signals, self._state.for_children = self._state.for_children, []
        for signal in signals:
            for handle in self._handles.values():
                with suppress(FailureError):  # It has just finished.
                    await handle.signal(signal.kind, signal)
