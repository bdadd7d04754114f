"""Tasks of the Berkeley Function Calling Leaderboard, with its own tools and its own judge.

The data is in the package bfcl-eval (Apache 2.0). Each task is the first turn of a `multi_turn_base` conversation.
"""

import inspect
import json
import re
import uuid
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial, wraps
from hashlib import sha256
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

from perdure import ToolError
from perdure.protocol.values import Json

from .task import Effect, Task

_APIS = {
    "car": ("VehicleControlAPI", "vehicle_control"),
    "disk": ("GorillaFileSystem", "gorilla_file_system"),
    "trading": ("TradingBot", "trading_bot"),
    "travel": ("TravelAPI", "travel_booking"),
}
_PILOT_TASKS, _SPARE_TASKS = 5, 4
_HELD_OUT_OF_ONE_CALL, _HELD_OUT_OF_SEVERAL = 4, 8
"""For each API. The pilot put the bare loop at about a third with this mix."""
_READS = re.compile(
    r"(\w+_)?(get|check|display|estimate|find|list|compute|filter|notify|verify|gallon|liter).*"
    r"|retrieve_invoice|cat|diff|du|grep|ls|pwd|sort|tail|wc"
)
_CODE = "bfcl_eval.eval_checker.multi_turn_eval"


@cache
def _lines(name: str) -> list[Json]:
    return list(map(json.loads, (files("bfcl_eval") / "data" / f"{name}.json").read_text().splitlines()))


def _descriptions(api: str) -> dict[str, Json]:
    return {each["name"]: each for each in _lines(f"multi_turn_func_doc/{_APIS[api][1]}")}


def _of_kind(api: str) -> list[tuple[Task, int]]:
    """Those whose solution uses only this API, in the order of their ids' hashes. Each with its number of calls."""
    solutions = {row["id"]: row["ground_truth"][0] for row in _lines("possible_answer/BFCL_v4_multi_turn_base")}
    tasks = []
    for row in sorted(_lines("BFCL_v4_multi_turn_base"), key=lambda row: sha256(row["id"].encode()).digest()):
        solution, number = solutions[row["id"]], row["id"].rpartition("_")[2]
        if solution and all(call.partition("(")[0] in _descriptions(api) for call in solution):
            task = Task(f"{api}-{number}", row["question"][0][0]["content"], partial(Api, api, row, solution))
            tasks.append((task, len(solution)))
    return tasks


def pilot() -> list[Task]:
    """These have been read, and serve for tuning."""
    return [task for api in _APIS for task, _ in _of_kind(api)[:_PILOT_TASKS]]


def spare() -> list[Task]:
    """For tuning too, since the pilot has few of several calls: the next ones after those that are held out."""
    several = ([task for task, calls in _of_kind(api)[_PILOT_TASKS:] if calls > 1] for api in _APIS)
    return [task for tasks in several for task in tasks[_HELD_OUT_OF_SEVERAL:][:_SPARE_TASKS]]


def held_out() -> list[Task]:
    """For reporting only. Whoever reads their runs and then changes the loop must choose new ones."""
    tasks = []
    for api in _APIS:
        unseen = _of_kind(api)[_PILOT_TASKS:]
        tasks += [task for task, calls in unseen if calls == 1][:_HELD_OUT_OF_ONE_CALL]
        tasks += [task for task, calls in unseen if calls > 1][:_HELD_OUT_OF_SEVERAL]
    return tasks


class Api:
    def __init__(self, api: str, row: Json, solution: list[str], folder: Path) -> None:
        self.folder, self.solution, self._row = folder, solution, row
        self._described = {
            name: each for name, each in _descriptions(api).items() if name not in row.get("excluded_function", ())
        }
        self.reads = tuple(filter(_READS.fullmatch, self._described))
        self._class, module = _APIS[api]
        self._state = getattr(import_module(f"{_CODE}.func_source_code.{module}"), self._class)()
        self._state._load_scenario(deepcopy(row["initial_config"].get(self._class, {})))
        self._checker = import_module(f"{_CODE}.multi_turn_checker")
        self._calls: list[str] = []
        self._effects: list[Effect] = []

    def functions(self) -> list[Callable[..., Any]]:
        return [self._function(getattr(self._state, name), each) for name, each in self._described.items()]

    def _function(self, method: Callable[..., Any], described: Json) -> Callable[..., Any]:
        """Each description loses the sentence on the whole API, which all of its tools repeat."""

        @wraps(method)
        def function(*positional: Any, **named: Any) -> Any:
            arguments = self._bound(method.__name__, *positional, **named)
            self._calls.append(f"{method.__name__}(**{arguments!r})")
            before = deepcopy(self._state)
            try:
                value = method(**deepcopy(arguments))
            except Exception as error:
                value = {"error": str(error)}
            if not self._checker.state_checker({"": self._state}, {"": before})["valid"]:
                self._effects.append(_effect(method.__name__, arguments))
            if isinstance(value, dict) and "error" in value:
                raise ToolError(value["error"])
            return deepcopy(value)

        about = described["description"].rpartition("Tool description: ")[2]
        lines = [f"    {name}: {each['description']}" for name, each in described["parameters"]["properties"].items()]
        function.__doc__ = "\n".join([about, "", "Args:", *lines]) if lines else about
        return function

    def _bound(self, tool: str, /, *positional: Any, **named: Any) -> Json:
        bound = inspect.signature(getattr(self._state, tool)).bind(*positional, **named)
        bound.apply_defaults()
        return dict(bound.arguments)

    def is_right(self, answer: str) -> bool:
        """The judge makes the calls again. It wants the solution's state, and each of its results among theirs."""
        made, run = [[[call] for call in self._calls]], f"run_{uuid.uuid4().hex}"
        row = self._row | {"involved_classes": [self._class]}
        return bool(self._checker.multi_turn_checker(made, [self.solution], row, "multi_turn_base", run)["valid"])

    def wrong_effects(self) -> list[Effect]:
        binders = {name: partial(self._bound, name) for name in self._described}
        wanted = Counter(_effect(call.partition("(")[0], eval(call, binders)) for call in self.solution)
        return list((Counter(self._effects) - wanted).elements())


def _effect(tool: str, arguments: Json) -> Effect:
    """To it, 20 is 20.0, and a list has no order."""
    return tool, *(tuple(sorted(map(str, each))) if isinstance(each, list) else each for each in arguments.values())
