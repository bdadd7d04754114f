"""Effects in the commands, in an export and in the events."""

import csv
import io
import json

import pytest

from perdure.record.report import render
from perdure.testing import call
from tests.helpers import finished, pay, waiting_for
from tests.ledger.test_finding import hold, new_run
from tests.ledger.test_rows import ASKING, send


@pytest.fixture
async def edited(engine):
    engine.model.replies(call("pay", cents=9000), "done")
    await engine.serve(**ASKING)
    await (run := await engine.submit()).approve(arguments={"cents": "4500"})
    return run


async def test_an_export_has_the_arguments_that_ran_and_a_time_on_every_line(edited):
    lines = list((await edited.story()).export())
    [made] = [each for line in lines for each in line.get("calls", ())]
    assert (made["arguments"], made["asked"]) == ({"cents": 4500}, {"cents": 9000})
    assert all(line["at"] > 1e9 for line in lines)
    assert {"kind": "effect", "arguments": {"cents": 4500}, "outcome": "happened"}.items() <= lines[-1].items()


async def test_the_steps_and_the_report_have_the_arguments_that_ran(edited):
    story = await edited.story()
    [made] = story.steps[1].as_json()["calls"]
    assert (made["arguments"], made["outcome"], made["at"] > 1e9) == ({"cents": 4500}, "done", True)
    assert ": 9000" not in render(story)


async def test_the_event_of_a_result_says_what_ran_wherever_the_reader_began(edited):
    events = [event async for event in edited.events(follow=False)]
    index = [event.kind for event in events].index("result")
    assert events[index].arguments == {"cents": 4500}
    assert all(event.at for event in events)
    assert [event async for event in edited.events(events[index - 1].cursor, follow=False)] == events[index:]


async def test_a_duplicate_is_told_the_arguments_that_the_first_call_ran_with(engine):
    engine.model.replies(call("send", how="well", text="9000"), call("send", how="well"), "done")
    await engine.serve(tools=[send], guard={"approve": ["send"]})
    await (run := await engine.submit()).approve(arguments={"how": "well", "text": "4500"}, always=True)
    assert '"text": "4500"' in (await run.story()).steps[2].calls[0].text


async def test_the_table_has_pages_and_an_export_is_whole_or_says_that_it_is_not(stack):
    run = new_run(store := stack.client.backend.store, "a")
    for number in range(1, 56):
        hold(store, run, number, text="\x1b[2J\nnext")
    table = await stack.command("effects")
    assert (table.stdout.count("denied"), "\x1b" in table.stdout) == (50, False)
    rest = await stack.command("effects", "--before", table.stderr.split("--before ")[1].partition(",")[0])
    assert (rest.stdout.count("denied"), rest.stderr) == (5, "")
    assert len(json.loads((await stack.command("effects", "a", "--json")).stdout)) == 55
    assert len(list(csv.DictReader(io.StringIO((await stack.command("effects", "--csv")).stdout)))) == 55
    assert "There are more" in (await stack.command("effects", "--csv", "--limit", "5")).stderr


async def test_a_batchs_name_gives_the_effects_of_its_rows(stack):
    stack.model.replies(call("pay", cents=1), "done")
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    (rows := stack.folder / "rows.csv").write_text("n\n1\n2\n")
    await stack.client.batches.start(rows, "Pay {n}", id=stack.name, agent=stack.name, wait_timeout=0, who="ada")
    await waiting_for(other := await stack.submit(), "approval")
    await other.approve()
    await finished(other)
    await stack.client.batches.wait(stack.name, 60)
    found = json.loads((await stack.command("effects", stack.name, "--json")).stdout)
    assert [(each["outcome"], each["submitter"]) for each in found] == [("denied", "ada")] * 2
