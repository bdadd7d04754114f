"""Running and judging the tasks that have no result yet."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from .runners import RUNNERS, Model
from .task import Task

Row = dict[str, Any]


def read_rows(results: Path) -> list[Row]:
    return [json.loads(line) for line in results.read_text().splitlines()] if results.exists() else []


async def run_missing(model: Model, runners: list[str], tasks: list[Task], results: Path) -> list[Row]:
    """Each result is appended as it comes. One runner's tasks of one domain follow each other, for the prompt cache."""
    earlier = [row for row in read_rows(results) if (row["model"], row["params"]) == (model.name, model.params)]
    rows = {(row["runner"], row["task"]): row for row in earlier}
    wanted = [(runner, task) for runner in runners for task in tasks]
    for runner, task in wanted:
        if (runner, task.id) not in rows:
            row = rows[runner, task.id] = await _run(model, runner, task)
            with results.open("a") as file:
                file.write(json.dumps(row) + "\n")
            print(f"{runner} {task.id}: {'right' if row['success'] else 'wrong'}, {row['ending']}", file=sys.stderr)
    return [rows[runner, task.id] for runner, task in wanted]


async def _run(model: Model, runner: str, task: Task) -> Row:
    with tempfile.TemporaryDirectory(prefix="perdure-task-") as folder:
        (workspace := Path(folder, "workspace")).mkdir()
        world = task.start(workspace)
        outcome = await RUNNERS[runner](model, world, task.text)
        success, wrong = (
            outcome.ending in ("completed", "unverified") and world.is_right(outcome.answer),
            world.wrong_effects(),
        )
    row = {"runner": runner, "task": task.id, "model": model.name, "params": model.params, "success": success}
    row |= {"false_completed": outcome.ending == "completed" and not success, "wrong_effects": len(wrong)}
    return row | vars(outcome) | {"wrong": list(map(str, wrong))}
