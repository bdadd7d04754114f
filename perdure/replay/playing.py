"""One replay of one case. The case stands in for the tools, and for the people."""

import asyncio
import base64
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Self

from perdure.engine.runtime import AgentRuntime
from perdure.masking import masked_preview
from perdure.protocol import prompts
from perdure.protocol.activities import CallInput, CallOutcome
from perdure.protocol.commands import AnyCommand, Approve, Finish, Send, Steer
from perdure.protocol.state import Call, RunState
from perdure.protocol.text import preview
from perdure.protocol.transcript import Attachment, Said
from perdure.protocol.values import Json, Value, digest
from perdure.store.objects import Transcripts
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.gate import arguments_of
from perdure.tools.results import Output
from perdure.workflows.rules import signals, steps
from perdure.workflows.rules.status import status_of, waiting_for

from .cases import Case, File, Message, Recorded
from .comparing import Comparison, Match
from .direct import DirectDispatcher
from .recording import kind_of
from .verdicts import Difference

QUEUE = "replay"
"""That of the agent itself. Each specialist has its own."""
TOTAL_IS_SPENT = "the dollars for all cases together are spent"
_WHO = "A person"


@dataclass
class Play:
    """What a replay's run shares with its children."""

    case: Case
    transcripts: Transcripts
    stop: Difference | None = None
    """Why it cannot go on."""
    day: date = field(init=False)

    def __post_init__(self) -> None:
        self.day, self._comparisons = self.case.date, dict[str, Comparison]()
        for each in self.case.calls:
            self.comparison(each.specialist)

    def comparison(self, specialist: str) -> Comparison:
        if specialist not in self._comparisons:
            self._comparisons[specialist] = Comparison(self.case, specialist)
        return self._comparisons[specialist]

    def differences(self) -> list[Difference]:
        found = [found for each in self._comparisons.values() for found in each.finish(is_whole=not self.stop)]
        return [*found, self.stop] if self.stop else found

    def give_up(self, cause: str) -> None:
        self.stop = self.stop or Difference(kind="unfinished", cause=cause)

    def attach(self, files: list[File]) -> list[Attachment]:
        return [
            Attachment(ref=self.transcripts.put_text(each.content), **each.model_dump(exclude={"content"}))
            for each in files
        ]


class Player(DirectDispatcher):
    def __init__(
        self, state: RunState, queue: str, runtimes: Mapping[str, AgentRuntime], play: Play, messages: list[Message]
    ) -> None:
        super().__init__(state, queue, runtimes)
        self._play, self._messages, self._last_heard = play, deque(messages), 0
        self._turn = asyncio.Lock()

    def for_child(self, state: RunState, queue: str) -> Self:
        return type(self)(state, queue, self.runtimes, self._play, [])

    def step_in(self) -> None:
        """Each call is approved, since its recorded result says what the person did."""
        state, play = self.state, self._play
        for call in state.calls_in("approval"):
            self._send(Approve(call=call.id, who=_WHO))
        while self._messages and not play.stop and self._is_due(self._messages[0]):
            self._tell(self._messages.popleft())
            self._last_heard = state.step
        if reason := waiting_for(state):
            play.give_up(TOTAL_IS_SPENT if reason == "cap" else status_of(state).cause or f"it would wait for {reason}")
        if play.stop and not state.ending:
            steps.end(state, "stopped", "the replay cannot go on")

    def _is_due(self, message: Message) -> bool:
        """What an agent that answers sooner has not heard yet, it gets as a follow-up."""
        state = self.state
        if state.ending:
            return state.ending.status == "completed"
        return message.kind != "follow_up" and not state.calls and state.step - self._last_heard >= message.after_steps

    def _tell(self, message: Message) -> None:
        match message.kind:
            case "date":
                self._play.day = date.fromisoformat(message.text)
            case "note":
                attachments = self._play.attach(message.attachments)
                self.state.record(Said(text=message.text, source="perdure", lasting="note", attachments=attachments))
            case "finish":
                if not self.state.ending:
                    self._send(Finish(text=message.text, who=_WHO))
            case "pin":
                self._send(Steer(text=message.text, pin=True, who=_WHO))
            case _:
                self._send(Send(text=message.text, attachments=self._play.attach(message.attachments), who=_WHO))

    def _send(self, signal: AnyCommand) -> None:
        try:
            signals.apply_signal(self.state, signals.ReceivedSignal(signal))
        except signals.SignalRejected as why:
            self._play.give_up(str(why))

    def start(self, name: str, job: Value, returns: type[Any], summary: str) -> Any:
        if name == "run_call" and isinstance(job, CallInput):
            return asyncio.create_task(self._call(job, summary))
        return super().start(name, job, returns, summary)

    async def _call(self, job: CallInput, summary: str) -> Any:
        call, began = job.call, time.monotonic()
        async with self._turn:  # Reads that stand side by side get their results in their order.
            run = await self.runtime.enter(job.at)
            arguments = await in_thread(arguments_of, call, run.transcripts)
            if not (kind := kind_of(call.tool, arguments, call.effect)):
                return await super().start("run_call", job, CallOutcome, summary)
            outcome = await in_thread(self._answer, run, call, arguments, kind)
        outcome.head, outcome.seconds = run.head, time.monotonic() - began
        return outcome

    def _answer(self, run: RunContext, call: Call, arguments: Json, kind: str) -> CallOutcome:
        play, tool = self._play, self.runtime.toolbox.tools[call.tool]
        comparison = play.comparison("" if self.queue == QUEUE else self.runtime.agent.name)
        if match := comparison.take(tool, arguments):
            return self._as_recorded(run, call, arguments, match)
        if kind != "effect":
            play.stop = play.stop or comparison.difference("unrecorded", call.tool, None, arguments)
            return self.runtime.keep_output(run, call.id, Output("", "not_run"))
        # The verdict is settled. With the result of the call that this one replaces, the rest can still be compared.
        nearest = comparison.note_extra(tool, arguments)
        is_usable = nearest and nearest.outcome in ("done", "rehearsed")
        output = _output_of(nearest) if nearest and is_usable else Output("null", is_json=True, note=prompts.DONE)
        output.progress_key = digest(call.tool, arguments)
        return self.runtime.keep_output(run, call.id, output)

    def _as_recorded(self, run: RunContext, call: Call, arguments: Json, match: Match) -> CallOutcome:
        recorded, output = match.recorded, _output_of(match.recorded)
        if recorded.edited is not None and not match.as_edited:
            edited = prompts.EDITED.format(who=_WHO, arguments=masked_preview(str(recorded.edited), 1000))
            output.note = f"{output.note} {edited}".strip()
        outcome = self.runtime.keep_output(run, call.id, output)
        assert outcome.result
        outcome.result.masked, outcome.paused = recorded.masked, match.is_new  # The record is never a stall.
        if recorded.by_person:
            outcome.entry = Said(text=recorded.text, who=_WHO, question=preview(arguments["question"], 300))
        if self.state.tally and (recorded.denied or not outcome.result.ran):
            self.state.tally.succeeded = True  # A person's word clears a streak of failures.
        return outcome


def _output_of(recorded: Recorded) -> Output:
    output = Output(recorded.text, recorded.outcome, note=recorded.note, data=recorded.data)
    if not (output.text.strip() or output.note):  # A case that a person wrote may give no result.
        output.note = prompts.DONE if recorded.kind == "effect" else prompts.NOTHING_FOUND
    output.is_json, output.untrusted = recorded.is_json or not isinstance(recorded.result, str), recorded.untrusted
    output.images = [base64.b64decode(each.content) for each in recorded.images if each.media_type != "text/plain"]
    return output
