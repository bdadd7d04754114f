"""What the model is told of its agent and of the date: at the start, and again when either has changed."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from perdure.context import prompt
from perdure.context.view import Context
from perdure.protocol import prompts
from perdure.protocol.state import RunInput, RunState
from perdure.protocol.text import head_bytes
from perdure.protocol.transcript import Entry, Prompt, Said
from perdure.protocol.values import digest
from perdure.store.runs import RunContext, Runs
from perdure.threads import in_thread
from perdure.toolsets.skills import WORKSPACE_SKILLS, find_skills

from ..runtime import AgentRuntime


@dataclass
class Briefing:
    runtime: AgentRuntime
    run: RunContext
    given: RunInput
    state: RunState

    async def system_prompt(self) -> list[Entry]:
        """Nothing, if the run has this agent's already. A new one would cost it the provider's prompt cache."""
        runtime, run, warnings = self.runtime, self.run, list[str]()
        is_child = run.depth > 0 and not self.given.is_specialist
        lasting, is_own = await in_thread(self._lasting_parts, is_child, warnings)
        basis, context = digest(lasting, chars=10), await in_thread(Context.load, run.transcripts, self.state.head)
        if any(isinstance(entry, Prompt) and entry.basis == basis for entry in context.entries):
            return []
        for warning in warnings:
            await runtime.note(run, run.step, "warning", warning)
        profile, recalled = [], []
        if memory := runtime.toolbox.memory and runtime.toolbox.memory.of(run):
            profile, recalled = await memory.profile(), await memory.search(head_bytes(self.given.task, 4000))
            self.state.spent += memory.spent
        day, recalled = await in_thread(today, runtime, run), [each for each in recalled if each not in profile]
        parts = [*lasting, *prompt.volatile_tier(runtime.models[0].name, day, profile, recalled)]
        cite = runtime.agent.review in ("cited", "strict") and not is_child
        text = runtime.secrets.scrub("\n\n".join(filter(None, parts)))
        is_own = is_own and not (profile or recalled)
        return [Prompt(text=text, cite=cite, basis=basis, day=day.isoformat(), step=run.step, is_own=is_own)]

    def _lasting_parts(self, is_child: bool, warnings: list[str]) -> tuple[list[str], bool]:
        """With whether none of them comes from the workspace."""
        runtime, agent, workspace = self.runtime, self.runtime.agent, self.runtime.toolbox.workspace(self.run)
        skills = find_skills([*map(agent.path, agent.skills), workspace / WORKSPACE_SKILLS], warnings.append)
        tools = set(runtime.toolbox.gate(self.run).tools)
        notes = prompt.workspace_notes(workspace, runtime.models[0].window_tokens, warnings.append)
        parts = [
            *prompt.stable_tier(agent, tools, skills, runtime.answer_checks.schema, is_child),
            *runtime.toolbox.mcp_instructions,
            agent.instructions.strip(),
            notes,
        ]
        return parts, not (notes or (workspace / WORKSPACE_SKILLS).is_dir())


def date_note(runtime: AgentRuntime, run: RunContext, context: Context) -> list[Entry]:
    """A run may wait overnight, for an answer or for its next turn."""
    day = today(runtime, run).isoformat()
    if any(isinstance(entry, Said | Prompt) and entry.day == day for entry in reversed(context.entries)):
        return []
    return [Said(step=run.step, text=prompts.TODAY.format(date=day), source="perdure", lasting="note", day=day)]


def today(runtime: AgentRuntime, run: RunContext) -> date:
    """In the zone of the run's schedule, or else in the worker's."""
    if runtime.fixed_date:
        return runtime.fixed_date(run)
    zone = _zone_of(runtime.store.runs, run.transcripts.family) if "schedule" in run.labels else None
    return datetime.now(zone).date() if zone else date.today()


@lru_cache(1024)
def _zone_of(runs: Runs, family: str) -> ZoneInfo | None:
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(runs.input_of(runs.family(family)[0].uid).tz or "")
    return None
