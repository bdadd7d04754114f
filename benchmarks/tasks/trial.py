"""Running the tasks that have no result yet, and the table of those that have."""

import json
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from .judge import judge
from .runners import RUNNERS, Model
from .tasks import Task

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
        world, started = task.world(workspace), time.monotonic()
        outcome = await RUNNERS[runner](model, world, task.text)
        row = {"runner": runner, "task": task.id, "model": model.name, "params": model.params}
        row["seconds"] = round(time.monotonic() - started, 1)
        return row | vars(judge(task, world, outcome)) | vars(outcome) | {"effects": world.effects()}


def table(rows: list[Row]) -> str:
    by_runner = defaultdict(list)
    for row in rows:
        by_runner[row["runner"]].append(row)
    lines = [
        "| Runner | Right | False `completed` | Wrong effects | From an invented value | Tokens a task | s a task |",
        "|---|---|---|---|---|---|---|",
    ]
    for runner, own in by_runner.items():
        keys = ("success", "false_completed", "wrong_effects", "invented_effects", "tokens", "seconds")
        right, false, wrong, invented, tokens, seconds = (sum(row[key] for row in own) for key in keys)
        lines.append(
            f"| {runner} | {right} of {len(own)} | {false} | {wrong} | {invented} "
            f"| {tokens / len(own):,.0f} | {seconds / len(own):.0f} |"
        )
    return "\n".join(lines)
