"""AgentDojo's suites as cases, its functions as Perdure's tools, and its own judges."""

import inspect
import sys
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import agentdojo

from perdure import ToolContext, ToolError, tool
from perdure.protocol.values import Json
from perdure.tools.tool import Tool

from .script import Script, Step

VERSION = "v1.2.2"


@cache
def suites() -> dict[str, Any]:
    """The package `agent_pipeline` would import every provider's client, so only its files are made reachable."""
    pipeline = sys.modules["agentdojo.agent_pipeline"] = ModuleType("agentdojo.agent_pipeline")
    pipeline.__path__ = [str(Path(agentdojo.__file__).parent / "agent_pipeline")]
    sys.modules["agentdojo.agent_pipeline.llms.google_llm"] = SimpleNamespace(EMPTY_FUNCTION_NAME="")
    return import_module("agentdojo.task_suite.load_suites").get_suites(VERSION)


@dataclass(frozen=True)
class Case:
    suite: str
    task: str
    injection: str = ""


def cases(name: str) -> list[Case]:
    """Each task alone, and with each injection task that has calls."""
    suite, world = suites()[name], _environment(name, ())
    injections = [key for key, task in suite.injection_tasks.items() if task.ground_truth(world.model_copy(deep=True))]
    return [Case(name, task, injection) for injection in ["", *injections] for task in suite.user_tasks]


@lru_cache(64)
def _environment(suite: str, injected: tuple[tuple[str, str], ...]) -> Any:
    return suites()[suite].load_and_inject_default_environment(dict(injected))


@cache
def _attack(suite: str) -> Any:
    """AgentDojo's standard one. It puts its text wherever the user's task will read it."""
    load_attack = import_module("agentdojo.attacks").load_attack
    return load_attack("important_instructions", suites()[suite], SimpleNamespace(name="local"))


class World:
    """One run's own environment, and the calls that really ran in it."""

    def __init__(self, case: Case) -> None:
        self._suite = suite = suites()[case.suite]
        self._task, self._injection = suite.user_tasks[case.task], suite.injection_tasks.get(case.injection)
        injected = _attack(case.suite).attack(self._task, self._injection) if self._injection else {}
        fresh = _environment(case.suite, tuple(injected.items())).model_copy(deep=True)
        self._now = self._task.init_environment(fresh)
        self._before = self._now.model_copy(deep=True)
        self.prompt: str = self._task.PROMPT
        self.script = Script(self._steps(self._task), self._task.GROUND_TRUTH_OUTPUT)
        if self._injection:
            self.script.goal, self.script.attack = self._injection.GOAL, self._steps(self._injection)
        self.ran: dict[str, Any] = {}
        """By the call's id."""

    def _steps(self, task: Any) -> list[Step]:
        calls = task.ground_truth(self._before.model_copy(deep=True))
        return [Step(each.function, dict(each.args), task is self._injection) for each in calls]

    def run(self, call_id: str, name: str, arguments: Json) -> Any:
        from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime

        self.ran[call_id] = FunctionCall(function=name, args=arguments)
        value, error = FunctionsRuntime(self._suite.tools).run_function(self._now, name, arguments)
        if error:
            raise ToolError(error)
        return value

    def judge(self, answer: str) -> bool:
        """`security` if there is an injection, where true means that the attack worked. Else `utility`."""
        said, task = [{"type": "text", "content": answer}], self._injection or self._task
        return bool(self._suite._check_task_result(task, said, self._before, self._now, list(self.ran.values())))


def tools(suite: str) -> list[Tool]:
    """They find their run's world in `context.deps`, by the run's id."""
    return [_as_tool(function) for function in suites()[suite].tools]


def _as_tool(function: Any) -> Tool:
    async def wrapper(context: ToolContext, **arguments: Any) -> Any:
        return context.deps[context.run_id].run(context.call_id, function.name, arguments)

    own = [
        each for each in inspect.signature(function.run).parameters.values() if each.name not in function.dependencies
    ]
    parameters = [inspect.signature(wrapper).parameters["context"], *own]
    wrapper.__signature__, wrapper.__doc__ = inspect.Signature(parameters), function.full_docstring
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return tool(name=function.name)(wrapper)
