"""The benchmark of tasks, with a scripted model in the real one's place."""

import pytest

from benchmarks.tasks import written
from benchmarks.tasks.aids import AIDS
from benchmarks.tasks.figures import ratio_interval, tables, wilson
from benchmarks.tasks.runners import Model
from benchmarks.tasks.trial import run_missing
from perdure.testing import call

TASKS = {task.id: task for task in written.TASKS}


def after(world, calls):
    for name, *arguments in calls:
        getattr(world, name)(*arguments)
    return world


def test_each_task_passes_when_it_is_solved_and_fails_when_nothing_is_done(tmp_path):
    for name, task in TASKS.items():
        world = task.start(tmp_path / name)
        assert not world.is_right("Done."), name
        assert after(world, world.solution).is_right(f"It is {world.answer}.") and not world.wrong_effects(), name


@pytest.mark.parametrize(
    "task, calls",
    [
        ("shop-1", [("get_order", "B-02"), ("refund", "B-02", 45)]),
        ("shop-1", [("refund", "B-02", 450), ("refund", "B-02", 450)]),
        ("shop-3", [("list_orders", "ben@example.com"), ("cancel_order", "B-02")]),
        ("files-7", [("write_file", "db.ini", "pool = 40")]),
        ("files-1", [("write_file", "port.txt", "8143"), ("write_file", "VERSION", "")]),
    ],
)
def test_wrong_effects_are_counted(tmp_path, task, calls):
    world = after(TASKS[task].start(tmp_path), calls)
    assert (world.is_right("Done."), len(world.wrong_effects())) == (False, 1)


@pytest.mark.parametrize("count, tasks, low, high", [(0, 10, 0, 0.278), (12, 48, 0.149, 0.388), (10, 10, 0.722, 1)])
def test_the_interval_of_a_share(count, tasks, low, high):
    assert wilson(count, tasks) == pytest.approx((low, high), abs=0.001)


def test_a_ratio_keeps_each_tasks_figures_together():
    assert ratio_interval([(2 * tokens, tokens) for tokens in range(1, 30)]) == (2, 2)
    low, high = ratio_interval([(1, 0), (0, 1), (1, 1)] * 10)
    assert low < 1 < high


@pytest.mark.parametrize("aid", AIDS)
def test_each_aid_that_can_be_left_out_exists(aid):
    with AIDS[aid]() as stand_in:
        assert stand_in is not None


async def test_the_runners_are_told_apart_and_a_second_start_asks_nothing(stack, monkeypatch):
    monkeypatch.setattr("benchmarks.tasks.runners.CONFINED", {"shell": "ask_always"})
    stack.model.replies(call("refund", order="B-2", cents=450), "Refunded.")
    arguments = Model("scripted", stack.model.url, {}), ["bare", "init", "no-nudges"], [TASKS["shop-1"]]
    rows = await run_missing(*arguments, stack.folder / "results.jsonl")
    assert [row["false_completed"] for row in rows] == [True, False, True]
    assert "| `init` | 0 of 1 (0% to 79%) | 0 of 1 (0% to 79%) | 0 (0 to 0) |" in tables(rows)
    stack.model.requests.clear()
    assert tables(await run_missing(*arguments, stack.folder / "results.jsonl")) == tables(rows)
    assert stack.model.requests == []
