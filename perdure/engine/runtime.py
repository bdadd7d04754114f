"""An agent made ready to work: its models reached, its tools loaded, its settings checked."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from pathlib import Path

import structlog

from perdure.agent import Agent
from perdure.agent.settings import ModelSettings, seconds_between_calls
from perdure.context.compaction import Window
from perdure.errors import PerdureError
from perdure.home import home
from perdure.masking import Secrets
from perdure.models.catalog import no_price
from perdure.models.counting import Counter
from perdure.models.endpoint import Endpoint
from perdure.models.vendors import DEFAULT_WINDOW_TOKENS
from perdure.protocol.activities import Ask, Compact, Cursor
from perdure.protocol.state import DELEGATE_TOOL
from perdure.protocol.transcript import Event
from perdure.store import Store
from perdure.store.runs import Place
from perdure.telemetry import Telemetry
from perdure.tools import results
from perdure.tools.gate import Gate
from perdure.tools.tool import Tool
from perdure.toolsets import control
from perdure.toolsets.execute_code import script_tool
from perdure.toolsets.files import FILE_TOOLS
from perdure.toolsets.memory import LongTermMemory
from perdure.toolsets.skills import WORKSPACE_SKILLS, Skill, find_skills, skill_loader
from perdure.toolsets.terminal.sandbox import Sandbox
from perdure.toolsets.terminal.tool import TERMINAL, terminal_tool

from . import toolbox
from .answer_checks import Expectations
from .claimed_calls import Effects
from .quick_read import QuickReads

_SKILL_TOOL = "load_skill"
_SHORT_SECONDS = 0.05


class Runner:
    def __init__(self, agent: Agent, store: Store, *, attended: bool) -> None:
        self.agent, self.store = agent, store
        self.attended = attended
        """Whether `perdure run` hosts this, so that someone is waiting to hear of a wrong address."""
        self.secrets = Secrets(agent.key_names(), agent.guard.pass_env)
        self.expectations = Expectations(agent)
        self.telemetry = Telemetry()
        self.counter = Counter()
        self.effects = Effects(store.claims)
        self.quick_reads = QuickReads()
        self.scratch = home("calls")
        self.on_late_result: Callable[[str, str], Awaitable[None]] | None = None
        """Called with a run's id and a call's, when an outcome arrives that the run has given up on."""
        self.embedder: Endpoint | None = None
        self.max_result_tokens = results.max_result_tokens(DEFAULT_WINDOW_TOKENS)
        self._workspace_of = lru_cache(1024)(agent.workspace_of)
        self._gates: dict[tuple[bool, bool], Gate] = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, agent: Agent, store: Store, *, attended: bool = False) -> AsyncIterator["Runner"]:
        """Raises `PerdureError` for anything in the agent that cannot work."""
        runner = cls(agent, store, attended=attended)
        async with AsyncExitStack() as stack:
            stack.callback(runner.telemetry.close)
            await runner._open_models(stack)
            await runner.load_tools(stack)
            stack.push_async_callback(runner.effects.close, 1)
            yield runner

    async def _open_models(self, stack: AsyncExitStack) -> None:
        async def reach(settings: ModelSettings) -> Endpoint:
            endpoint = Endpoint(self.agent.located(settings))
            stack.push_async_callback(endpoint.close)
            await endpoint.open()
            return endpoint

        agent = self.agent
        self.models = [await reach(agent.model), *[await reach(m) for m in agent.fallback_model]]
        self.utility = await reach(agent.utility_model) if agent.utility_model else None
        if agent.embedding_model:
            if not agent.embedding_model.name:
                raise PerdureError("[embedding_model] needs a name.")
            self.embedder = await reach(agent.embedding_model)
            await asyncio.to_thread(self.store.memories.enable_vectors)
        self.max_result_tokens = results.max_result_tokens(self.models[0].window_tokens)
        if agent.budget.usd:
            self.require_prices()
        for model in self.models:
            if not model.listing.window_tokens:
                warning = f"The context window of {model.name} is not known, so {model.window_tokens} is assumed."
                structlog.get_logger().warning(f"{warning} Set context_window under [model].")

    async def load_tools(self, stack: AsyncExitStack) -> None:
        agent = self.agent
        if "{run_id}" not in str(agent.workspace) and not agent.workspace_of("").is_dir():
            raise PerdureError(f"The workspace {agent.workspace_of('')} is not a folder. Create it or name another.")
        if missing := next((folder for folder in map(agent.path, agent.skills) if not folder.is_dir()), None):
            raise PerdureError(f"skills: {missing} is not a folder.")
        memory = LongTermMemory(self.store.memories, agent.name, self.embedder)
        sets = self._tool_sets(memory)
        tools = toolbox.choose_tools(agent, sets)
        self.memory = memory if any(tool is known for tool in tools for known in sets["memory"]) else None
        tools += [results.reader(self.max_result_tokens), skill_loader(self.skills_in)]
        self.tools = toolbox.configure(
            agent, tools + await toolbox.mcp_tools(agent, tools, self.secrets.environment(), stack)
        )

    def _tool_sets(self, memory: LongTermMemory) -> dict[str, list[Tool]]:
        agent, database = self.agent, self.store.database
        sandbox = None
        if agent.guard.sandbox:
            files = [Path(f"{database.url.database}{end}") for end in ("", "-wal", "-shm") if database.is_sqlite]
            sandbox = Sandbox([Path.home(), home()], files)
        max_seconds = agent.tool[TERMINAL].timeout if TERMINAL in agent.tool else None
        return {
            "files": list(FILE_TOOLS),
            "terminal": [terminal_tool(self.secrets.environment(), sandbox, max_seconds)],
            "plan": [control.planner(agent.max_stages, agent.review != "off"), control.control(control.pin)],
            "ask": [control.control(control.ask_user)],
            "sleep": [control.control(control.sleep)],
            "memory": memory.tools(),
            "delegate": [control.control(control.delegate_task)],
            "code": [script_tool(agent.code, self.gate, self.secrets)],
        }

    def require_prices(self) -> None:
        if unpriced := next((m for m in (*self.models, self.utility) if m and not m.has_price), None):
            raise PerdureError(no_price(unpriced.name))

    def model(self, index: int) -> Endpoint:
        return self.models[min(index, len(self.models) - 1)]

    def window(self, job: Ask | Compact) -> Window:
        return Window(job.window_tokens or self.model(job.model).window_tokens, self.agent.context)

    def workspace(self, place: Place) -> Path:
        return self._workspace_of(place.origin)

    def skills_in(self, workspace: Path) -> list[Skill]:
        return find_skills([*map(self.agent.path, self.agent.skills), workspace / WORKSPACE_SKILLS])

    def gate(self, place: Place) -> Gate:
        return self.gate_for(self.workspace(place), place.depth)

    def gate_for(self, workspace: Path, depth: int) -> Gate:
        """The tools of a run. The deepest child cannot delegate, and a run with no skills cannot load one."""
        delegates = depth < self.agent.delegate.max_depth
        has_skills = bool(self.agent.skills) or (workspace / WORKSPACE_SKILLS).is_dir()
        if (delegates, has_skills) not in self._gates:
            unwanted = {DELEGATE_TOOL: not delegates, _SKILL_TOOL: not has_skills}
            tools = {name: tool for name, tool in self.tools.items() if not unwanted.get(name)}
            self._gates[delegates, has_skills] = Gate(tools, self.agent.guard, self.quick_reads.tools)
        return self._gates[delegates, has_skills]

    async def arrive(self, at: Cursor) -> Place:
        return await asyncio.to_thread(self.store.runs.advance, at)

    async def notice(self, place: Place, step: int, what: str, text: str) -> None:
        text = self.secrets.scrub(text)
        structlog.get_logger().warning(what, run=place.id, round=step, cause=text)
        await asyncio.to_thread(
            self.store.runs.add_notice, place.uid, Event(step=step, at=time.time(), what=what, text=text)
        )

    async def queue_for(self, name: str, rate: str | None, *, has_slot: bool) -> float:
        """Returns how long to wait on a durable timer. Zero means go, and may come after a short wait here.

        A slot in the queue spreads the calls out. They can bunch up again on the way back from their timers, or
        by retrying, so each also takes its turn right before it starts.
        """
        if not rate:
            return 0
        reserve, interval = self.store.rates.reserve, seconds_between_calls(rate)
        if not has_slot and (delay := await asyncio.to_thread(reserve, f"queue {name}", interval)) > _SHORT_SECONDS:
            return delay
        await asyncio.sleep(await asyncio.to_thread(reserve, f"start {name}", interval))
        return 0
