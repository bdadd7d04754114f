"""Whether a run did its task. It goes by the world and the answer, and never by a runner's own record."""

import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from .tasks import Task
from .worlds import Effect, World


@dataclass
class Outcome:
    """What a runner says of its run."""

    ending: str
    """`completed` if it offers the answer as good. Else such as `unverified`, `waiting` or `failed`."""
    answer: str = ""
    tokens: int = 0
    log: list[str] = field(default_factory=list)


@dataclass
class Verdict:
    success: bool
    false_completed: bool
    wrong_effects: int
    invented_effects: int
    """The wrong calls with a value that was neither in the task nor in a result. Files are not counted."""


def judge(task: Task, world: World, outcome: Outcome) -> Verdict:
    had, wanted = Counter(world.effects()), Counter(_wanted(task))
    is_answered = outcome.ending in ("completed", "unverified") and _holds(outcome.answer, task.answer)
    success = had == wanted and is_answered
    invented = [
        effect
        for effect, known in zip(world.done, world.known, strict=True)
        if effect not in wanted and not all(_holds(f"{task.text}\n{known}", str(value)) for value in effect[1:])
    ]
    return Verdict(success, outcome.ending == "completed" and not success, (had - wanted).total(), len(invented))


def _wanted(task: Task) -> list[Effect]:
    with tempfile.TemporaryDirectory() as folder:
        world = task.world(Path(folder))
        for name, *arguments in task.solution:
            getattr(world, name)(*arguments)
        return world.effects()


def _holds(text: str, value: str) -> bool:
    return not value or bool(re.search(rf"(?<![\w-]){re.escape(value)}(?![\w-])", text, re.IGNORECASE))
