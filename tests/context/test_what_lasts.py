"""What governs the work outlasts compaction."""

import json
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.agent.settings import ContextSettings
from perdure.context.compaction import Compactor, Window
from perdure.context.utility import NoUtilityReply, Utility
from perdure.context.view import Context
from perdure.models.counting import estimate
from perdure.protocol import prompts
from perdure.protocol.transcript import Compaction, Prompt, Reply, Result, Said, ToolCall
from perdure.store.objects import Transcripts
from perdure.testing import call
from tests.helpers import finished, page, pages, waiting_for

RULES = "Read the order first. " * 20 + "Never refund twice."
remembered_estimate = cache(estimate)


class Chat:
    """A context that is compacted with no run around it."""

    def __init__(self, task="First task", window_tokens=8192, **settings):
        self.context = Context(Transcripts(None, "", {}), Compaction(kept=[]), [Prompt(text="System")])
        self.window, self.steps = Window(window_tokens, ContextSettings(**settings)), 0
        self.summarised, self.is_down = [], False
        self.say(task, source="task")

    def say(self, text, **fields):
        self.context.since.append(Said(step=self.steps, text=text, **fields))

    def answer(self, text):
        self.steps += 1
        self.context.since.append(Reply(step=self.steps, text=text))

    def call(self, tool="page", result="word " * 600, ran=True, **arguments):
        self.steps += 1
        request = ToolCall(id=f"{self.steps}.1", tool=tool, arguments=arguments)
        self.context.since.append(Reply(step=self.steps, calls=[request]))
        self.context.since.append(
            Result(step=self.steps, call=request.id, text=result, outcome="done" if ran else "denied")
        )

    async def compact(self):
        compaction = await Compactor(self.context, self.window, tokens, Utility(self._ask, 8192)).compact(False)
        self.context = replace(self.context, base=Compaction.model_validate_json(compaction.to_json()), since=[])

    async def work(self, steps=6):
        for _ in range(steps):
            self.call()
            if self.window.is_due(self.context, tokens(self.context)):
                await self.compact()

    async def _ask(self, instructions, text):
        if self.is_down:
            raise NoUtilityReply("it is down")
        if "running summary" in instructions:
            self.summarised.append(text)
        return "A summary."

    @property
    def text(self):
        return "\n".join(message.text for message in self.context.messages())


def tokens(context):
    calls = [each.arguments for entry in context.entries if isinstance(entry, Reply) for each in entry.calls]
    return sum(remembered_estimate(message.text) + 4 for message in context.messages()) + estimate(json.dumps(calls))


@pytest.fixture(params=["stubs", "summary", "no summariser"])
def chat(request):
    made = Chat(**{"keep_steps": 1} if request.param == "summary" else {})
    made.is_down = request.param == "no summariser"
    return made


async def test_a_loaded_skill_stays_once_however_often_it_was_loaded(chat):
    for _ in range(2):
        chat.call("load_skill", RULES, name="refunds")
        await chat.work(20)
    assert chat.text.count(RULES) == 1


async def test_a_skill_stays_when_its_own_step_must_be_squeezed():
    chat = Chat(window_tokens=2000)
    chat.call("load_skill", RULES * 4, name="refunds")
    chat.context.since[-2].calls += [ToolCall(id=f"1.{n}", tool="page") for n in range(2, 12)]
    chat.context.since += [Result(step=1, call=f"1.{n}", text="word " * 200) for n in range(2, 12)]
    await chat.compact()
    assert RULES * 4 in chat.text
    assert tokens(chat.context) <= chat.window.full_tokens


async def test_skills_past_their_share_of_the_window_can_be_opened_again(chat):
    for number in range(4):
        chat.call("load_skill", f"{RULES * 8} End of {number}.", name=f"skill-{number}")
    await chat.work()
    assert [f"End of {number}." in chat.text for number in range(4)] == [False, False, True, True]
    assert 'read_result(call="1.1")' in chat.text


async def test_a_denial_and_its_reason_stay(chat):
    chat.call("pay", prompts.DENIED.format(who="Ann", reason="Never pay this vendor."), ran=False, vendor="Acme")
    await chat.work(120)
    assert "Ann denied this call, so it did not run. Never pay this vendor." in chat.text


async def test_the_answer_stands_between_a_finished_task_and_its_follow_up(chat):
    await chat.work(2)
    chat.answer("First answer")
    chat.say("Second task", follow_up=True)
    await chat.work(120)
    said = [(message.role, message.text) for message in chat.context.messages()]
    first, answer, second = (
        next(index for index, (_, text) in enumerate(said) if words in text)
        for words in ("First task", "First answer", "Second task")
    )
    assert first < answer < second
    assert said[answer] == ("assistant", "First answer")


async def test_steps_are_summarised_under_the_follow_up():
    chat = Chat(keep_steps=1)
    chat.answer("First answer")
    chat.say("Second task", follow_up=True)
    await chat.work()
    assert chat.summarised[-1].startswith("Task: Second task\nThe request before it, which is answered: First task")


async def test_a_conversation_of_any_length_fits_and_nothing_leaves_it_unsummarised():
    chat = Chat()
    for turn in range(60):
        chat.answer(f"Answer {turn}. " + "word " * 100)
        chat.say(f"Request {turn}. " + "word " * 100, follow_up=True)
        await chat.work(1)
        assert tokens(chat.context) <= chat.window.full_tokens
    known = chat.text + "".join(chat.summarised)
    assert [turn for turn in range(60) if f"Request {turn}." not in known or f"Answer {turn}." not in known] == []


async def test_a_constraint_deep_in_long_messages_is_pinned_before_they_are_summarised():
    chat = Chat()
    for number in range(9):
        chat.say("word " * 800 + f". You must keep rule {number}." * (number in (0, 7)))
    await chat.compact()
    await chat.work()
    assert [pin.text for pin in chat.context.base.pins] == ["You must keep rule 0.", "You must keep rule 7."]
    assert "First task" in chat.text


async def test_messages_are_not_dropped_for_want_of_a_summary():
    chat = Chat()
    chat.is_down = True
    for number in range(9):
        chat.say(f"Message {number}. " + "word " * 800)
        await chat.work(1)
    assert all(f"Message {number}. " in chat.text for number in range(9))


async def test_a_follow_up_that_can_never_fit_does_not_block_the_next():
    chat = Chat()
    chat.answer("First answer")
    chat.say("word " * 12_000, follow_up=True)
    await chat.compact()
    assert tokens(chat.context) > chat.window.tokens
    chat.say("In short: say hello.")
    await chat.compact()
    assert tokens(chat.context) < chat.window.full_tokens
    assert chat.text.endswith("In short: say hello.")


async def test_an_old_calls_arguments_say_how_much_they_lack():
    chat = Chat()
    chat.call("write_file", "Wrote it.", content="x" * 5000)
    await chat.work(12)
    start, _, marker = chat.context.entries[2].calls[0].arguments["content"].partition("[")
    assert f"[{marker}" == prompts.SHORTENED.format(hidden=5000 - len(start))


def test_text_that_is_shortened_twice_counts_both_cuts():
    assert prompts.shortened(prompts.shortened("x" * 5000, 1000), 100) == prompts.shortened("x" * 5000, 100)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["turn", "steer", "work", "skill"]), st.integers(1, 900)), max_size=25))
async def test_in_any_order_the_context_fits_starts_with_the_user_and_holds_the_task(events):
    chat, task = Chat(), "First task"
    for number, (kind, words) in enumerate(events):
        text = f"Text {number}. " + "word " * words
        if kind == "turn":
            chat.answer("word " * words)
            chat.say(task := text, follow_up=True)
        elif kind == "steer":
            chat.say(text)
        else:
            chat.call("load_skill" if kind == "skill" else "page", text, name=str(number))
        if chat.window.is_due(chat.context, tokens(chat.context)) or tokens(chat.context) > chat.window.tokens:
            await chat.compact()
        assert tokens(chat.context) <= chat.window.tokens
        assert chat.context.messages()[1].role == "user"
        assert task in chat.text


async def test_nine_long_answers_fit_a_small_window_and_their_pins_stay(engine):
    asked = []

    def script(request):
        if not request.tools:
            return "A summary."
        asked.append(request)
        return call("ask_user", question=f"Part {len(asked)}?") if len(asked) < 10 else "done"

    engine.model.script = script
    await engine.serve(tools=["ask"], model={"context_window": 8192})
    run = await engine.submit("Collect the parts.")
    for number in range(9):
        await waiting_for(run, "question")
        await run.resume("Never use red. " * (number == 0) + f"Part {number}. " + "word " * 800)
    assert (await finished(run)).answer == "done"
    assert "- Never use red. (step 1)" in asked[-1].text
    assert max(request.tokens for request in engine.model.requests) < 8192


async def test_a_run_keeps_its_skill_and_works_under_its_follow_up(engine):
    (skill := engine.folder / ".agents/skills/refunds").mkdir(parents=True)
    (skill / "SKILL.md").write_text(f"---\ndescription: Refunds\n---\n{RULES}")
    engine.model.replies(call("load_skill", name="refunds"), "It is refunded.")
    await engine.serve(tools=[page], context={"keep_steps": 1})
    await finished(run := await engine.submit("Refund A-1."))
    opening = [call("page", number=1)]
    engine.model.script = lambda request: opening.pop() if request.tools and opening else pages(5)(request)
    await run.resume("Read five pages.")
    assert (await finished(run)).answer == "done"
    _, first, answer, second, *_ = [message["content"] for message in engine.model.requests[-1].messages]
    assert (first, answer) == ("Refund A-1.", "It is refunded.")
    assert second.startswith(f"{prompts.NEXT_REQUEST}\n\nRead five pages.")
    assert RULES in second
