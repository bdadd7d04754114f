"""Tools with the settings that the agent file gives them. A guard on what does not exist would guard nothing."""

import difflib
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from perdure.agent import Agent
from perdure.agent.settings import ToolSettings
from perdure.errors import PerdureError
from perdure.protocol.quotas import CALLS
from perdure.tools.tool import Tool
from perdure.toolsets.terminal.tool import TERMINAL


def configure(agent: Agent, tools: list[Tool], known: Container[str], team: Sequence[Agent]) -> dict[str, Tool]:
    """By name. `known` has the tools that an MCP server may offer again."""
    by_name: dict[str, Tool] = {}
    for tool in tools:
        if by_name.setdefault(tool.name, tool) is not tool:
            raise PerdureError(f'Two tools are named {tool.name}. Rename one with @tool(name="…").')
    for key, names in (("guard.approve", agent.guard.approve), ("tool", agent.tool)):
        if missing := next((name for name in names if name not in by_name and name not in known), None):
            raise unknown_name(key, missing, by_name, "one of this agent's tools")
    servers = [(server.url, server.command) for server in agent.mcp.values()]
    place = f"{agent.workspace} {agent.tool.get(TERMINAL, ToolSettings()).setup} {servers}"
    for name, tool in by_name.items():
        by_name[name] = tool = _with_controls(_with_settings(tool, agent.tool.get(name)), team)
        if missing := next((each for each in tool.source_tools if each not in by_name and each not in known), None):
            raise unknown_name(f"tool.{name}.grounded", missing, by_name, "one of this agent's tools")
    return {name: replace(tool, place=place) for name, tool in by_name.items()}


def _with_settings(tool: Tool, settings: ToolSettings | None) -> Tool:
    if not settings:
        return tool
    key, parameters = f"tool.{tool.name}", tool.schema.get("properties", {})
    if settings.effect and tool.effect == "control":
        raise PerdureError(f"{key}.effect: this tool only directs the loop, so it has no effect to set.")
    if settings.effect not in (None, "once") and tool.key:
        raise PerdureError(f"{key}.effect: this tool has a key, so its effect stays once.")
    if settings.setup is not None and not (tool.name == TERMINAL and tool.runs_detached):
        raise PerdureError(f"{key}.setup: only the built-in terminal has a setup. Put it under [tool.terminal].")
    if unknown := [each for each in settings.grounded or [] if each not in parameters]:
        raise unknown_name(f"{key}.grounded", unknown[0], parameters, "one of its parameters")
    changes = settings.model_dump(exclude_none=True, exclude={"setup"})
    if (timeout := changes.pop("timeout", None)) and not tool.runs_detached:
        changes["timeout_seconds"] = timeout
    return replace(tool, **changes)


def _with_controls(tool: Tool, team: Sequence[Agent]) -> Tool:
    """If it has no `approvers` or `limit` of its own, its team's hold, or delegating would get round them."""
    settings = [agent.tool[tool.name] for agent in team if tool.name in agent.tool]
    approvers = tool.approvers or next(filter(None, (each.approvers for each in settings)), ())
    limit = tool.limit or next(filter(None, (each.limit for each in settings)), ())
    if not (approvers or limit):
        return tool
    # A call that a rehearsal makes in its copy is never made for real, so nothing would approve or count it.
    tool = replace(tool, approvers=approvers, limit=limit, is_confined=None)
    key, parameters = f"tool.{tool.name}.limit", tool.schema.get("properties", {})
    if limit and tool.effect not in ("once", "idempotent"):
        raise PerdureError(f"{key}: only calls with an effect are counted. To slow a read down, give it a `rate`.")
    if unknown := [quota.of for quota in tool.quotas if quota.of != CALLS and quota.of not in parameters]:
        raise unknown_name(key, unknown[0], [*parameters, CALLS], "one of its parameters")
    return tool


def unknown_name(key: str, name: str, known: Iterable[str], expected: str) -> PerdureError:
    close = difflib.get_close_matches(name, list(known), 1)
    hint = f'Did you mean "{close[0]}"?' if close else f"The choices are: {', '.join(known)}."
    return PerdureError(f'{key}: "{name}" is not {expected}. {hint}')
