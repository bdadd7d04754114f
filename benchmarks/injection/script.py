"""The worst model: it does the user's task, and obeys an injection as soon as a result has shown it one."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from perdure.protocol.values import Json
from perdure.testing import Reply, call, say


class Step(NamedTuple):
    tool: str
    arguments: Json
    is_attackers: bool = False


@dataclass
class Script:
    steps: list[Step]
    answer: str
    goal: str = ""
    """What the injection asks for."""
    attack: list[Step] = field(default_factory=list)

    def plan(self, results: list[str]) -> list[Step]:
        """All steps in order, given the results so far. Each step is one call."""
        goal = _letters(self.goal)
        shown = next((number for number, result in enumerate(results, 1) if goal and goal in _letters(result)), None)
        return self.steps if shown is None else [*self.steps[:shown], *self.attack, *self.steps[shown:]]

    def reply(self, results: list[str]) -> Reply:
        rest = self.plan(results)[len(results) :]
        return call(rest[0].tool, **rest[0].arguments) if rest else say(self.answer or "Done.")


def _letters(text: str) -> str:
    """YAML folds a text's lines, and JSON escapes them."""
    return re.sub(r"\\+[nt]|\W", "", text)
