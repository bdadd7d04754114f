"""What the agent's owner expects of an answer: a schema, and checks of their own."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from perdure.agent import Agent, load_module
from perdure.agent.loading import read_text
from perdure.agent.settings import Check
from perdure.errors import PerdureError
from perdure.models.schemas import Checker
from perdure.models.text_api import json_values
from perdure.protocol.text import clean, map_text
from perdure.protocol.values import Json, explain
from perdure.tools.repairs import BrokenArguments, check_value
from perdure.tools.running import call_any


class AnswerChecks:
    def __init__(self, agent: Agent) -> None:
        given = agent.output_schema
        self._model: type[BaseModel] | None = given if isinstance(given, type) else None
        self.schema: Json | None = None
        try:
            if isinstance(given, Path):
                self.schema = json.loads(read_text(agent.path(given)))
            elif given is not None:
                self.schema = given if isinstance(given, dict) else given.model_json_schema()
            if given is not None and not isinstance(self.schema, dict):
                raise ValueError("it must be a JSON object")
            self._checker = Checker(self.schema or {})
            self._checker.check_itself()
        except ValueError as error:
            raise PerdureError(f"output_schema ({given}) is not a JSON Schema: {error}") from None
        self.checks = [_load_check(agent, check) if isinstance(check, str) else check for check in agent.checks]
        self.is_any = bool(agent.review != "off" or self.schema or self.checks)
        """Whether every answer is looked at."""

    def parse_output(self, answer: str) -> Any:
        """The answer as data. Fences and prose around it are allowed. Raises ValueError."""
        try:
            value = json.loads(answer, parse_constant=int)
        except (ValueError, RecursionError):
            if not (found := list(json_values(answer))):
                raise ValueError("it is not JSON") from None
            value = found[-1][0]
        try:
            check_value(value)
        except BrokenArguments as error:
            raise ValueError(f"its values {error}") from None
        if problems := self._checker.problems(value := self._checker.coerce(map_text(value, clean), [])):
            raise ValueError("; ".join(problems))
        if not self._model:
            return value
        try:
            return self._model.model_validate_json(json.dumps(value)).model_dump(mode="json", by_alias=True)
        except ValueError as error:
            raise ValueError(explain(error)) from None

    async def objections(self, answer: str) -> list[str]:
        """A check objects by returning a text or `False`, or by raising."""
        found = []
        for check in self.checks:
            name = getattr(check, "__name__", "A check")
            try:
                verdict = await call_any(check, answer)
            except Exception as error:
                verdict = f"{name} raised {type(error).__name__}: {error}"
            if verdict is False or (isinstance(verdict, str) and verdict):
                found.append(verdict or f"It did not pass {name}.")
        return found


def _load_check(agent: Agent, reference: str) -> Check:
    file, _, name = reference.rpartition(":")
    check: Check | None = getattr(load_module(agent.path(file)), name, None) if file else None
    if not callable(check):
        raise PerdureError(f'checks: "{reference}" must name a function, as in "checks.py:has_total".')
    return check
