"""An answer counts for the wait that it saw, and for no other. So of two answers to one wait, one wins."""

import uuid
from collections import deque
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure import NotDelivered, OutcomeUnknown, tool
from perdure.protocol.activities import AskResult, CallOutcome, Cursor
from perdure.protocol.commands import COMMANDS, TakeOver
from perdure.protocol.signals import parse_signal
from perdure.protocol.state import Call, Hold, Rules, RunInput, RunState
from perdure.protocol.status import RunStatus
from perdure.store import Store
from perdure.testing import call, until
from perdure.workflows.rules import signals, steps
from perdure.workflows.rules.status import status_of
from tests.helpers import finished, ledger, page, pages, pay, waiting_for


def on_a_call(verdict):
    """The same call waits again if it is still there, and else a new one does."""

    def begin(state):
        if not state.calls:
            steps.open_step(state, AskResult(calls=[Call(id=f"{state.step + 1}.1", tool="pay", effect="once")]))
        steps.take_outcome(state, state.calls[0], CallOutcome(verdict=verdict, asks=["why"], text="Which?"))

    return begin


def spend(state):
    state.spent.steps = int(state.budget["steps"])


def take_over(state):
    signals.apply_signal(state, signals.ReceivedSignal(TakeOver()))


def held(reason):
    return lambda state: setattr(state, "hold", Hold(reason=reason, cause="Because"))


def ended(status):
    return lambda state: steps.end(state, status, "Because", "An answer")


RESUMES = [{"kind": "resume", "text": "Go on", "steps": 1}, {"kind": "resume", "text": "No, this", "steps": 5}]
APPROVALS = [{"kind": "approve"}, {"kind": "approve", "arguments": {"cents": 1}}, {"kind": "deny"}]
VERDICTS = [{"kind": "resolve", **each} for each in ({"retry": True}, {"skip": True}, {"happened": "Paid"})]
WAITS = {
    "approval": (on_a_call("approval"), APPROVALS),
    "question": (on_a_call("question"), RESUMES),
    "unknown_effect": (on_a_call("unknown"), VERDICTS),
    "budget": (spend, RESUMES),
    "takeover": (take_over, RESUMES),
    **{reason: (held(reason), RESUMES) for reason in ("stall", "provider", "cap")},
    **{
        status: (ended(status), RESUMES) for status in ("completed", "stopped", "budget_exhausted", "blocked", "failed")
    },
}


class World:
    """One run with its real store, checks and rules. The test decides who moves next."""

    def __init__(self, store, begin_wait):
        self.store, self.begin_wait, self.inbox, self.applied, self.queued = store, begin_wait, deque(), [], []
        uid, rules = uuid.uuid4().hex, Rules(agent="a", on_exhausted="wait")
        store.runs.create(RunStatus(id=uid, agent="a"), "a", RunInput(task="Pay", uid=uid))
        self.state = RunState(id=uid, uid=uid, task="Pay", rules=rules, budget={"steps": 9}, head="")
        begin_wait(self.state)
        self.save()

    def save(self):
        state = self.state
        state.order += 1
        self.store.runs.save(Cursor(uid=state.uid, order=state.order, head=""), state, status_of(state))
        state.verdicts = []

    def client(self, signal):
        row = self.store.runs.get(self.state.uid)
        yield
        status = self.store.runs.get(row.uid).status
        with suppress(NotDelivered):
            signal.fit(status)
            yield
            if not self.store.commands.enter(row.uid, signal, row.order, status.wait_id):
                self.queued.append(signal.id)
                yield
                self.inbox.append(signal)

    def bare_signal(self, signal):
        yield
        self.inbox.append(signal)

    def worker(self):
        """After an answer, the run at once comes to a wait of the same kind."""
        while True:
            if self.inbox:
                with suppress(signals.SignalRejected):
                    signals.apply_signal(self.state, signals.ReceivedSignal(signal := self.inbox.popleft()))
                    self.applied.append(signal.id)
                    self.begin_wait(self.state)
                yield
                self.save()
            yield


@pytest.fixture(scope="module")
def one_store(new_sqlite_store):
    with closing(Store(new_sqlite_store())) as opened:
        yield opened


@pytest.mark.parametrize("wait", WAITS)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(data=st.data(), are_bare=st.tuples(st.booleans(), st.booleans()), turns=st.lists(st.integers(0, 2), max_size=16))
def test_any_two_answers_to_one_wait_give_one_winner(one_store, wait, data, are_bare, turns):
    begin_wait, answers = WAITS[wait]
    world = World(one_store, begin_wait)
    shown = status_of(world.state)
    assert (shown.waiting_for or shown.status) == wait
    actors = [world.worker()]
    for name, is_bare in zip("ab", are_bare, strict=True):
        fields = data.draw(st.sampled_from(answers))
        signal = parse_signal(COMMANDS[fields["kind"]], [fields | {"id": name, "seen": shown.wait_id}])
        actors.append((world.bare_signal if is_bare else world.client)(signal))
    for turn in [*turns, *[1, 2] * 4, *[0] * 6]:
        next(actors[turn], None)
    assert len(world.applied) == 1
    assert any(are_bare) or world.queued == world.applied, "The loser is told at once, with or without a worker."


async def test_a_second_retry_does_not_count_for_an_outcome_that_is_unknown_again(stack):
    @tool
    def send() -> str:
        tries.append(1)
        raise OutcomeUnknown

    tries = []
    stack.model.replies(call("send"), "done")
    await stack.serve(tools=[send])
    shown = await waiting_for(run := await stack.submit(), "unknown_effect")
    await run.resolve(retry=True, who="ada")
    await until(lambda: len(tries) == 2)
    await waiting_for(run, "unknown_effect")
    printed = shown.detail.partition("perdure ")[2].partition(" (or")[0].replace('--happened "result"', "--retry")
    late = await stack.command(*printed.split())
    assert (late.returncode, "ada settled 1.1 first" in late.stderr) == (2, True)
    assert len(tries) == 2


async def test_with_no_worker_the_second_top_up_is_told_who_was_first(stack):
    stack.model.script = pages(9)
    tools = "from perdure import tool\n@tool(effect='read')\ndef page(number: int, size: int): return f'page {number}'"
    worker = await stack.start_worker(stack.write_agent('tools = ["tools.py"]\nbudget.on_exhausted = "wait"', tools))
    await waiting_for(run := await stack.submit(steps=1), "budget")
    worker.kill()
    await run.resume(steps=1, who="ada")
    with pytest.raises(NotDelivered, match="ada resumed the run first"):
        await stack.client.run(run.id).resume(steps=5)
    await stack.start_worker()
    assert (await waiting_for(run, "budget")).budget["steps"] == 2


async def test_a_resume_that_answers_no_wait_is_not_blamed_on_an_earlier_one(stack):
    stack.model.replies("Done.")
    await stack.serve()
    await finished(run := await stack.submit())
    await run.resume("And now?", who="ada")
    await finished(run)
    with pytest.raises(NotDelivered, match=r"has completed\. To give it more"):
        await run.resume(steps=20)


async def test_a_hand_back_does_not_lift_a_later_takeover(stack):
    stack.model.script = pages(0)
    run = await stack.submit()
    await run.takeover(who="ada")
    hers = await run.status()
    await run.takeover("The address is wrong", who="bo")
    with pytest.raises(NotDelivered, match="is over"):
        await run.resume(seen=hers.wait_id)
    his = await run.status()
    assert his.detail.startswith("bo has taken over: The address is wrong.")
    await run.resume(seen=his.wait_id)
    await stack.serve(tools=[page])
    assert (await finished(run)).answer == "done"


async def test_a_call_can_be_answered_while_the_one_before_it_runs(stack):
    @tool(approval=True)
    async def book() -> str:
        await until(lambda: may_end)
        return "booked"

    may_end = []
    stack.model.replies(call("book") + call("pay", cents=5), "done")
    await stack.serve(tools=[book, pay], guard={"approve": ["pay"]})
    first, second = (await waiting_for(run := await stack.submit(), "approval")).pending
    await run.approve(seen=first)

    async def is_running():
        return (await run.status()).status == "running"

    await until(is_running)
    with pytest.raises(NotDelivered, match="no call"):
        await run.approve()
    await run.approve(seen=second)
    may_end.append(True)
    await finished(run)
    assert ledger(stack) == ["5"]


@pytest.mark.parametrize("command", ["resume", "send"])
async def test_a_command_to_a_run_that_cannot_start_is_refused(stack, command):
    await stack.serve(tools=["memory"], memory={"scope": "customer"})
    await finished(run := await stack.submit())
    with suppress(NotDelivered):
        await getattr(run, command)("Try again")
    await finished(run)
    [sent] = await run.commands()
    assert (sent.verdict, "needs --label customer" in sent.reason) == ("refused", True)
