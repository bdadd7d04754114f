"""A rehearsal is never taken for the real thing."""

import json

import pytest

from perdure import PerdureError
from perdure.protocol.state import APPLICATION
from perdure.record.report import render
from perdure.testing import call, until
from tests.helpers import finished, handle
from tests.ledger.test_finding import hold, new_run
from tests.unattended.receiver import Receiver


async def test_the_commands_and_temporal_mark_a_rehearsal_and_say_how_to_apply_it(stack):
    stack.model.replies("done")
    ran = await stack.command("run", "Pay", "--rehearse", "--id", stack.name)
    assert (ran.stdout, ran.stderr.rstrip().endswith(f"perdure apply {stack.name}")) == ("done\n", True)
    for command in ("status", "show", "wait", "watch"):
        shown = await stack.command(command, stack.name)
        assert f"{stack.name}: rehearsal, completed" in shown.stdout + shown.stderr
        assert f"perdure apply {stack.name}" in shown.stdout + shown.stderr
    assert "rehearsal, completed" in (await stack.command("list")).stdout
    assert ",rehearsal," in (await stack.command("list", "--csv")).stdout
    assert await (await (await handle(stack, stack.name)).describe()).static_summary() == "Rehearsal · Pay"
    real = await stack.command("run", "Pay", "--id", stack.name)
    assert (real.returncode, "is a rehearsal" in real.stderr) == (2, True)


async def test_a_rehearsed_call_does_not_read_as_done(stack):
    hold(store := stack.client.backend.store, new_run(store, stack.name, rehearse=True), outcome="rehearsed")
    run = stack.client.run(stack.name)
    assert "○ rehearsed" in (await stack.command("show", run.id)).stdout
    assert ">rehearsed<" in (report := render(await run.story())) and ">rehearsal<" in report
    assert [event.outcome async for event in run.events(follow=False) if event.kind == "result"] == ["rehearsed"]


async def test_a_fork_does_not_say_that_a_rehearsals_later_calls_were_made(stack):
    stack.model.replies(call("read_file", path="a.txt"), call("write_file", path="a.txt", content="a"), "done")
    await stack.serve()
    await finished(run := await stack.submit(rehearse=True))
    told = (await stack.command("fork", run.id, "--at", "1")).stderr
    assert told.startswith("Rehearsal ")
    assert "These later calls were rehearsed" in told


@pytest.mark.parametrize("first", [True, False])
async def test_an_id_that_is_given_again_in_the_other_mode_is_an_error(engine, first):
    engine.model.replies("done")
    await engine.serve()
    await engine.submit(id="a", rehearse=first)
    await engine.submit(id="a", rehearse=first)
    with pytest.raises(PerdureError, match="is a rehearsal" if first else "is no rehearsal"):
        await engine.submit(id="a", rehearse=not first)


async def test_a_notice_of_a_rehearsal_says_so_first(stack):
    stack.model.replies("done")
    with Receiver() as hook:
        await stack.serve(notify=[{"url": hook.url, "on": ["completed"]}])
        await finished(run := await stack.submit(rehearse=True))
        [body] = await until(hook.taken)
    assert body["rehearsal"] and body["text"].startswith(f"Rehearsal · {run.id}: completed")
    assert f"perdure apply {run.id}" in body["text"]


async def test_a_rehearsed_batch_is_marked_and_an_application_changes_none_of_its_counts(stack):
    stack.model.replies("done")
    await stack.serve()
    (rows := stack.folder / "rows.csv").write_text("n\n1\n")
    batches, given = stack.client.batches, {"id": stack.name, "agent": stack.name}
    await batches.start(rows, "Pay {n}", rehearse=True, **given)
    batch, [result] = await batches.wait(stack.name, 60), await batches.results(stack.name)
    assert batch.rehearsal and result.rehearsal
    assert f"perdure apply {stack.name}" in (await stack.command("status", stack.name)).stdout
    await batches.write(stack.name, written := stack.folder / "results.csv")
    assert written.read_text().endswith(",Rehearsal\n")
    with pytest.raises(PerdureError, match="is a rehearsal"):
        await batches.start(rows, "Pay {n}", **given)
    store = stack.client.backend.store
    new_run(store, result.run + APPLICATION, status="waiting", relative=store.runs.find(result.run), applies=True)
    assert (await batches.get(stack.name), await batches.results(stack.name)) == (batch, [result])


async def test_a_schedule_is_marked_and_rehearses_until_it_is_told_not_to(stack):
    async def edited(*flags):
        return json.loads((await stack.command("schedule", "edit", stack.name, "--json", *flags)).stdout)["rehearsal"]

    await stack.client.schedules.add(stack.name, "Pay", agent=stack.name, every="1d", rehearse=True)
    try:
        assert "(rehearsal)" in (await stack.command("schedule", "list")).stdout
        assert ", rehearsal" in (await stack.command("schedule", "show", stack.name)).stdout
        assert (await edited("--every", "2d"), await edited("--no-rehearse")) == (True, False)
    finally:
        await stack.client.schedules.remove(stack.name)
