"""An agent's tools, gathered from its sets, files and MCP servers, and the gates in front of them."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.agent import Agent, load_module
from perdure.agent.settings import ToolSettings
from perdure.agent.team import Member
from perdure.errors import PerdureError
from perdure.extras import require
from perdure.home import scratch
from perdure.masking import Secrets, mask
from perdure.models.vendors import DEFAULT_WINDOW_TOKENS
from perdure.protocol.people import Sender
from perdure.protocol.state import DELEGATE_TOOL, Call
from perdure.protocol.values import Json
from perdure.snapshots.copies import Copies
from perdure.snapshots.copying import CannotCopy
from perdure.snapshots.sources import check_source
from perdure.store import Store
from perdure.store.claims import call_key
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools import results, signatures
from perdure.tools.askers import askers_of
from perdure.tools.gate import Gate
from perdure.tools.origins.guard import OriginGuard
from perdure.tools.tool import Internals, Tool, ToolContext
from perdure.toolsets import control
from perdure.toolsets.deliver import deliver_tools
from perdure.toolsets.execute_code import script_tool
from perdure.toolsets.files import FILE_TOOLS
from perdure.toolsets.memory import Embedder, LongTermMemory
from perdure.toolsets.skills import SKILL_TOOL, WORKSPACE_SKILLS, Skill, find_skills, skill_loader
from perdure.toolsets.terminal.background import BackgroundCommands
from perdure.toolsets.terminal.preparing import Preparing
from perdure.toolsets.terminal.sandbox.bubblewrap import why_unusable
from perdure.toolsets.terminal.sandbox.planning import Sandbox
from perdure.toolsets.terminal.tool import TERMINAL, terminal_tool
from perdure.toolsets.web import web_tools

from .own_files import OwnFiles
from .tool_settings import configure, unknown_name

if TYPE_CHECKING:
    from perdure.toolsets.mcp.toolset import McpToolset

_LIVE_CHARS = 2000


class Toolbox:
    def __init__(
        self,
        agent: Agent,
        store: Store,
        secrets: Secrets,
        window_tokens: int = DEFAULT_WINDOW_TOKENS,
        embedder: Embedder | None = None,
        team: Sequence[Agent] = (),
    ) -> None:
        self._team = team
        self._agent, self._store, self._secrets, self._embedder = agent, store, secrets, embedder
        self.max_result_tokens = results.max_result_tokens(window_tokens)
        self._workspace_of = lru_cache(1024)(agent.workspace_of)
        self._gates: dict[tuple[bool, bool], Gate] = {}
        self.deps: object = None
        self._in_background = BackgroundCommands(store.database.id)
        self.copies = Copies(store)
        self.own_files = OwnFiles([])
        """Those of all the agents that this worker serves."""
        self.preparing: Preparing | None = None
        self.why_no_sandbox = ""
        """Empty if commands run in the sandbox, or there are none."""

    async def load(self, stack: AsyncExitStack, specialists: dict[str, Member] | None = None) -> None:
        """Raises `PerdureError` for a tool that cannot work. MCP servers live until `stack` closes."""
        agent = self._agent
        if agent.has_own_workspaces:
            check_source(agent)
        elif not agent.workspace_of("").is_dir():
            raise PerdureError(f"The workspace {agent.workspace_of('')} is not a folder. Create it or name another.")
        if missing := next((folder for folder in map(agent.path, agent.skills) if not folder.is_dir()), None):
            raise PerdureError(f"skills: {missing} is not a folder.")
        memory = LongTermMemory(self._store.memories, agent, self._embedder)
        sets = self._tool_sets(memory, sandbox := self._sandbox())
        if agent.prepare:
            environment = self._secrets.environment()
            self.preparing = Preparing(agent.prepare, environment, sandbox, self._in_background, self._show_live)
        tools = _choose_tools(agent, sets)
        if any(tool is known for tool in tools for known in sets["code"]):
            require("code", "execute_code")
        if specialists:
            [to_copy] = sets["delegate"]
            delegation = control.delegation(specialists, offers_copy=any(tool is to_copy for tool in tools))
            tools = [*(tool for tool in tools if tool is not to_copy), delegation]
        self.memory = memory if any(tool is known for tool in tools for known in sets["memory"]) else None
        tools += [results.reader(self.max_result_tokens), skill_loader(self.skills_in)]
        _, job = sets[TERMINAL]
        others = [tool for tool in tools if tool is not job]
        mcp = _mcp_toolset(agent, self._secrets)
        from_mcp = await mcp.open(stack, others) if mcp else []
        if any(tool is job for tool in tools):  # It yields its name to a tool of the user's.
            is_taken = any(tool.name == job.name for tool in others + from_mcp)
            others.append(replace(job, name="terminal_job") if is_taken else job)
        self.mcp_instructions = mcp.instructions() if mcp else []
        self._offer(others, mcp)
        if mcp:
            mcp.on_change(lambda: self._offer(others, mcp))

    def _offer(self, tools: list[Tool], mcp: "McpToolset | None") -> None:
        from_mcp, known = (mcp.tools(tools), mcp.known_names()) if mcp else ([], set())
        self.tools, self._gates = configure(self._agent, tools + from_mcp, known, self._team), {}
        self._origins = OriginGuard(self._agent, self.tools, self._store.runs, self.workspace)

    async def end_run(self, run: RunContext) -> None:
        """Let go of what the run's tools have left running. A second call does no harm."""
        await self._in_background.of(run).end()
        if run.mode == "rehearsal":
            family = await in_thread(self._store.runs.family, run.transcripts.family)
            if all(row.status.finished for row in family if row.mode == "rehearsal"):
                await in_thread(self.copies.drop, run.transcripts.family)

    def workspace(self, run: RunContext) -> Path:
        """A rehearsal has a copy, unless it could change nothing in the real one."""
        real = self._workspace_of(run.origin)
        if run.mode == "rehearsal" and (any(tool.is_confined for tool in self.tools.values()) or not real.is_dir()):
            return self.copies.place(run.transcripts.family, real)
        return real

    def prepare_copy(self, run: RunContext) -> str:
        """If the run works in one. Gives why it cannot be made."""
        if (real := self._workspace_of(run.origin)) != self.workspace(run):
            runs_commands = TERMINAL in self.tools and not self.why_no_sandbox
            try:
                self.copies.prepare(run.transcripts.family, real, with_caches=runs_commands)
            except CannotCopy as error:
                return str(error)
        return ""

    def context(self, run: RunContext, call: Call, arguments: Json) -> ToolContext:
        key = call_key(run.uid, call.id, call.tool, arguments)
        internals = Internals(run, call, scratch(key, call.generation), max_result_tokens=self.max_result_tokens)
        internals.has_model = run.mode != "application"
        if (workspace := self.workspace(run)) != (real := self._workspace_of(run.origin)):
            internals.original = real
        context = ToolContext(key, call.id, run.id, workspace, 1, internals, labels=run.labels, deps=self.deps)
        submitter, approver = call.caller or run.submitter, call.approver or Sender()
        context.submitter, context.submitter_verified = submitter.who or None, submitter.is_verified
        context.approver, context.approver_verified = approver.who or None, approver.is_verified
        return context

    def skills_in(self, workspace: Path) -> list[Skill]:
        return find_skills([*map(self._agent.path, self._agent.skills), workspace / WORKSPACE_SKILLS])

    def gate(self, run: RunContext) -> Gate:
        return self.gate_for(self.workspace(run), run.depth)

    def gate_for(self, workspace: Path, depth: int) -> Gate:
        """The tools of a run. The deepest child cannot delegate, and a run with no skills cannot load one."""
        delegates = depth < self._agent.delegate.max_depth
        has_skills = bool(self._agent.skills) or (workspace / WORKSPACE_SKILLS).is_dir()
        if (delegates, has_skills) not in (gates := self._gates):  # An MCP server may change its tools meanwhile.
            unwanted = {DELEGATE_TOOL: not delegates, SKILL_TOOL: not has_skills}
            tools = {name: tool for name, tool in self.tools.items() if not unwanted.get(name)}
            askers = partial(askers_of, self._store)
            gates[delegates, has_skills] = Gate(
                tools, self._agent.guard, self._secrets, self._origins, self.context, askers
            )
        return gates[delegates, has_skills]

    def _tool_sets(self, memory: LongTermMemory, sandbox: Sandbox | None) -> dict[str, list[Tool]]:
        agent = self._agent
        return {
            "files": list(FILE_TOOLS),
            "terminal": [self._terminal(sandbox), self._in_background.tool()],
            "web": web_tools(agent.guard.allow_hosts),
            "deliver": deliver_tools(self._secrets),
            "plan": [control.planner(agent.max_stages, agent.review != "off"), control.control(control.pin)],
            "ask": [control.control(control.ask_user)],
            "sleep": [control.control(control.sleep)],
            "memory": memory.tools(),
            "delegate": [control.control(control.delegate_task)],
            "code": [script_tool(agent.code, self.gate, self._secrets)],
        }

    def _sandbox(self) -> Sandbox | None:
        agent, database = self._agent, self._store.database
        if TERMINAL not in agent.tools and not agent.prepare:
            return None
        if agent.guard.sandbox is not True:
            self.why_no_sandbox = why_unusable() if agent.guard.sandbox else "the agent has sandbox = false."
        servers = [] if database.is_sqlite else [f"{database.url.host or 'localhost'}:{database.url.port or 5432}"]
        return None if self.why_no_sandbox else Sandbox(agent.guard, database.files, servers, lambda: self.own_files)

    def _terminal(self, sandbox: Sandbox | None) -> Tool:
        settings = self._agent.tool.get(TERMINAL, ToolSettings())
        return terminal_tool(
            self._secrets.environment(),
            sandbox,
            settings.timeout,
            self._agent.guard,
            setup=settings.setup,
            in_background=self._in_background,
            show_live=self._show_live,
        )

    def _show_live(self, run: RunContext, output: str) -> None:
        self._store.runs.show_live(run, mask(self._secrets.scrub(output))[-_LIVE_CHARS:])


def _choose_tools(agent: Agent, sets: dict[str, list[Tool]]) -> list[Tool]:
    singles = {tool.name: tool for tools in sets.values() for tool in tools}
    chosen: list[Tool] = []
    for entry in [*agent.tools, *(["update_plan"] if agent.plan_first else [])]:
        if isinstance(entry, Tool) or _hides_tool(entry):
            chosen.append(_usable(entry))
        elif isinstance(entry, str | Path) and str(entry).endswith(".py"):
            chosen += _tools_in(agent.path(entry))
        elif isinstance(entry, str) and (entry in sets or entry in singles):
            chosen += sets.get(entry) or [singles[entry]]
        elif callable(entry):
            raise PerdureError(f"tools: {signatures.name_of(entry)} is a plain function. Put @tool on it.")
        else:
            raise unknown_name("tools", str(entry), [*sets, *singles], "a set, a built-in tool or a .py file")
    return list({id(tool): tool for tool in chosen}.values())


def _tools_in(path: Path) -> list[Tool]:
    values = vars(load_module(path)).values()
    tools = [_usable(value) for value in values if isinstance(value, Tool) or _hides_tool(value)]
    if not tools:
        raise PerdureError(f"{path} has no tools. Put @tool on its functions, or name a method: refund = shop.refund")
    return tools


def _hides_tool(value: Any) -> bool:
    return isinstance(getattr(value, "__dict__", {}).get("__wrapped__"), Tool) if callable(value) else False


def _usable(tool: Any) -> Tool:
    if not isinstance(tool, Tool):
        raise PerdureError(f"tools: a decorator hides the tool {tool.__wrapped__.name}. Put @tool above the others.")
    if signatures.is_method(tool.function):
        raise PerdureError(f"tools: {tool.name} is a method. Take it from an object, not from its class.")
    return tool


def _mcp_toolset(agent: Agent, secrets: Secrets) -> "McpToolset | None":
    if not agent.mcp:
        return None
    require("mcp", "An [mcp] server")
    from perdure.toolsets.mcp.toolset import McpToolset

    return McpToolset(agent, secrets.environment())
