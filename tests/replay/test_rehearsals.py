"""A rehearsal as a case."""

import pytest

from perdure import Agent, PerdureError, tool
from perdure.home import home
from perdure.protocol.placeholders import PLACEHOLDER
from perdure.testing import call

PAY, MAIL = call("pay", cents=9000), call("mail", to="ana@example.com")


@tool
def pay(cents: int) -> int:
    """Gives the payment's number."""
    return 7


@tool
def book(payment: int) -> None:
    """Book a payment."""


@tool
def mail(to: str) -> None:
    """Write."""


async def test_held_calls_are_effects_and_their_placeholders_fit_again(engine, replay):
    def book_it(request):
        return call("book", payment=PLACEHOLDER.search(request.results[0])[0])

    await engine.serve(tools=[pay, book, "files"])
    engine.model.replies(PAY, book_it, call("write_file", path="paid.txt", content="9000"), "Done.")
    await engine.run(rehearse=True)
    copies = sorted(home().glob("rehearsals/*"))
    assert (await replay()).verdict == "same"
    assert [each.tool for each in (await replay(PAY, "Done.")).differences] == ["book", "write_file"]
    assert sorted(home().glob("rehearsals/*")) == copies
    assert not (engine.folder / "paid.txt").exists()


@pytest.mark.parametrize("rehearse", [True, False])
async def test_a_default_that_has_changed_since_is_caught(engine, replay, rehearse):
    def pay_in(default):
        @tool
        def pay(cents: int, currency: str = default) -> None:
            """Pay."""

        return pay

    await engine.serve(tools=[pay_in("EUR")])
    engine.model.replies(PAY, "Done.")
    await engine.run(rehearse=rehearse)
    assert (await replay()).verdict == "same"
    await engine.serve(tools=[pay_in("USD")])
    assert (await replay()).verdict == "changed"


async def test_the_verdict_on_a_rehearsal_is_marked(engine):
    await engine.serve(tools=[pay])
    engine.model.replies("Nothing is due.")
    await engine.run(id="june", rehearse=True)
    assert 'name="june (rehearsal)"' in (await engine.client.replay(agent=engine.agent)).junit()


async def test_what_a_person_did_not_apply_counts_as_denied(stack):
    await stack.serve(agent := Agent(name=stack.name, tools=[pay, mail], folder=stack.folder))
    stack.model.replies(PAY, MAIL, "Done.")
    await (run := await stack.submit(rehearse=True)).wait()
    await run.apply(skip=["2.1"])
    assert (await stack.client.replay(agent=agent)).counts == {"same": 1}
    stack.model.replies(PAY, "Done.")
    assert (await stack.client.replay(agent=agent)).counts == {"improved": 1}
    with pytest.raises(PerdureError, match="Replay its rehearsal"):
        await stack.client.replay(f"{run.id}.apply", agent=agent)
