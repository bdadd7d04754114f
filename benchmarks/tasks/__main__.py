"""Put short tasks to a real model through each runner, and judge them by code.

The model is PERDURE_MODEL at OPENAI_BASE_URL, with OPENAI_API_KEY. With no URL and no key, SmolLM3 is served here.
"""

import argparse
import asyncio
import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from openai import APIError

from examples import local_model
from perdure.cli.logs import configure_logs
from perdure.errors import PerdureError
from perdure.hosting.programs import program
from perdure.testing.isolation import scratch_world

from . import bfcl, written
from .figures import tables
from .runners import KEY_VARIABLE, RUNNERS, Model
from .trial import run_missing

RESULTS = Path(__file__).parents[1] / "out" / "tasks.jsonl"
SETS = {"held-out": bfcl.held_out, "pilot": bfcl.pilot, "spare": bfcl.spare, "written": lambda: written.TASKS}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("make bench-tasks ARGS=…", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["held-out"])
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=["bare", "pydantic-ai", "defaults"])
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="such as shop, or desk-4")
    parser.add_argument(
        "--params", type=json.loads, default={"temperature": 0, "max_tokens": 200}, help="JSON for each request"
    )
    parser.add_argument("--results", type=Path, default=RESULTS, help="what is in this file is not run again")
    return parser.parse_args()


def main() -> None:
    given = arguments()
    configure_logs(quiet=True)
    tasks = [task for name in given.sets for task in SETS[name]() if task.id.startswith(tuple(given.only))]
    if not tasks:
        raise PerdureError(f"No task of those sets starts with {' or '.join(given.only)}.")
    given.results.parent.mkdir(parents=True, exist_ok=True)
    name, url, key = (os.environ.get(name, "") for name in ("PERDURE_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"))
    with ExitStack() as stack:
        if not url and not key:
            name, url = local_model.NAME, stack.enter_context(local_model.serving())
        if not name:
            raise PerdureError("Name the model, as in: PERDURE_MODEL=qwen3 make bench-tasks")
        if set(given.runners) - {"bare", "pydantic-ai"}:
            stack.enter_context(scratch_world())
            if sys.platform == "linux":
                os.environ["PATH"] += os.pathsep + str(Path(program("bwrap", "bubblewrap")).parent)
        os.environ[KEY_VARIABLE] = key
        model = Model(name, url or "https://api.openai.com/v1", given.params)
        print(tables(asyncio.run(run_missing(model, given.runners, tasks, given.results))))


if __name__ == "__main__":
    try:
        main()
    except (PerdureError, APIError, ConnectionError) as error:
        sys.exit(f"{error}\nRun it again to go on from here.")
