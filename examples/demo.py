"""`make demo`: a real model answers a question that takes three calls, each with the result of the one before."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from perdure.errors import PerdureError

from . import local_model

AGENT = Path(__file__).with_name("approvers")
TASK = "What is the phone number of the person who approves claim C-104?"


def main() -> int:
    environment, chosen = dict(os.environ), "".join(sys.argv[1:2])
    if chosen not in ("", local_model.NAME):
        raise PerdureError(f"MODEL can only be {local_model.NAME}. For a model of your own, set OPENAI_BASE_URL.")
    has_model = not chosen and any(map(environment.get, ("OPENAI_BASE_URL", "OPENAI_API_KEY", "ANTHROPIC_API_KEY")))
    task, agent = os.environ.get("TASK") or TASK, AGENT / ("agent.toml" if has_model else "small_model.toml")
    with ExitStack() as stack:
        if not has_model:
            environment["OPENAI_BASE_URL"] = stack.enter_context(local_model.serving())
        print(f"\nTask: {task}", file=sys.stderr)
        code = subprocess.run(
            [sys.executable, "-m", "perdure", "run", task, "--agent", agent], env=environment
        ).returncode
    print("\nThe link above opens this run in the Temporal UI. For a task of your own:", file=sys.stderr)
    if not has_model:
        print(f'  make demo {f"MODEL={chosen} " if chosen else ""}TASK="Who approves claim C-101?"', file=sys.stderr)
        print("or, with OPENAI_API_KEY or OPENAI_BASE_URL set for a stronger model:", file=sys.stderr)
    print('  .venv/bin/perdure run "your task"', file=sys.stderr)
    return code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except PerdureError as error:
        sys.exit(str(error))
