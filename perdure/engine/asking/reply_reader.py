"""Reading a model's reply: is it calls, an answer, or something to ask for again?"""

import time
from dataclasses import dataclass
from itertools import takewhile

import pydantic_core

from perdure.context.view import Context
from perdure.masking import masked_preview
from perdure.models.messages import Completion, RawCall, RequestSettings
from perdure.protocol import prompts
from perdure.protocol.activities import AskResult
from perdure.protocol.limits import MAX_ANSWER_BYTES, MAX_CALLS_PER_REPLY, MAX_REASKS
from perdure.protocol.text import head_bytes, map_text
from perdure.protocol.transcript import Entry, Happening, Reply, Said
from perdure.store.runs import RunContext
from perdure.tools.gate import Vetted, merge_duplicates
from perdure.tools.repairs import BrokenArguments, parse_arguments

from ..calls.checks import reasons_at_start
from ..runtime import AgentRuntime
from . import nudges


@dataclass
class ReplyReader:
    runtime: AgentRuntime
    run: RunContext
    context: Context
    reasks: int
    settings: RequestSettings

    def read(self, done: Completion, reply: Reply) -> AskResult:
        """Judge the reply, and add it to the chain."""
        reply.text, reply.reasoning, reply.extra = done.text, done.reasoning, done.extra
        reply.at = round(time.time(), 2)
        transcripts, text = self.run.transcripts, self.settings.to_json().decode()
        last = self.context.last_reply(self.settings.origin)
        reply.shape = last.shape if last and transcripts.text(last.shape) == text else transcripts.put_text(text)
        asked, entries = self._judge(done, reply)
        asked.head = transcripts.append(self.run.head, entries)
        asked.context_tokens = reply.usage.input_tokens
        return asked

    def _judge(self, done: Completion, reply: Reply) -> tuple[AskResult, list[Entry]]:
        if done.finish == "refused":
            reply.use, reply.repairs = "discarded", ["the model refused"]
            said = masked_preview(done.text, 300) or "filtered"
            return AskResult(verdict="failed", text=f"the model refused: {said}"), [reply]
        if done.problem:
            return self._discard(reply, done.problem)
        if done.calls:
            return self._calls(done, reply)
        if not done.text:
            why = "it ran out of output tokens before it said anything" if done.finish == "length" else "it was empty"
            event = Happening(step=reply.step, at=reply.at, what="discarded", text=why, usage=reply.usage)
            return self._again(why), [event]
        if done.finish == "length":
            reply.use = "partial"
            return self._again("it was cut off at its length limit"), [reply, _nudge(reply, prompts.CONTINUE)]
        answer = self._whole_answer(reply)
        is_unfinished = bool(nudges.look(self.runtime, self.run, answer))
        return AskResult(verdict="answer", text=answer, is_unfinished=is_unfinished), [reply]

    def _again(self, problem: str) -> AskResult:
        if self.reasks < MAX_REASKS:
            return AskResult(verdict="again", text=problem)
        return AskResult(
            verdict="failed", text=f"the model's reply was unusable {MAX_REASKS + 1} times in a row: {problem}"
        )

    def _discard(self, reply: Reply, problem: str) -> tuple[AskResult, list[Entry]]:
        reply.use, reply.calls, reply.extra, reply.repairs = "discarded", [], {}, [f"asked again: {problem}"]
        return self._again(problem), [reply, _nudge(reply, prompts.REASK.format(problem=problem))]

    def _calls(self, done: Completion, reply: Reply) -> tuple[AskResult, list[Entry]]:
        if len(done.calls) > MAX_CALLS_PER_REPLY:
            return self._discard(reply, f"it made {len(done.calls)} calls, and the most is {MAX_CALLS_PER_REPLY}")
        vetted = []
        for number, raw in enumerate(done.calls, 1):
            maybe_cut = done.finish == "length" and raw is done.calls[-1]
            call, broken = self._vet(f"{reply.step}.{number}", raw, maybe_cut)
            if broken and self.reasks < MAX_REASKS:
                return self._discard(reply, broken)
            vetted.append(call)
        if self.settings.has_rails and nudges.is_repeat(vetted[0].request, self.context.entries):
            reply.is_repeat = True
            return self._discard(reply, prompts.REPEATS)
        must_plan = self.runtime.agent.plan_first and reply.step == 1 and not self.reasks and not self.run.depth
        if must_plan and vetted[0].request.tool != "update_plan":
            return self._discard(reply, prompts.NO_PLAN)
        calls = [call.as_call(self.run.transcripts) for call in merge_duplicates(vetted)]
        reply.calls, reply.agent_version = [call.request for call in vetted], self.runtime.version
        reply.repairs = [f"{call.request.id}: {repair}" for call in vetted for repair in call.repairs]
        return AskResult(calls=calls, text=masked_preview(done.text or done.reasoning)), [reply]

    def _vet(self, call_id: str, raw: RawCall, maybe_cut: bool) -> tuple[Vetted, str]:
        """The gate's verdict, and what is wrong with the arguments if they are not JSON."""
        runtime, scrub = self.runtime, self.runtime.secrets.scrub
        repairs: list[str] = []
        try:
            arguments, broken = parse_arguments(raw.arguments, repairs, maybe_cut=maybe_cut), ""
        except BrokenArguments as error:
            arguments, broken = {}, f"the arguments for {masked_preview(scrub(raw.name), 64)} {error}"
        vetted = runtime.toolbox.gate(self.run).vet(
            call_id,
            scrub(raw.name),
            arguments,
            runtime.toolbox.workspace(self.run),
            self.run,
            guesses=self.settings.has_rails,
        )
        vetted.request.extra, vetted.repairs = map_text(raw.extra, scrub), repairs + vetted.repairs
        if vetted.asks and vetted.tool:  # A person who is asked anyway hears it all, and so is asked only once.
            vetted.asks += reasons_at_start(runtime, self.run, vetted.tool, vetted.request)
        if broken:
            vetted.refusal, vetted.request.refusal, vetted.asks = "arguments", "arguments", []
            vetted.message = prompts.NOT_RUN.format(why=f"{broken}. Send them again as one JSON object")
        return vetted, broken

    def _whole_answer(self, reply: Reply) -> str:
        """With the parts that were cut off before it."""

        def belongs(entry: Entry) -> bool:
            if isinstance(entry, Reply):
                return entry.use == "partial"
            return not isinstance(entry, Said) or entry.source == "perdure"

        earlier = [e.text for e in takewhile(belongs, reversed(self.context.entries)) if isinstance(e, Reply)]
        return fit_answer("".join([*reversed(earlier), reply.text]).strip())


def fit_answer(text: str) -> str:
    kept = head_bytes(text, MAX_ANSWER_BYTES)
    while len(pydantic_core.to_json(kept)) > 1.5 * MAX_ANSWER_BYTES:  # Escaping can make it six times as long.
        kept = kept[: len(kept) // 2]
    return text if kept == text else f"{kept}\n[Cut at the limit for an answer. `perdure export` has all of it.]"


def _nudge(reply: Reply, text: str) -> Said:
    return Said(step=reply.step, at=reply.at, text=text, source="perdure")
