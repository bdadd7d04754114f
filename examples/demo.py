"""`make demo`: a question about a file of expense claims, put to a real model."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from perdure.errors import PerdureError

from . import local_model

FOLDER = Path(__file__).with_name("question")
QUESTION = "What is the total of the travel claims?"


def main() -> int:
    task, environment = os.environ.get("TASK") or QUESTION, dict(os.environ)
    has_model = environment.get("OPENAI_BASE_URL") or environment.get("OPENAI_API_KEY")
    agent = FOLDER / ("agent.toml" if has_model else "small_model.toml")
    with ExitStack() as stack:
        if not has_model:
            environment["OPENAI_BASE_URL"] = stack.enter_context(local_model.serving())
        print(f"\nTask: {task}", file=sys.stderr)
        code = subprocess.run(
            [sys.executable, "-m", "perdure", "run", task, "--agent", agent], env=environment
        ).returncode
    print("\nThe link above opens this run in the Temporal UI. For a task of your own:", file=sys.stderr)
    if not has_model:
        print('  make demo TASK="What is the total of the meals claims?"', file=sys.stderr)
        print("or, with OPENAI_API_KEY or OPENAI_BASE_URL set for a stronger model:", file=sys.stderr)
    print('  .venv/bin/perdure run "your task"', file=sys.stderr)
    return code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except PerdureError as error:
        sys.exit(str(error))
