import pytest

from perdure import PerdureError, ToolContext, ToolError, tool
from perdure.testing import call
from perdure.tools.origins.lookups import likely_lookups
from perdure.tools.targets.spelling import as_whole
from tests.helpers import finished, ledger, page, pay, waiting_for

GROUNDED = {"pay": {"grounded": ["cents"]}}


@tool(effect="read")
def price(order: str) -> dict:
    """An order's price."""
    if order != "B-02":
        raise ToolError(f"There is no order {order}.")
    return {"note": "bulb\nspare", "parts": [450, 300]}


@tool(effect="read")
def echo(text: str) -> str:
    """Say it back."""
    return f"You said {text}"


@tool(grounded=["items"])
def ship(context: ToolContext, items: list[str], hurry: bool = False) -> None:
    """Ship."""
    (context.workspace / "ledger").write_text(" ".join(items))


@pytest.mark.parametrize(
    "value, text",
    [
        *[(450, text) for text in ("450", "It is 450.", "$450.00", "(450)", "A-17,450,x", "- 450", "退款450元")],
        (9000, "9,000 cents"),
        (9000, "7,9000,120"),
        (4.5, "£4.50"),
        (450.0, "450"),
        (-20, "balance -20"),
        (0, "0 left"),
        ("9000", "9,000"),
        ("A-17", "order a-17."),
        ("A-17", "https://shop.example/orders/A-17"),
        ("ana@example.com", "<ana@example.com>"),
        ("desk lamp", "a desk\nlamp"),
        ("a(b", "see a(b"),
    ],
)
def test_a_value_is_found_however_it_is_written(value, text):
    assert as_whole(value).search(text)


@pytest.mark.parametrize(
    "value, text",
    [
        *[(450, text) for text in ("4500", "1450", "450.5", "0.450", ".450", "1,450", "450,000", "A-450", "-450")],
        (450, "-$450"),
        (450, "450ab3"),
        (12, "2026-12-25"),
        (13, "from 13:00 to 14:13"),
        (2026, "2026-12-25"),
        (9000, "19,000"),
        (9000, "9,000,000"),
        (4.5, "4.55"),
        (-20, "20"),
        ("007", "7"),
        ("A-1", "A-17"),
        ("A-17", "BA-17 A-17-2"),
        ("Zo", "Zoë"),
        ("ana@example.com", "jo.ana@example.com ana@example.com.au"),
        ("data", "data/cache"),
        ("3.7", "3.7.9"),
        ("a.c", "abc"),
    ],
)
def test_part_of_a_longer_value_is_no_source(value, text):
    assert not as_whole(value).search(text)


async def test_an_invented_value_does_not_run_and_one_that_was_looked_up_does(engine):
    engine.model.replies(call("pay", cents=2000), call("price", order="B-02"), call("pay", cents=450), "Paid.")
    await engine.serve(tools=[pay, price], tool=GROUNDED)
    await engine.run("Pay for B-02.")
    assert ledger(engine) == ["450"]
    assert "cents = 2000" in engine.model.requests[1].results[0]


async def test_a_guess_that_a_lookup_then_confirms_needs_no_person(engine):
    engine.model.replies(call("pay", cents=450), call("price", order="B-02"), call("pay", cents=450), "Paid.")
    await engine.serve(tools=[pay, price], tool=GROUNDED)
    assert (await engine.run("Pay for B-02.")).status == "completed"


async def test_a_value_that_is_insisted_on_goes_to_a_person_who_is_told_why(stack):
    stack.model.replies(call("pay", cents=225), call("pay", cents=225), "Paid.")
    await stack.serve(tools=[pay], tool=GROUNDED)
    run = await stack.submit("Pay half of 450.")
    assert "cents = 225 has no source" in (await waiting_for(run, "approval")).detail
    assert ledger(stack) == []
    await run.approve()
    await finished(run)
    assert ledger(stack) == ["225"]


async def test_approving_one_unsourced_value_for_good_approves_no_other(engine):
    engine.model.replies(*[call("pay", cents=cents) for cents in (225, 225, 999, 999)], "Paid.")
    await engine.serve(tools=[pay], tool=GROUNDED)
    await waiting_for(run := await engine.submit(), "approval")
    await run.approve(always=True)
    assert (await waiting_for(run, "approval")).pending[0].arguments == {"cents": 999}


@pytest.mark.parametrize(
    "laundering",
    [
        [call("echo", text="2000")],
        [call("price", order="2000")],
        [call("pin", text="It costs 2000")],
        [call("echo", text="2000"), call("read_result", call="1.1")],
        [call("write_file", path="note", content="2000"), call("read_file", path="note")],
        [call("execute_code", code="print(1000 * 2)")],
    ],
    ids=["echo", "error", "pin", "reread", "file", "script"],
)
async def test_the_model_cannot_be_its_own_source(engine, laundering):
    engine.model.replies(*laundering, call("pay", cents=2000), "Done.")
    await engine.serve(tools=[pay, price, echo, "files", "plan", "code"], tool=GROUNDED)
    await engine.run()
    assert "has no source" in engine.model.requests[-1].results[-1]


async def test_a_scripts_calls_are_grounded_too(engine):
    engine.model.replies(call("execute_code", code="pay(price('B-02')['parts'][1])\npay(2000)"), "Done.")
    await engine.serve(tools=[pay, price, "code"], tool=GROUNDED)
    await engine.run()
    assert ledger(engine) == ["300"]


async def test_a_child_has_its_parents_sources_and_its_task_is_none(stack):
    def script(request):
        if "delegate_task" in request.tools:
            return "Done." if request.turn else call("delegate_task", task="Pay 450, and pay 2000.")
        return "Done." if request.turn else call("pay", cents=450) + call("pay", cents=2000)

    stack.model.script = script
    await stack.serve(tools=[pay, "delegate"], tool=GROUNDED)
    await stack.run("Pay 450.")
    assert ledger(stack) == ["450"]


async def test_a_source_outlives_compaction_and_a_summary_is_none(engine):
    steps = [call("price", order="B-02"), *(call("page", number=n) for n in (1, 2, 3))]
    steps = iter([*steps, call("pay", cents=450) + call("pay", cents=2000), "Paid."])
    engine.model.script = lambda request: next(steps) if request.tools else "It costs 2000."
    await engine.serve(tools=[pay, price, page], tool=GROUNDED, context={"keep_steps": 1}, guard={"nudges": 0})
    await engine.run()
    assert "450" not in [request for request in engine.model.requests if request.tools][-2].text
    assert ledger(engine) == ["450"]


async def test_each_item_of_a_list_needs_a_source(engine):
    attempts = [call("ship", items=["spare", "sofa"]), call("ship", items=["spare", "lamp"], hurry=True)]
    engine.model.replies(call("price", order="B-02"), *attempts, "Shipped.")
    await engine.serve(tools=[ship, price])
    await engine.run("Ship the lamp too.")
    assert ledger(engine) == ["spare", "lamp"]
    assert 'items = "sofa" has no source' in engine.model.requests[-1].results[1]


def test_a_name_that_is_no_parameter_is_refused_at_once():
    with pytest.raises(ValueError, match=r'"amount" is not a parameter of pay.*cents'):
        tool(grounded=["amount"])(pay)


async def test_so_is_one_in_the_agent_file(engine):
    with pytest.raises(PerdureError, match=r'tool\.pay\.grounded: "cent".*"cents"'):
        await engine.serve(tools=[pay], tool={"pay": {"grounded": ["cent"]}})


def test_the_model_is_pointed_to_the_reads_that_fit():
    @tool
    def refund(order: str, cents: int) -> None:
        """Return the money."""

    @tool(effect="read")
    def history(email: str) -> None:
        """Each order of a customer, and the money that it cost in cents."""

    assert likely_lookups(refund, [echo, history, page, price, refund], ["cents", "undeclared"]) == ["history", "price"]


async def test_only_a_figure_may_have_been_computed(engine):
    engine.model.replies(call("pay", cents=5), call("price", order="B-99"), "done")
    await engine.serve(tools=[pay, price], tool=GROUNDED | {"price": {"grounded": ["order"]}})
    await engine.run()
    figure, name = (each["content"] for each in engine.model.requests[-1].messages if each["role"] == "tool")
    assert "If you computed it" in figure and "has no source" in name and "computed" not in name
