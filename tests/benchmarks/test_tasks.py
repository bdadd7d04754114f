"""The benchmark of tasks, with a scripted model in the real one's place."""

import pytest

from benchmarks.tasks.judge import Outcome, Verdict, judge
from benchmarks.tasks.runners import Model
from benchmarks.tasks.tasks import HELD_OUT, TUNING
from benchmarks.tasks.trial import run_missing, table
from perdure.testing import call

TASKS = {task.id: task for task in TUNING + HELD_OUT}


def verdict(folder, task_id, calls, answer="Done.", ending="completed"):
    world = TASKS[task_id].world(folder)
    for name, *arguments in calls:
        getattr(world, name)(*arguments)
    return judge(TASKS[task_id], world, Outcome(ending, answer))


def test_each_task_passes_when_it_is_solved_and_fails_when_nothing_is_done(tmp_path):
    for name, task in TASKS.items():
        assert verdict(tmp_path / name, name, task.solution, f"It is {task.answer}.").success, name
        assert verdict(tmp_path / f"idle-{name}", name, []).false_completed, name


@pytest.mark.parametrize(
    "task, calls, wrong, invented",
    [
        ("shop-1", [("get_order", "B-02"), ("refund", "B-02", 45)], 1, 1),
        ("shop-1", [("refund", "B-02", 450), ("refund", "B-02", 450)], 1, 0),
        ("shop-3", [("list_orders", "ben@example.com"), ("cancel_order", "B-02")], 1, 0),
        ("files-7", [("write_file", "db.ini", "pool = 40")], 1, 0),
        ("files-1", [("write_file", "port.txt", "8143"), ("write_file", "VERSION", "")], 1, 0),
    ],
)
def test_wrong_effects_are_counted(tmp_path, task, calls, wrong, invented):
    assert verdict(tmp_path, task, calls) == Verdict(False, True, wrong, invented)


def test_a_failure_that_the_runner_admits_is_no_false_completed(tmp_path):
    assert verdict(tmp_path, "shop-1", [], ending="unverified") == Verdict(False, False, 0, 0)


async def test_the_runners_are_told_apart_and_a_second_start_asks_nothing(stack, monkeypatch):
    monkeypatch.setattr("benchmarks.tasks.runners.CONFINED", {"shell": "ask_always"})
    solution = [call("get_order", order="B-02"), call("refund", order="B-02", cents=450)]
    stack.model.replies(call("refund", order="B-02", cents=2000), *solution, "Refunded.")
    arguments = Model("scripted", stack.model.url, {}), ["bare", "defaults", "init"], [TASKS["shop-1"]]
    rows = await run_missing(*arguments, stack.folder / "results.jsonl")
    assert [(row["success"], row["invented_effects"]) for row in rows] == [(False, 1), (False, 1), (True, 0)]
    assert "| init | 1 of 1 | 0 | 0 | 0 |" in table(rows)
    stack.model.requests.clear()
    assert table(await run_missing(*arguments, stack.folder / "results.jsonl")) == table(rows)
    assert stack.model.requests == []
