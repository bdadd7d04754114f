"""A tool's `limit`. `tests/chaos/limit.py` has the race under kills."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from perdure import Agent, PerdureError, ToolError, tool
from perdure.hosting import room
from perdure.protocol.quotas import read_quotas
from perdure.store import reservations
from perdure.store.reservations import Demand
from perdure.testing import call, until
from tests.helpers import finished, page, waiting_for
from tests.people.bank import FINANCE, Bank, person
from tests.unattended.receiver import Receiver

NOON = datetime(2031, 1, 31, 12, tzinfo=UTC)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def clock(monkeypatch):
    """Noon, so that no test meets a real midnight."""
    moments = [NOON]
    monkeypatch.setattr(reservations, "now", lambda: moments[-1])
    return moments


def as_the_task_says(request):
    """A task is an invoice and its cents."""
    invoice, cents = request.messages[1]["content"].split()
    return request.results[-1] if request.results else call("pay", invoice=invoice, cents=int(cents))


async def serve(host, bank, per="day", **amounts):
    host.model.script = as_the_task_says
    await host.serve(tools=[bank.pay], tool={"pay": {"limit": amounts | {"per": per}}} if amounts else {})


async def states(engine, *tasks):
    statuses = [await engine.run(task) for task in tasks]
    return [status.waiting_for or status.status for status in statuses]


async def test_a_call_past_the_limit_waits_and_a_smaller_one_still_fits(engine, bank, clock):
    await serve(engine, bank, cents=100)
    assert await states(engine, "a 60", "b 41", "c 40", "d 0", "e 1") == [
        "completed",
        "limit",
        "completed",
        "completed",
        "limit",
    ]
    status = await engine.run("f 7")
    assert status.cause == "call 1.1 would take pay past its limit of 100 cents a day" and status.needs_person
    assert timedelta(hours=11) < status.until - datetime.now(UTC) < timedelta(hours=13)
    assert ((await engine.run("g 101")).until, bank.paid) == (None, [60, 40, 0]), "No day is long enough for that."


@pytest.mark.parametrize(
    ("per", "later", "turns"), [("day", 0.49, False), ("day", 0.5, True), ("month", 0.5, True), ("month", -30, False)]
)
async def test_a_period_turns_at_midnight_in_utc(engine, bank, clock, per, later, turns):
    await serve(engine, bank, per, calls=1)
    await engine.run("a 1")
    clock.append(NOON + timedelta(later))
    assert await states(engine, "b 1") == ["completed" if turns else "limit"]


async def test_a_negative_or_missing_amount_is_refused_and_makes_no_room(engine, clock):
    paid = []

    @tool
    def refund(euros: Decimal | None = None) -> None:
        paid.append(euros)

    amounts = [-5, None, "NaN", "1e999", "0.1", 0.1, "0.1", 0.01]
    engine.model.replies(call("refund"), *(call("refund", euros=each) for each in amounts))
    await engine.serve(
        tools=[refund],
        tool={"refund": {"limit": {"euros": 0.3, "per": "day"}}},
        guard={"max_failed_steps": 9, "stall_steps": 9},
    )
    assert ((await engine.run()).waiting_for, paid) == ("limit", [Decimal("0.1")] * 3)
    assert (
        "euros has a limit, so it must be given as a number that is not negative" in engine.model.requests[1].results[0]
    )


async def test_a_default_amount_counts(engine, clock):
    @tool
    def tip(cents: int = 60) -> None: ...

    engine.model.replies(call("tip"), "done")
    await engine.serve(tools=[tip], tool={"tip": {"limit": {"cents": 100, "per": "day"}}})
    assert await states(engine, "a", "b") == ["completed", "limit"]


async def test_only_a_call_that_certainly_did_nothing_gives_its_share_back(engine, bank, clock):
    await serve(engine, bank, cents=100)
    bank.troubles = ["declined", "unknown"]
    await engine.run("a 100")
    await (doubted := await engine.submit("b 100")).resolve(skip=True)
    assert ((await doubted.status()).status, await states(engine, "c 1")) == ("completed", ["limit"])


async def test_a_later_try_that_fails_does_not_give_back_what_the_first_may_have_used(engine, clock):
    errors = [TimeoutError, ToolError]

    @tool(effect="idempotent")
    def top_up(cents: int) -> None:
        raise errors.pop(0)

    engine.model.replies(call("top_up", cents=100), "done")
    await engine.serve(tools=[top_up], tool={"top_up": {"limit": {"cents": 100, "per": "day"}}}, timing={"retry": 0.01})
    assert await states(engine, "a", "b") == ["completed", "limit"]


async def test_denying_the_second_try_of_a_call_does_not_say_that_it_never_ran(engine, bank, clock):
    await serve(engine, bank, cents=100)
    bank.troubles = ["unknown"]
    run = await engine.submit("a 60")
    await serve(engine, bank, cents=50)
    await run.resolve(retry=True)
    await run.deny()
    assert (await run.status()).caveats == ", 1 unknown"


async def test_a_call_that_another_worker_keeps_refusing_is_woken_once(engine, bank, clock, monkeypatch):
    async def send_signal(_temporal, run_id, _signal):
        sent.append(run_id)
        if len(sent) == 1:
            raise ConnectionError

    await serve(engine, bank, cents=10)
    run, sent = await engine.submit("a 60"), []
    monkeypatch.setattr(room, "send_signal", send_signal)
    higher = Demand("pay", read_quotas({"cents": 60, "per": "day"}), {"cents": 60}, {}, engine.name, [engine.name], "")
    looking = room.Room(engine.client.backend.store, engine.name, lambda *_: higher)
    for _ in range(4):
        with suppress(ConnectionError):
            await looking.look(None)
    assert sent == [run.id] * 2, "The first signal was lost."


async def test_a_retry_a_duplicate_and_a_rehearsal_use_no_more(engine, bank, clock):
    await serve(engine, bank, cents=100)
    bank.troubles = ["unknown"]
    await (await engine.submit("a 60")).resolve(retry=True)
    await engine.run("z 1000", rehearse=True)
    assert (await states(engine, "a 60", "b 40", "c 1"), bank.paid) == (["completed", "completed", "limit"], [60, 40])


async def test_a_limit_that_is_set_at_noon_knows_of_the_morning(engine, bank):
    await serve(engine, bank)
    await states(engine, "a 50", "b -30")
    await serve(engine, bank, "run", cents=100)
    await engine.run("c 10")
    start = datetime.now(UTC).replace(day=1) - timedelta(1)  # Last month's end, so that no midnight comes between.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reservations, "now", lambda: start)
        await serve(engine, bank, "month", cents=100)
        assert await states(engine, "d 11", "e 10") == ["limit", "completed"]


async def test_children_specialists_scripts_and_forks_share_a_runs_limit(engine, bank):
    billing = Agent(name="billing", tools=[bank.pay], folder=engine.folder)
    engine.model.in_order(
        call("execute_code", code="pay('a', 1)"),
        *(call("delegate_task", task="Pay"), call("pay", invoice="b", cents=2), "paid"),
        *(call("delegate_task", task="Pay", agent="billing"), call("pay", invoice="c", cents=3), "paid"),
        *("done", call("pay", invoice="d", cents=1)),
    )
    limit = {"pay": {"limit": {"cents": 6, "per": "run"}}}
    await engine.serve(tools=[bank.pay, "code", "delegate"], delegate={"agents": [billing]}, tool=limit)
    fork = (await (await engine.submit()).fork(0)).run
    assert ((await fork.status()).waiting_for, bank.paid) == ("limit", [1, 2, 3])
    engine.model.replies(call("pay", invoice="e", cents=6), "done")
    assert ((await engine.run()).status, bank.paid[3:]) == ("completed", [6]), "Another run has its own."


async def test_a_call_by_hand_is_counted_and_told_at_once(engine, bank, clock):
    await serve(engine, bank, cents=10)
    run = await engine.submit("a 11")
    results = [await run.call("pay", {"invoice": name, "cents": 6}) for name in "bc"]
    assert [each.ok for each in results] == [True, False] and "past its limit" in results[1].text
    await run.deny(reason="Too much")
    assert ((await run.status()).caveats, bank.paid) == (", 1 denied", [6])


async def test_deleting_a_run_makes_no_room(stack, bank, clock):
    await serve(stack, bank, cents=100)
    await finished(run := await stack.submit("a 100"))
    await run.delete()
    assert (await stack.run("b 1")).waiting_for == "limit"


async def test_someone_is_told_and_the_call_is_made_when_the_day_turns(stack, bank, clock):
    stack.model.script = as_the_task_says
    with Receiver() as hook:
        await stack.serve(
            tools=[bank.pay], tool={"pay": {"limit": {"calls": 1, "per": "day"}}}, notify=[{"url": hook.url}]
        )
        await stack.run("a 1")
        await waiting_for(run := await stack.submit("b 2"), "limit")
        await until(lambda: "past its limit of 1 calls a day" in str(hook.taken("waiting")))
        assert [each.id for each in await stack.client.resumable()] == [run.id]
        clock.append(NOON + timedelta(hours=12, seconds=-0.2))
        await run.resume()  # It now waits for a fifth of a second, again and again.
        clock.append(NOON + timedelta(hours=12))
        await until(lambda: bank.paid == [1, 2])


async def test_a_worker_with_a_higher_limit_makes_the_calls_that_now_fit(stack):
    stack.model.script = lambda request: "done" if request.results else call("pay", cents=4)
    tools = "from tests.helpers import pay"
    agent = 'tools = ["tools.py"]\ntool.pay.limit = {{ cents = {}, per = "run" }}'
    stack.write_agent(agent.format(3), tools)
    worker = await stack.start_worker()
    await waiting_for(run := await stack.submit(), "limit")
    worker.kill()
    stack.write_agent(agent.format(4))
    await stack.start_worker()
    await until(lambda: (stack.folder / "ledger").exists())
    assert (await finished(run)).not_done == []


async def test_an_application_waits_for_the_limit_and_then_looks_at_its_reads_again(stack, bank, clock):
    reads = []

    @tool(effect="read")
    def price() -> dict[str, int]:
        reads.append(1)
        return {"cents": 60}

    stack.model.replies(call("price"), call("pay", invoice="a", cents=60), call("pay", invoice="b", cents=60), "done")
    await stack.serve(tools=[bank.pay, price], tool={"pay": FINANCE | {"limit": {"cents": 100, "per": "day"}}})
    await finished(run := await stack.submit(rehearse=True))
    done = await (await person(stack, "bob", "finance")).apply(run.id, reason="Both are due")
    assert (done.exit_code, bank.paid, len(reads)) == (3, [60], 2)
    clock.append(NOON + timedelta(1))
    await until(lambda: bank.paid == [60, 60])
    assert (
        len(reads) == 3
        and [(each.approver, each.reason) for each in await run.effects() if not each.rehearsal]
        == [("bob", "Both are due")] * 2
    )


def test_of_many_reservations_at_once_exactly_those_that_fit_succeed(store, clock):
    demand = Demand("pay", read_quotas({"cents": 70, "per": "day"}), {"cents": 7}, {}, "shop", ["shop"], "family")

    def reserve(key):
        return store.database.write(lambda db: store.claims.reservations.take(db, str(key), demand))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(reserve, range(60))).count(None) == 10


async def test_another_agents_tool_of_the_same_name_has_its_own_limit(engine, bank, clock):
    for engine.name in ("one", "two"):
        await serve(engine, bank, calls=1)
        assert await states(engine, f"{engine.name} 1") == ["completed"]


@pytest.mark.parametrize(
    ("name", "limit", "told"),
    [
        ("pay", {"cents": 5}, "`per` as"),
        ("pay", {"per": "day"}, "needs an amount"),
        ("pay", {"cents": 5, "per": "week"}, "`per` as"),
        ("pay", 5, "Write it like"),
        ("pay", {"cents": -1, "per": "day"}, "not negative"),
        ("pay", {"cents": True, "per": "day"}, "must be a number"),
        ("pay", {"cents": "1.000", "per": "day"}, "must be a number"),
        ("pay", {"cent": 5, "per": "day"}, 'Did you mean "cents"'),
        ("page", {"calls": 5, "per": "day"}, "give it a `rate`"),
    ],
)
async def test_a_limit_that_cannot_work_is_refused_at_the_start(engine, bank, name, limit, told):
    with pytest.raises((ValueError, PerdureError), match=told):
        await engine.serve(tools=[bank.pay, page], tool={name: {"limit": limit}})
