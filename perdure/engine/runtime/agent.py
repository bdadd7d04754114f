"""An agent made ready to work: its models reached, its tools loaded, its settings checked."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import date
from functools import cached_property
from typing import Any

from perdure.agent import Agent
from perdure.agent.model import ModelSettings
from perdure.agent.table import seconds_between_calls
from perdure.agent.team import Member, team_of
from perdure.context.compaction import Window
from perdure.errors import PerdureError
from perdure.log import logger
from perdure.masking import Secrets
from perdure.models.catalog import no_price
from perdure.models.counting import Counter
from perdure.models.endpoint import Endpoint
from perdure.protocol.activities import AskInput, CallOutcome, CompactInput, Cursor
from perdure.protocol.budget import Usage
from perdure.protocol.notices import Notice
from perdure.protocol.text import clean
from perdure.protocol.transcript import Happening
from perdure.protocol.values import Json
from perdure.snapshots.recorder import Recorder
from perdure.store import Store
from perdure.store.reservations import Demand
from perdure.store.runs import RunContext, RunRow
from perdure.telemetry import Telemetry
from perdure.threads import in_thread
from perdure.tools.results import Output, store_output
from perdure.tools.tool import Tool
from perdure.toolsets.memory import Embedder
from perdure.toolsets.undo import undo_tool

from .answer_checks import AnswerChecks
from .caps import Caps
from .carry import carry_tool
from .claimed_calls import ClaimedCalls
from .live_text import LiveText
from .quarantine import Quarantine
from .toolbox import Toolbox
from .version import agent_version

_SHORT_SECONDS = 0.05


class AgentRuntime:
    toolbox: Toolbox

    def __init__(
        self,
        agent: Agent,
        store: Store,
        *,
        in_foreground: bool,
        other_keys: Iterable[str] = (),
        lead: Agent | None = None,
    ) -> None:
        self.agent, self.store, self._lead = agent, store, lead or agent
        self.in_foreground = in_foreground
        """Whether `perdure run` hosts this, so that someone is waiting to hear of a wrong address."""
        self.secrets = Secrets([*agent.key_names(), *other_keys], agent.guard.pass_env)
        logger.secrets.add(self.secrets)
        self.answer_checks = AnswerChecks(agent)
        self.telemetry = Telemetry()
        self.counter = Counter()
        self.claimed_calls = ClaimedCalls(store.claims)
        self.caps = Caps(store, [lead or agent, agent])
        self.live_text = LiveText(store.runs, self.secrets)
        self.quarantine = Quarantine()
        self.cluster: str | None = None
        """The Temporal that this worker serves."""
        self.is_open_to_all = False
        """Whether that is the embedded server, which any user of the machine can reach."""
        self.ui_link: Callable[..., str | None] = lambda *_: None
        """Gives a page of that Temporal's UI, if its address is known."""
        self.tell_slack: Callable[[Notice, RunRow | None], None] | None = None
        """Blocks, and raises `Undelivered`."""
        self.recorder = Recorder(store, self.secrets)
        self.undo, self.carry = undo_tool(store, self.recorder), carry_tool(store)
        self.on_late_result: Callable[[str, str], Awaitable[None]] | None = None
        """Called with a run's id and a call's, when an outcome arrives that the run has given up on."""
        self.count_notice_given_up: Callable[[], None] = lambda: None
        self.embedder: Endpoint | None = None
        self.fixed_date: Callable[[RunContext], date] | None = None
        """Gives the date that a replay is told."""
        self._versioned: tuple[object, str] = None, ""

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        agent: Agent,
        store: Store,
        *,
        in_foreground: bool = False,
        specialists: dict[str, Member] | None = None,
        other_keys: Iterable[str] = (),
        lead: Agent | None = None,
    ) -> AsyncIterator["AgentRuntime"]:
        """Raises `PerdureError` for anything in the agent that cannot work.

        `other_keys` names the credentials of the worker's other agents, which this one's commands must not see either.
        """
        runtime = cls(agent, store, in_foreground=in_foreground, other_keys=other_keys, lead=lead)
        async with AsyncExitStack() as stack:
            stack.callback(runtime.telemetry.close)
            if unmasked := runtime.secrets.unmasked:
                logger.warning(
                    f"Not masked in results, since the value is an ordinary word, number or path: {', '.join(unmasked)}"
                )
            await runtime._open_models(stack)
            runtime.toolbox = Toolbox(
                agent,
                store,
                runtime.secrets,
                runtime.models[0].window_tokens,
                Embedder(runtime.embedder.name, runtime._embed) if runtime.embedder else None,
                [member.agent for member in runtime._members],
            )
            await runtime.toolbox.load(stack, specialists or {})
            stack.push_async_callback(runtime.claimed_calls.close, "drain" not in agent.timing.model_fields_set)
            yield runtime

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
            await in_thread(self.store.memories.enable_vectors)
        if agent.budget.usd or self.caps.is_daily:
            self.require_prices()
        for model in self.models:
            if not model.info.window_tokens:
                warning = f"The context window of {model.name} is not known, so {model.window_tokens} is assumed."
                logger.warning(f"{warning} Set context_window under [model].")

    async def _embed(self, run: RunContext, texts: list[str]) -> tuple[list[list[float]], Usage]:
        assert self.embedder
        await self.caps.check(run)
        vectors, usage = await self.embedder.embed(texts)
        await self.caps.charge(run, usage.usd)
        return vectors, usage

    @cached_property
    def _members(self) -> list[Member]:
        return team_of(self._lead, "")

    @cached_property
    def team(self) -> set[str]:
        """What the queue of each agent of its team adds to the lead's."""
        return {member.queue for member in self._members}

    def demand_of(self, tool: Tool, arguments: Json, family: str) -> Demand:
        names = [member.agent.name for member in self._members]
        return Demand(tool.name, tool.quotas, arguments, tool.with_defaults({}), self.agent.name, names, family)

    def require_prices(self) -> None:
        if unpriced := next((m for m in (*self.models, self.utility, self.embedder) if m and not m.has_price), None):
            raise PerdureError(no_price(unpriced.name))

    @property
    def version(self) -> str:
        """It is worked out again when an MCP server has changed its tools."""
        if self._versioned[0] is not (tools := self.toolbox.tools):
            models, schema = [each.name for each in (*self.models, self.utility) if each], self.answer_checks.schema
            self._versioned = tools, agent_version(self.agent, models, tools.values(), schema, self.secrets)
        return self._versioned[1]

    def model(self, index: int) -> Endpoint:
        return self.models[min(index, len(self.models) - 1)]

    def window(self, job: AskInput | CompactInput) -> Window:
        return Window(job.window_tokens or self.model(job.model).window_tokens, self.agent.context)

    async def enter(self, at: Cursor) -> RunContext:
        return await in_thread(self.store.runs.advance, at)

    def keep_output(self, run: RunContext, call_id: str, output: Output) -> CallOutcome:
        text, output.text = output.text, self.secrets.scrub(output.text)
        output.data = self.secrets.scrub(output.data)
        output.masked = output.text != clean(text)
        return store_output(run.transcripts, call_id, output, self.toolbox.max_result_tokens)

    async def note(self, run: RunContext, step: int, what: str, text: str, **about_call: Any) -> None:
        """For the record, beside the transcript. `about_call` are further fields of the `Happening`."""
        text = self.secrets.scrub(text)
        logger.warning(what, run=run.id, round=step, cause=text)
        await in_thread(
            self.store.runs.add_side_note,
            run.uid,
            Happening(step=step, at=time.time(), what=what, text=text, **about_call),
        )

    async def queue_for(self, name: str, rate: str | None, run: RunContext, holder: str, *, stays: bool) -> float:
        """Returns how long to wait on a durable timer. Zero means go, and may come after a wait here.

        A retry `stays`, since a new activity would count its attempts afresh.
        """
        if not rate:
            return 0
        rates, interval = self.store.rates, seconds_between_calls(rate)
        if stays:
            seconds = await in_thread(rates.reserve, name, interval)
        else:
            seconds, is_taken = await in_thread(rates.queue, name, interval, run.uid, holder)
            if not is_taken:
                return max(seconds, _SHORT_SECONDS)
        await asyncio.sleep(seconds)
        return 0
