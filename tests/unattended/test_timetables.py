"""A schedule fires at its times when the clocks change, and says so when the store and Temporal disagree."""

import random
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones, reset_tzpath

from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest
from temporalio.client import ScheduleIntervalSpec, ScheduleSpec, ScheduleUpdate

from perdure.hosting.timetable import Timetable
from perdure.store.schedules import schedules as stored
from perdure.testing import call, until
from tests.unattended.test_schedules import NEVER, in_temporal


@contextmanager
def undone_by_a_restore(stack):
    """The store's schedules come out of the block as they went in."""
    database = stack.client.backend.store.database
    backup = database.read(lambda db: db.execute(stored.select()).mappings().all())
    yield
    database.write(lambda db: [db.execute(stored.delete()), *(db.execute(stored.insert(), row) for row in backup)])


async def test_a_schedule_that_the_store_has_lost_is_told_and_listed_and_can_be_added_again(stack, schedules, hook):
    with undone_by_a_restore(stack):
        await schedules.add("night", "Count.", agent=stack.name, every="1s")
    await stack.serve(notify=[{"url": hook.url, "on": ["skipped"]}])
    assert "night cannot fire" in (await until(hook.taken))[0]["text"]
    assert "the store lacks its task" in (await until(schedules.list))[0].warnings[0]
    assert "not in the store" in (await stack.command("schedule", "list")).stdout
    await schedules.add("night", "Count.", agent=stack.name, cron=NEVER)
    assert [(each.warnings, each.next[0].day) for each in await schedules.list()] == [([], 29)]


async def test_a_worker_tells_of_a_schedule_that_temporal_has_lost(stack, schedules, hook, monkeypatch):
    monkeypatch.setattr("perdure.hosting.sweeper._SWEEP_SECONDS", 0.2)
    await schedules.add("night", "Count.", agent=stack.name, every="1d")
    await (await in_temporal(stack)).delete()
    await stack.serve(notify=[{"url": hook.url}])
    assert "this Temporal does not" in (await until(hook.taken))[0]["text"]
    assert (await schedules.edit("night")).next


async def test_a_task_from_before_the_last_edit_is_not_run_until_a_person_says_so(stack, schedules):
    await stack.serve()
    stack.model.replies("Done.")
    await schedules.add("night", "Pay the old account.", agent=stack.name, cron=NEVER)
    with undone_by_a_restore(stack):
        await schedules.edit("night", "Pay the new account.")
    assert "older version" in (await schedules.trigger("night")).skipped
    assert "perdure schedule edit night" in (await schedules.get("night")).warnings[0]
    assert not (await schedules.edit("night")).warnings
    assert (await schedules.trigger("night")).run


async def test_a_restored_store_does_not_run_beside_a_run_that_it_has_forgotten(stack, schedules):
    await stack.serve(tools=["ask"])
    stack.model.replies(call("ask_user", question="Which?"))
    await schedules.add("night", "Count.", agent=stack.name, cron=NEVER)
    with undone_by_a_restore(stack):
        first = await schedules.trigger("night")
    temporal = (await stack.client.backend.connection()).client

    async def is_listed():
        return (await temporal.count_workflows(f"WorkflowId = '{first.run}'")).count

    await until(is_listed)
    assert first.run in (await schedules.trigger("night")).skipped


async def test_times_that_were_changed_in_temporal_are_said(stack, schedules):
    await schedules.add("night", "Count.", agent=stack.name, every="1d")
    weekly = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(7))])
    await (await in_temporal(stack)).update(lambda now: ScheduleUpdate(replace(now.description.schedule, spec=weekly)))
    assert "other times" in (await schedules.get("night")).warnings[0]


async def test_a_worker_gives_an_older_schedule_the_days_on_which_the_clocks_skip_its_time(stack, schedules):
    await schedules.add("night", "Count.", agent=stack.name, cron="30 2 * * *", tz="Europe/Berlin")
    temporal = await in_temporal(stack)

    def without_dates(now):
        schedule = now.description.schedule
        return ScheduleUpdate(replace(schedule, spec=replace(schedule.spec, calendars=schedule.spec.calendars[:1])))

    async def has_dates():
        return len((await temporal.describe()).schedule.spec.calendars) > 1

    await temporal.update(without_dates)
    assert not await has_dates()
    await stack.serve()
    await until(has_dates)


async def test_the_next_firings_show_a_time_that_the_clocks_skip_or_repeat_once(stack, schedules):
    for number, (cron, zone) in enumerate([("30 2 8-14 3 */7", "US/Eastern"), ("30 1 25-31 10 */7", "Europe/Berlin")]):
        added = await schedules.add(f"c{number}", "Count.", agent=stack.name, cron=cron, tz=zone)
        assert [at.year - added.next[0].year for at in added.next] == [0, 1, 2, 3, 4]
        assert not added.warnings


async def test_a_zone_that_the_system_lacks_is_known_all_the_same(stack, schedules, request):
    """As in a slim container."""
    request.addfinalizer(reset_tzpath)
    reset_tzpath([])
    ZoneInfo.clear_cache()
    await schedules.add("night", "Count.", agent=stack.name, cron="0 3 * * *", tz="US/Eastern")
    [listed] = await schedules.list()
    assert listed.next[0].astimezone(ZoneInfo("America/New_York")).hour == 3


def daily_times(seed):
    """For each way in which zones change their clocks, some times of day, mostly near a change."""
    chance, today, kinds = random.Random(seed), datetime.now(UTC), {}
    for name in sorted(available_timezones() - {"localtime", "Factory"}):
        year = [(today + timedelta(days)).astimezone(ZoneInfo(name)) for days in range(0, 370, 7)]
        kinds.setdefault(tuple(at.utcoffset() for at in year), []).append(name)
    changing = [chance.choice(names) for offsets, names in kinds.items() if len(set(offsets)) > 1]
    return [
        (zone, chance.choice([22, 23, 0, 1, 2, 3, chance.randrange(4, 22)]), chance.choice([0, 15, 30, 59]))
        for zone in [*changing, *chance.sample(changing, 10), "Asia/Kolkata"]
    ]


async def test_any_daily_cron_in_any_zone_fires_once_a_local_day(stack, schedules):
    client, store = (await stack.client.backend.connection()).client, stack.client.backend.store
    first = datetime.now(UTC).date() + timedelta(2)
    wanted = [first + timedelta(days) for days in range(370)]
    await schedules.add("night", "Count.", agent=stack.name, cron=NEVER)
    await schedules.pause("night")
    named = [("Europe/Berlin", 1, 30), ("Europe/Berlin", 2, 30), ("Europe/London", 0, 0), ("America/Nuuk", 23, 5)]
    for zone, hour, minute in named + daily_times(seed=22):
        await schedules.edit("night", cron=f"{minute} {hour} * * *", tz=zone)
        timetable = Timetable(client, store.database.id, store.schedules.find("night"))
        request = ListScheduleMatchingTimesRequest(namespace=client.namespace, schedule_id=timetable.ref.temporal_id)
        request.start_time.FromDatetime(datetime.now(UTC))
        request.end_time.FromDatetime(datetime.now(UTC) + timedelta(375))
        woken = [
            at.ToDatetime(UTC)
            for at in (await client.workflow_service.list_schedule_matching_times(request)).start_time
        ]
        days = [at.astimezone(ZoneInfo(zone)).date() for at in timetable.due(woken)]
        assert [day for day in days if wanted[0] <= day <= wanted[-1]] == wanted, (zone, hour, minute)
