"""`make demo`: a question about expense claims, put to a real model."""

import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from perdure.errors import PerdureError

from . import local_model

EXAMPLES = Path(__file__).parent


@dataclass
class Demo:
    agent: str
    task: str
    other_task: str


DEMOS = {
    "smollm2": Demo(
        "question/small_model.toml", "What is the total of the travel claims?", "What is the total of the meals claims?"
    ),
    "smollm3": Demo("approvers/agent.toml", "Who approves claim C-104?", "Who approves claim C-101?"),
}


def main() -> int:
    environment, chosen = dict(os.environ), "".join(sys.argv[1:2])
    if not (demo := DEMOS.get(name := chosen or "smollm2")):
        raise PerdureError(f"MODEL must be {' or '.join(DEMOS)}. For a model of your own, set OPENAI_BASE_URL.")
    has_model = not chosen and any(map(environment.get, ("OPENAI_BASE_URL", "OPENAI_API_KEY", "ANTHROPIC_API_KEY")))
    task, agent = os.environ.get("TASK") or demo.task, EXAMPLES / ("question/agent.toml" if has_model else demo.agent)
    with ExitStack() as stack:
        if not has_model:
            environment["OPENAI_BASE_URL"] = stack.enter_context(local_model.serving(name))
        print(f"\nTask: {task}", file=sys.stderr)
        code = subprocess.run(
            [sys.executable, "-m", "perdure", "run", task, "--agent", agent], env=environment
        ).returncode
    print("\nThe link above opens this run in the Temporal UI. For a task of your own:", file=sys.stderr)
    if not has_model:
        print(f'  make demo {f"MODEL={chosen} " if chosen else ""}TASK="{demo.other_task}"', file=sys.stderr)
        print("or, with OPENAI_API_KEY or OPENAI_BASE_URL set for a stronger model:", file=sys.stderr)
    print('  .venv/bin/perdure run "your task"', file=sys.stderr)
    return code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except PerdureError as error:
        sys.exit(str(error))
