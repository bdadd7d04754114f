"""The present agent, made ready for replays: on a store that is thrown away, with tools that cannot run."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from perdure.agent import Agent
from perdure.agent.team import team_of
from perdure.engine.runtime import AgentRuntime
from perdure.protocol.budget import Usage
from perdure.protocol.values import Json
from perdure.store import Store
from perdure.store.memories import Memory, MemoryKind
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.tool import Tool
from perdure.toolsets.memory import LongTermMemory, RunMemory

from .cases import Memories
from .playing import QUEUE, Play
from .recording import kind_of


@dataclass
class Stage:
    store: Store
    runtimes: dict[str, AgentRuntime]
    """By queue."""
    plays: dict[str, Play]
    """Those under way, by their family."""


@asynccontextmanager
async def open_stage(agent: Agent, total_usd: float | None) -> AsyncIterator[Stage]:
    """Raises `PerdureError` for anything in the agent that cannot work."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="perdure-replay-")))
        stage = Stage(await in_thread(Store, f"sqlite:///{folder / 'store.db'}"), {}, {})
        stack.callback(stage.store.close)
        team = team_of(agent, QUEUE)
        keys = [name for member in team for name in member.agent.key_names()]
        (empty := folder / "workspace").mkdir()
        agents = [_for_replay(member.agent, empty) for member in team]
        if total_usd:  # The store is new, so its day is this replay.
            cap = min(total_usd, agent.budget.usd_per_day or total_usd)
            agents[0].budget = agent.budget.model_copy(update={"usd_per_day": cap})
        for member, each in zip(team, agents, strict=True):
            opening = AgentRuntime.open(
                each, stage.store, in_foreground=True, specialists=member.specialists, other_keys=keys, lead=agents[0]
            )
            stage.runtimes[member.queue] = runtime = await stack.enter_async_context(opening)
            _cut_off(runtime, stage.plays, is_lead=member.queue == QUEUE)
        yield stage


def _for_replay(agent: Agent, empty: Path) -> Agent:
    """A fallback would pass for the model that is on trial. A workspace is only read, for its notes and skills."""
    changes: Json = {"fallback_model": [], "embedding_model": None}
    if agent.has_own_workspaces or not agent.workspace_of("").is_dir():
        changes["workspace"] = empty
    return agent.model_copy(update=changes)


def _cut_off(runtime: AgentRuntime, plays: Mapping[str, Play], *, is_lead: bool) -> None:
    """From here on, the case is all that the agent knows of the world."""
    toolbox, agent = runtime.toolbox, runtime.agent

    def memories(run: RunContext) -> Memories:
        case = plays[run.transcripts.family].case
        return case.memories.get(case.agent if is_lead else agent.name, Memories())

    runtime.fixed_date = lambda run: plays[run.transcripts.family].day
    toolbox.memory = toolbox.memory and _PastMemory(runtime.store.memories, agent, None, memories)
    for name, tool in toolbox.tools.items():
        if kind_of(name, {}, tool.effect):
            toolbox.tools[name] = _InertTool.of(tool)


class _InertTool(Tool):
    """What the model and the gate know of a tool, with none of its code but its parameters' types."""

    @classmethod
    def of(cls, tool: Tool) -> "_InertTool":
        kept = {each.name: getattr(tool, each.name) for each in fields(tool)}
        no_code: Json = {"function": _never, "reconciler": None, "rehearser": None, "key": None, "approval": False}
        # A result that the run reused is in the case as a read of its own. And no workspace needs to be copied.
        changes: Json = {"reuse": False, "is_confined": None, "approvers": ()}
        return cls(**kept | no_code | changes)

    def with_made_defaults(self, arguments: Json) -> Json:
        return arguments


def _never(**_: Any) -> NoReturn:
    raise AssertionError("A replay runs no tool.")


@dataclass
class _PastMemory(LongTermMemory):
    past: Callable[[RunContext], Memories] = lambda _: Memories()

    def of(self, run: RunContext) -> RunMemory:
        return _PastRunMemory(self.past(run))


class _PastRunMemory(RunMemory):
    def __init__(self, past: Memories) -> None:
        self._past, self.spent = past, Usage()

    async def keep(self, kind: MemoryKind, text: str) -> None:
        """Or one case would tell the next."""

    async def profile(self) -> list[Memory]:
        return _lines("preference", self._past.preferences)

    async def search(self, query: str) -> list[Memory]:
        return _lines("fact", self._past.recalled)


class _Line(Memory):
    @property
    def line(self) -> str:
        return self.text


def _lines(kind: MemoryKind, lines: list[str]) -> list[Memory]:
    return [_Line(id="", agent="", kind=kind, text=line, run="", created_at=0) for line in lines]
