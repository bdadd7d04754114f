"""Tools that direct the loop. Each returns a verdict, and the workflow acts on it."""

from functools import cache
from typing import Annotated

from pydantic import AfterValidator, Field

from perdure.agent.team import Member
from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.limits import MAX_MESSAGE_BYTES, MAX_PIN_BYTES, check_size
from perdure.protocol.text import preview
from perdure.protocol.transcript import Compaction, Pin, Plan, Result, Stage
from perdure.protocol.values import Ref
from perdure.store.objects import Transcripts
from perdure.tools.tool import Function, Tool, ToolContext, from_function

_YEAR_SECONDS = 365 * 86400


def _words(max_bytes: int) -> AfterValidator:
    def check(text: str) -> str:
        if not text.strip():
            raise ValueError("must not be empty")
        return check_size("It", text, max_bytes)

    return AfterValidator(check)


def ask_user(question: Annotated[str, _words(MAX_MESSAGE_BYTES // 8)]) -> CallOutcome:
    """Ask the user something that only they can tell you, and wait for the answer."""
    return CallOutcome(verdict="question", text=question)


def sleep(seconds: Annotated[float, Field(gt=0, le=_YEAR_SECONDS)]) -> CallOutcome:
    """Wait, for example between polls. A message from the user ends the wait early."""
    return CallOutcome(verdict="sleep", delay_seconds=seconds)


def delegate_task(task: Annotated[str, _words(MAX_MESSAGE_BYTES // 4)]) -> CallOutcome:
    """Give a task to a helper that has your tools but sees only `task`. Calls in one reply run side by side."""
    return CallOutcome(verdict="delegate", text=task)


def delegation(specialists: dict[str, Member], offers_copy: bool) -> Tool:
    """`delegate_task`, with a choice of agents."""

    def delegate_task(task: Annotated[str, _words(MAX_MESSAGE_BYTES // 4)], agent: str = "") -> CallOutcome:
        return CallOutcome(verdict="delegate", text=task, queue=specialists[agent].queue if agent else "")

    tool = from_function(delegate_task, "control")
    tool.schema["properties"]["agent"] = {"type": "string", "enum": list(specialists)}
    tool.schema["required"] = ["task"] if offers_copy else ["task", "agent"]
    lines = [f"- {name}: {member.agent.description}".rstrip(": ") for name, member in specialists.items()]
    tool.description = "\n".join([prompts.DELEGATE, *lines, *[prompts.DELEGATE_TO_COPY] * offers_copy])
    return tool


def pin(text: Annotated[str, _words(MAX_PIN_BYTES // 4)]) -> CallOutcome:
    """Keep a short finding or constraint in view for the rest of the task."""
    return CallOutcome(result=Result(text="Pinned."), entry=Pin(text=text, source="model"))


@cache  # A tool takes milliseconds to make, and each agent of a worker needs these.
def control(function: Function) -> Tool:
    return from_function(function, "control")


@cache
def planner(max_stages: int, check_stages: bool) -> Tool:
    def update_plan(
        context: ToolContext, stages: Annotated[list[Stage], Field(min_length=1, max_length=max_stages)], reason: str
    ) -> CallOutcome:
        """Set your whole plan, in a few coarse stages, and say why it changed. Skip this for a simple task."""
        stages = [Stage(title=preview(stage.title, 200), status=stage.status) for stage in stages]
        before = plan_at(context.internals.run.transcripts, context.internals.run.head)
        finished_one = any(stage.status == "done" and stage not in before for stage in stages)
        result = Result(text="The plan is updated.", note=prompts.STAGE_CHECK if check_stages and finished_one else "")
        return CallOutcome(result=result, entry=Plan(stages=stages, reason=preview(reason, 500)))

    return from_function(update_plan, "control")


def plan_at(transcripts: Transcripts, head: Ref) -> list[Stage]:
    for entry in transcripts.entries_back(head):
        if isinstance(entry, Plan | Compaction):
            return entry.stages if isinstance(entry, Plan) else entry.plan
    return []
