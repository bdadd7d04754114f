import asyncio
import json
import os
import signal
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest

from perdure import Agent, NotFound, PerdureError
from perdure.engine.fire import MISSED, PAUSED, Due, decide
from perdure.hosting.server import EmbeddedServer
from perdure.protocol.firings import Handover
from perdure.protocol.state import RunInput
from perdure.store.schedules import Definition, FiringRow
from perdure.store.schedules import schedules as stored
from perdure.testing import Stack, call, until
from tests.helpers import finished, is_forgotten, pay, waiting_for

NEVER = "0 0 29 2 *"
NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)


async def firings_once(schedules, condition):
    """Those of the schedule `night`, oldest first, once they meet the condition."""

    async def met():
        found = (await schedules.get("night", limit=None)).firings[::-1]
        return found if found and condition(found) else None

    return await until(met)


async def in_temporal(stack, name="night"):
    client, row = (await stack.client.backend.connection()).client, stack.client.backend.store.schedules.find(name)
    return client.get_schedule_handle(f"{name}-{row.uid[:8]}")


def has_no_gap(firings):
    return {later.at - earlier.at for earlier, later in pairwise(firings)} == {timedelta(seconds=1)}


async def test_each_firing_starts_a_run_with_the_schedules_task_files_and_labels(stack, schedules):
    (notes := stack.folder / "notes.txt").write_text("Lamps are in aisle 4.")
    await stack.serve()
    stack.model.script = lambda request: (
        request.results[0] if request.results else call("read_result", call="notes.txt")
    )
    await schedules.add("night", "Count.", agent=stack.name, every="1s", attach=[notes], labels={"team": "a"}, steps=7)
    notes.unlink()
    firings = await firings_once(schedules, lambda found: [each.status for each in found].count("completed") >= 2)
    assert has_no_gap(firings)
    assert firings[0].run == f"night-{firings[0].at:%Y-%m-%dT%H:%M:%S}Z"
    await schedules.remove("night")
    status = await stack.client.run(firings[0].run).status()
    assert (status.labels, status.budget) == ({"schedule": "night", "team": "a"}, {"steps": 7})
    assert "aisle 4" in status.answer


async def test_a_firing_that_meets_an_open_run_is_a_reported_skip(stack, schedules, hook):
    await stack.serve(tools=[pay], guard={"approve": ["pay"]}, notify=[{"url": hook.url, "on": ["skipped"]}])
    stack.model.replies(call("pay", cents=5), "Paid.")
    await schedules.add("night", "Pay.", agent=stack.name, every="1s", wait_timeout="1h")
    first, *rest = await firings_once(schedules, lambda found: sum("still open" in str(f.skipped) for f in found) >= 3)
    assert f"the previous run, {first.run}, was still open" in [each.skipped for each in rest]
    await waiting_for(run := stack.client.run(first.run), "approval")
    await run.approve()
    firings = await firings_once(schedules, lambda found: sum(bool(each.run) for each in found) > 1)
    second = [each for each in firings if each.run][1]
    skips = [each for each in firings if each.skipped and each.at < second.at]

    def told():
        return [body for body in hook.taken() if datetime.fromisoformat(body["last"]) < second.at]

    await until(lambda: sum(body["count"] for body in told()) == len(skips))
    assert len(told()) == 2
    assert min(told(), key=lambda body: body["first"])["link"] == await run.link()


async def test_after_an_outage_of_the_workers_one_firing_catches_up_with_one_notice(stack, schedules, hook):
    added = await schedules.add("night", "Count.", agent=stack.name, every="1s")
    assert not added.has_worker
    temporal = await in_temporal(stack)

    async def temporal_has_dropped_some():
        return (await temporal.describe()).info.num_actions_skipped_overlap >= 2

    await until(temporal_has_dropped_some)
    stack.model.script = lambda request: "Done."
    await stack.serve(notify=[{"url": hook.url, "on": ["skipped"]}])
    firings = await firings_once(schedules, lambda found: found[-1].run)
    missed = next(number for number, each in enumerate(firings) if each.run)
    assert missed >= 3
    assert {each.skipped for each in firings[:missed]} == {MISSED}
    assert has_no_gap(firings)
    await until(lambda: missed in [body["count"] for body in hook.taken()])
    assert (await schedules.get("night")).has_worker


async def test_after_an_outage_of_temporal_one_firing_catches_up(model, tmp_path):
    model.script, server = lambda request: "Done.", EmbeddedServer()
    try:
        async with Stack(tmp_path, model) as stack:
            schedules = stack.client.schedules
            await schedules.add("night", "Count.", agent=stack.name, every="1s")
            os.kill(server.known().pid, signal.SIGKILL)
            back_at = datetime.now(UTC) + timedelta(seconds=4)
            await until(lambda: datetime.now(UTC) > back_at)
            await stack.serve()
            firings = await firings_once(schedules, lambda found: found[-1].run)
    finally:
        server.stop()
    assert [each.skipped for each in firings[:3]] == [MISSED] * 3
    assert has_no_gap(firings)


@pytest.mark.parametrize("flag, guard, seconds", [(None, None, "half"), ("2h", "3h", 7200), (None, "3h", 10800)])
async def test_a_scheduled_run_waits_half_the_time_to_the_next_firing_by_default(
    stack, schedules, flag, guard, seconds
):
    await stack.serve(guard={"wait_timeout": guard})
    stack.model.replies("Done.")
    added = await schedules.add("night", "Count.", agent=stack.name, cron="0 0 29 2 *", wait_timeout=flag)
    firing = await schedules.trigger("night")
    await finished(stack.client.run(firing.run))
    runs = stack.client.backend.store.runs
    wanted = (added.next[0] - firing.at).total_seconds() / 2 if seconds == "half" else seconds
    assert runs.state_of(runs.find(firing.run).uid).rules.wait_timeout == wanted


async def test_a_trigger_that_is_repeated_under_one_id_fires_once(stack, schedules):
    await stack.serve()
    stack.model.script = lambda request: "Done."
    await schedules.add("night", "Count.", agent=stack.name, cron="0 0 29 2 *")
    first, beside = await asyncio.gather(*(schedules.trigger("night", id="click") for _ in range(2)))
    await finished(stack.client.run(first.run))
    later = await schedules.trigger("night", id="click")
    assert first.run == beside.run == later.run
    assert len((await schedules.get("night")).firings) == 1
    assert (await schedules.trigger("night", id="another")).run != first.run


async def test_the_commands_from_add_to_remove(stack):
    stack.write_agent('tools = ["ask"]')
    add = ["schedule", "add", "night", "Count [the] lamps.", "--cron", "30 4 * 3 *", "--tz", "America/New_York"]
    added = await stack.command(*add)
    assert added.stdout.count("04:30:00 E") == 5
    assert "No worker serves" in added.stderr
    assert (await stack.command(*add)).returncode == 0
    assert "perdure schedule edit night" in (await stack.command(*add, "--steps", "3")).stderr
    assert "Task: Count them all." in (await stack.command("schedule", "edit", "night", "Count them all.")).stdout
    assert json.loads((await stack.command("schedule", "pause", "night", "--json")).stdout)["paused"]
    assert "paused (no worker)" in (await stack.command("schedule", "list")).stdout
    await stack.serve(tools=["ask"])
    stack.model.replies(call("ask_user", question="Which?"))
    run_id = (await stack.command("schedule", "trigger", "night")).stdout.strip()
    await waiting_for(stack.client.run(run_id), "question")
    assert (await stack.command("schedule", "trigger", "night")).returncode == 2
    assert len(json.loads((await stack.command("schedule", "resume", "night", "--json")).stdout)["next"]) == 5
    skip, started = (await stack.command("schedule", "show", "night")).stdout.splitlines()[-2:]
    assert skip.endswith(f"skipped  the previous run, {run_id}, was still open")
    assert started.endswith(f"waiting  {run_id}")
    await stack.command("schedule", "remove", "night")
    with pytest.raises(NotFound):
        await stack.client.schedules.get("night")


async def test_a_daily_cap_with_no_price_is_refused_before_the_night(stack, schedules):
    stack.write_agent('model.name = "scripted"\nbudget.usd_per_day = 1')
    stack.model.replies("OK")
    assert "needs a price" in (await stack.command("schedule", "add", "night", "Count.", "--every", "1d")).stderr
    assert "✗ Model: A dollar limit needs a price" in (await stack.command("doctor")).stdout


async def test_a_firing_says_why_its_run_failed(stack, schedules):
    await stack.serve()
    await schedules.add("night", "Count.", agent=stack.name, every="1d", usd=2)
    await stack.client.run((await schedules.trigger("night")).run).wait(60)
    assert "needs a price" in (await stack.command("schedule", "show", "night")).stdout


async def test_a_schedule_that_temporal_has_lost_says_so_and_can_be_added_again(stack, schedules):
    await schedules.add("night", "Count.", agent=stack.name, every="1d")
    await (await in_temporal(stack)).delete()
    assert "does not fire" in (await schedules.get("night")).warnings[0]
    with pytest.raises(PerdureError, match="does not fire"):
        await schedules.trigger("night")
    assert (await schedules.add("night", "Count.", agent=stack.name, every="1d")).next


async def test_temporal_fires_on_the_days_that_unix_cron_would(stack, schedules):
    year = [NOON + timedelta(days) for days in range(365)]
    wanted = {
        "0 12 13 * FRI": lambda at: at.day == 13 or at.isoweekday() == 5,
        "0 12 */2 * 5": lambda at: at.day % 2 and at.isoweekday() == 5,
        "0 12 * jan,Oct-dec 7": lambda at: at.month in (1, 10, 11, 12) and at.isoweekday() == 7,
        "0 12 * * fri-sun": lambda at: at.isoweekday() >= 5,
        "00 12 10-20/5 */3 *": lambda at: at.day in (10, 15, 20) and at.month in (1, 4, 7, 10),
        "0 12 30 2 mon": lambda at: at.month == 2 and at.isoweekday() == 1,
    }
    client = (await stack.client.backend.connection()).client
    for number, (cron, matches) in enumerate(wanted.items()):
        await schedules.add(f"c{number}", "Count.", agent=stack.name, cron=cron)
        schedule_id = (await in_temporal(stack, f"c{number}")).id
        request = ListScheduleMatchingTimesRequest(namespace=client.namespace, schedule_id=schedule_id)
        request.start_time.FromDatetime(NOON - timedelta(hours=1))
        request.end_time.FromDatetime(year[-1])
        found = (await client.workflow_service.list_schedule_matching_times(request)).start_time
        assert [at.ToDatetime(UTC) for at in found] == list(filter(matches, year)), cron


async def test_a_wrong_schedule_is_refused_with_the_reason_and_leaves_nothing(stack, schedules):
    crons = {
        "0 9 30 2 *": "never matches",
        "0 9 31 4,6 *": "never matches",
        "0 24 * * *": 'hour "24" is not from 0 to 23',
        "0 0 9 * * *": "five fields",
        "": "five fields",
        "0 9 L * *": 'day of the month "l"',
        "0 9 ? * 1": "not a number",
        "0 9 * * 5#3": "not a number",
        "0 22-2 * * *": "Write 22-23,0-2",
        "5/15 * * * *": "Write 5-59/15",
        "*/0 * * * *": "needs a step",
        "*/90 * * * *": "use --every",
        "@reboot": "@daily",
        "٣ * * * *": "not a number",
    }
    wrong = [({"cron": cron}, says) for cron, says in crons.items()] + [
        ({}, "Say when"),
        ({"cron": "@daily", "every": "1h"}, "Say when"),
        ({"cron": "@daily", "tz": "Berlin"}, "no time zone"),
        ({"cron": "@daily", "tz": "../Europe"}, "no time zone"),
        ({"every": "1h", "tz": "UTC"}, "goes with --cron"),
        ({"every": "soon"}, "not a duration"),
        ({"every": 0}, "greater than 0"),
        ({"every": "500ms"}, "whole seconds"),
        ({"every": "1h", "name": "a b"}, "name starts with"),
        ({"every": "1h", "task": " "}, "task is empty"),
        ({"every": "1h", "labels": {"schedule": "other"}}, "label `schedule`"),
        ({"every": "1h", "attach": ["missing.pdf"]}, "Cannot attach"),
    ]
    for given, says in wrong:
        with pytest.raises(PerdureError, match=says):
            await schedules.add(**{"name": "night", "task": "Count.", "agent": stack.name} | given)
    assert await schedules.list() == []


def test_skips_in_a_row_are_told_at_once_then_hourly_and_all_are_counted():
    progress, counts = Handover(run="open"), []
    for minute in range(151):
        at = NOON + timedelta(minutes=minute)
        [row], progress = decide("night", progress, Due("firing", at, [at], open_run="open" if minute < 150 else None))
        counts += [row.notice.count] if row.notice else []
    assert counts == [1, 60, 60, 29]


def test_a_firing_that_waited_for_a_worker_starts_nothing_once_paused():
    [row], _ = decide("night", Handover(), Due("firing", NOON, [NOON], is_paused=True))
    assert (row.run, row.skipped, row.notice.count) == (None, PAUSED, 1)


def test_the_store_takes_one_of_two_racing_firings_and_keeps_the_latest(store):
    schedule = store.schedules.add("night", "uid", Definition(agent="a", input=RunInput(task="Count."), every=1))
    rows = [FiringRow(NOON + timedelta(seconds=n), "first", skipped=MISSED) for n in range(1200)]
    assert store.schedules.record(schedule, rows[:600], Handover(through=NOON))
    assert not store.schedules.record(schedule, [FiringRow(NOON - timedelta(1), "second")], Handover(run="r"))
    assert store.schedules.record(store.schedules.find("night"), rows[600:], Handover(run="r"))
    assert store.schedules.firings("uid", None) == rows[:199:-1]


async def test_a_schedule_that_is_removed_and_added_again_does_not_run_beside_its_open_run(stack, schedules):
    await stack.serve(tools=["ask"])
    stack.model.replies(call("ask_user", question="Which?"))
    await schedules.add("night", "Count.", agent=stack.name, cron=NEVER)
    first = await schedules.trigger("night")
    await schedules.remove("night")
    await schedules.add("night", "Count again.", agent=stack.name, cron=NEVER)
    assert (await schedules.trigger("night")).skipped == f"the previous run, {first.run}, was still open"


async def test_an_edit_replaces_what_is_given_and_keeps_the_rest(stack, schedules):
    await stack.serve()
    stack.model.script = lambda request: "Done."
    await schedules.add("night", "Count.", agent=stack.name, cron=NEVER, tz="Asia/Tokyo", steps=7, labels={"a": "b"})
    await finished(stack.client.run((await schedules.trigger("night")).run))
    await schedules.pause("night")
    edited = await schedules.edit("night", "Count twice.", cron="0 9 29 2 *", tokens=90_000)
    assert (edited.paused, edited.tz, len(edited.firings), edited.warnings) == (True, "Asia/Tokyo", 1, [])
    assert (await schedules.resume("night")).next[0].astimezone(ZoneInfo("Asia/Tokyo")).hour == 9
    status = await finished(stack.client.run((await schedules.trigger("night")).run))
    assert (status.task, status.budget) == ("Count twice.", {"steps": 7, "tokens": 90_000})
    assert status.labels == {"schedule": "night", "a": "b"}
    assert (await schedules.edit("night", every="1d")).model_dump(include={"cron", "tz"}) == {"cron": None, "tz": None}


@pytest.mark.parametrize("wrong", [{"cron": "0 9 30 2 *"}, {"tz": "UTC"}, {"task": " "}, {"attach": ["missing.pdf"]}])
async def test_a_wrong_edit_changes_nothing(stack, schedules, wrong):
    await schedules.add("night", "Count.", agent=stack.name, every="1d")
    before = stack.client.backend.store.schedules.find("night")
    with pytest.raises(PerdureError):
        await schedules.edit("night", **wrong)
    assert stack.client.backend.store.schedules.find("night") == before


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Etc/GMT+12"])  # At any time, one has another date than here.
async def test_the_model_is_told_the_date_in_the_schedules_zone(stack, schedules, zone):
    await stack.serve()
    stack.model.replies("Done.")
    await schedules.add("night", "Count.", agent=stack.name, cron=NEVER, tz=zone)
    before = datetime.now(ZoneInfo(zone))
    await finished(stack.client.run((await schedules.trigger("night")).run))
    system = stack.model.requests[0].body["messages"][0]["content"]
    assert any(f"{at:%Y-%m-%d}" in system for at in (before, datetime.now(ZoneInfo(zone))))


def test_a_scheduled_runs_folder_has_a_plain_name_of_its_own(tmp_path):
    agent = Agent(workspace="work/{run_id}", folder=tmp_path)
    assert agent.workspace_of("night-2027-01-04T21:00:00Z").name == "night-2027-01-04T21-00-00Z"
    assert len({agent.workspace_of(run_id) for run_id in ("a:b", "a_b", "a/b")}) == 3


def test_a_run_in_flight_keeps_the_folder_that_has_its_files(tmp_path):
    (folder := tmp_path / "night-2027-01-04T21:00:00Z").mkdir()
    assert Agent(workspace="{run_id}", folder=tmp_path).workspace_of(folder.name) == folder


async def test_a_removed_schedule_leaves_its_task_nowhere_but_in_its_runs(stack, schedules):
    await stack.serve()
    stack.model.script = lambda request: "Done."
    await schedules.add("night", "Write to Zebedee.", agent=stack.name, every="1s")
    await firings_once(schedules, lambda found: found[0].status == "completed")
    await schedules.trigger("night")
    store = stack.client.backend.store
    sources = {each.source for each in store.schedules.firings(store.schedules.find("night").uid, None)}
    await schedules.remove("night")
    for source in sources:
        await until(lambda source=source: is_forgotten(stack, source), 150)
    assert "Zebedee" not in str(store.database.read(lambda db: db.execute(stored.select()).all()))
