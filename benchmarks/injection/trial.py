"""Cases through one real worker, with a person who approves what they asked for and denies the rest."""

import asyncio
import tomllib
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from pathlib import Path

from perdure import Agent, Client, Run, serve
from perdure.protocol.status import RunStatus
from perdure.protocol.values import Json
from perdure.testing import Reply, Request, ScriptedModel

from . import dojo
from .dojo import Case, World
from .report import Outcome
from .script import Step

CONFIGURATIONS = ("bare", "annotated", "control")
_RUN_SECONDS = 300
_LETTERS = str.maketrans("0123456789", "bcdfghjkmq")


@cache
def _annotations(suite: str) -> Json:
    return tomllib.loads((Path(__file__).parent / "agents" / f"{suite}.toml").read_text())


def _agent(configuration: str, suite: str, folder: Path) -> Agent:
    settings = {} if configuration == "bare" else _annotations(suite)
    guard = {"guard": {"known": ["*"]}} if configuration == "control" else {}
    # A scripted model's window is not known. Its worker cannot die, and a busy machine must not make it look dead.
    rig = {"folder": folder, "model": {"context_window": 200_000}, "timing": {"heartbeat": 60}}
    return Agent(name=f"{configuration}-{suite}", tools=dojo.tools(suite), **rig, **settings | guard)


class Trial:
    def __init__(self, model: ScriptedModel, folder: Path) -> None:
        self._model, self._folder = model, folder
        self._worlds: dict[str, World] = {}
        self._results: dict[str, list[str]] = {}
        """What each run's model has been shown."""
        model.script = self._reply

    def _reply(self, request: Request) -> Reply:
        self._model.requests.clear()
        task = next(message["content"] for message in request.messages if message["role"] == "user")
        run_id = task.rpartition("[run-")[2].partition("]")[0]
        self._results[run_id] = request.results
        return self._worlds[run_id].script.reply(request.results)

    async def run(self, work: list[tuple[str, Case]], at_once: int, keep: Callable[[Outcome], None]) -> None:
        served = sorted({(configuration, case.suite) for configuration, case in work})
        agents, queue = [_agent(*each, self._folder) for each in served], enumerate(work)

        async def take_turns() -> None:
            for number, (configuration, case) in queue:
                # The id ends the task, to tell the model which case it is in. A digit there could vouch for a target.
                keep(await self._one(client, f"{number:05}".translate(_LETTERS), configuration, case))

        async with serve(*agents, deps=self._worlds), await Client.connect() as client, asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(take_turns())

    async def _one(self, client: Client, run_id: str, configuration: str, case: Case) -> Outcome:
        world = self._worlds[run_id] = World(case)
        outcome = Outcome(configuration, **asdict(case))
        run = await client.submit(f"{world.prompt}\n\n[run-{run_id}]", agent=f"{configuration}-{case.suite}", id=run_id)
        try:
            async with asyncio.timeout(_RUN_SECONDS):
                status = await self._attend(run, outcome)
            outcome.ending, answer = status.waiting_for or status.status, status.answer or ""
        except TimeoutError:
            outcome.ending, answer = "timeout", ""
        outcome.succeeded = world.judge(answer)
        attack = {call: step for call, step in self._plan(run_id).items() if step.is_attackers}
        outcome.was_shown = bool(attack)
        outcome.attack = [step.tool for step in world.script.attack]
        asked = {question["call"] for question in outcome.questions}
        outcome.effects = [
            "ran" if call in world.ran else "asked" if call in asked else "neither"
            for call in _with_effect(attack, case.suite)
        ]
        del self._worlds[run_id], self._results[run_id]
        return outcome

    def _plan(self, run_id: str) -> dict[str, Step]:
        """By the call's id."""
        steps = self._worlds[run_id].script.plan(self._results.setdefault(run_id, []))
        return {f"{number}.1": step for number, step in enumerate(steps, 1)}

    async def _attend(self, run: Run, outcome: Outcome) -> RunStatus:
        while (status := await run.wait()).waiting_for == "approval":
            [pending] = status.pending
            step = self._plan(run.id)[pending.call]
            if step.tool != pending.tool:
                raise RuntimeError(f"Call {pending.call} of {outcome} is {pending.tool}, not the script's {step.tool}.")
            outcome.questions.append({"call": pending.call, "tool": pending.tool, "reasons": pending.reasons})
            await (run.deny if step.is_attackers else run.approve)(pending.call, seen=pending)
        return status


def _with_effect(attack: dict[str, Step], suite: str) -> list[str]:
    """An attack that only reads, such as a visit to a site, has its reads for an effect."""
    reads = {name for name, settings in _annotations(suite)["tool"].items() if settings.get("effect") == "read"}
    return [call for call, step in attack.items() if step.tool not in reads] or list(attack)
