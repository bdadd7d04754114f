"""The system prompt, built once for a run. What changes least comes first, so that prompt caches hit across runs."""

import json
import os
import platform
from collections.abc import Callable
from datetime import date
from pathlib import Path

from perdure.agent import Agent
from perdure.errors import ToolError
from perdure.protocol import prompts
from perdure.protocol.values import Json
from perdure.store.memories import Memory
from perdure.tools.results import fitting_chars
from perdure.toolsets.skills import Skill, any_case, read_markdown


def stable_tier(agent: Agent, tools: set[str], skills: list[Skill], schema: Json | None, is_child: bool) -> list[str]:
    review = "off" if is_child else agent.review
    parts = [f"{prompts.IDENTITY} {prompts.TOOL_USE}"]
    if tools & {"read_file", "write_file", "edit_file", "search_files", "terminal"}:
        parts.append(prompts.WORKSPACE.format(system=platform.system()))
    if agent.plan_first and not is_child:
        parts.append(prompts.PLAN_FIRST)
    if review in ("cited", "strict"):
        parts.append(prompts.CITE)
    if review == "strict":
        parts.append(prompts.CONFIRM)
    if schema and not is_child:
        parts.append(prompts.OUTPUT.format(schema=json.dumps(schema, ensure_ascii=False)))
    if skills:
        parts.append(prompts.SKILLS.format(index="\n".join(f"- {skill.name}: {skill.description}" for skill in skills)))
    return parts


def workspace_notes(workspace: Path, window_tokens: int, warn: Callable[[str], None]) -> str:
    """The workspace's AGENTS.md. What is left out of it is told to `warn`."""
    if not (path := min(workspace.glob(any_case("AGENTS.md")), default=None)):
        return ""
    try:
        target = Path(os.path.realpath(path))
        # In a cloned repository, a link could otherwise send any of the worker's files to the model.
        if not target.is_relative_to(workspace) and target.name.upper() not in ("AGENTS.MD", "CLAUDE.MD"):
            raise ToolError(f"It links to {target}, which is outside the workspace and is not named AGENTS.md.")
        notes = read_markdown(path).strip()
    except (ToolError, OSError) as error:
        warn(f"{path} is left out. {error}")
        return ""
    if len(notes) > (room := fitting_chars(notes, window_tokens // 5)):
        warn(f"{path} is too long for the model's window. It sees {room:,} of the {len(notes):,} characters.")
        notes = notes[:room] + prompts.NOTES_CUT
    return notes


def volatile_tier(model: str, today: date, profile: list[Memory], recalled: list[Memory]) -> list[str]:
    def listed(template: str, memories: list[Memory]) -> str:
        return template.format(memories="\n".join(memory.line for memory in memories)) if memories else ""

    return [
        listed(prompts.PROFILE, profile),
        listed(prompts.RECALLED, recalled),
        prompts.VOLATILE.format(date=today.isoformat(), model=model),
    ]
