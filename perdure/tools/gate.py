"""The gate that every call passes before it runs, whoever makes it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from perdure.agent.settings import GuardSettings
from perdure.masking import Secrets, mask, masked_preview
from perdure.models.messages import ToolSpec
from perdure.models.schemas import Checker, simplify
from perdure.protocol import prompts
from perdure.protocol.state import Call
from perdure.protocol.text import clean, map_text
from perdure.protocol.transcript import ToolCall
from perdure.protocol.values import Json, digest, explain
from perdure.store.objects import Transcripts
from perdure.store.runs import RunContext, Runs

from .grounding import likely_lookups, listed, unsourced
from .repairs import find_tool, nearest_names
from .tool import NAME, Tool
from .verbatim import has_masked, why_not_as_written, why_not_content

_INLINE_BYTES = 300
_INLINE_BYTES_TO_APPROVE = 4000


@dataclass
class Vetted:
    request: ToolCall
    tool: Tool | None = None
    refusal: Literal["", "name", "arguments", "blocked"] = ""
    message: str = ""
    asks: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    twins: list[str] = field(default_factory=list)

    @property
    def signature(self) -> str:
        return digest(self.request.tool, self.request.arguments, chars=10)

    def as_call(self, transcripts: Transcripts) -> Call:
        """The small form that the workflow holds. Long or secret-looking arguments stay in the store."""
        request, tool = self.request, self.tool
        call = Call(id=request.id, tool=request.tool, effect=request.effect, twins=self.twins, asks=self.asks)
        call.refusal, call.text, call.state = self.refusal, mask(self.message), "approval" if self.asks else "ready"
        shown = tool.with_defaults(request.arguments) if tool and self.asks else request.arguments
        text = json.dumps(shown, ensure_ascii=False)
        fits = len(text.encode()) <= (_INLINE_BYTES_TO_APPROVE if self.asks else _INLINE_BYTES) and mask(text) == text
        call.arguments = shown if fits else _preview(shown)
        if not fits or shown != request.arguments:
            call.whole = transcripts.put_text(json.dumps(request.arguments, ensure_ascii=False))
        if tool:
            call.tool_version = tool.version if self.asks or tool.effect in ("once", "idempotent") else ""
            call.reuse_key = self.signature if tool.effect == "read" and tool.reuse else ""
            call.interruptible = tool.effect in ("read", "control") or tool.runs_detached
        return call


def arguments_of(call: Call, transcripts: Transcripts) -> Json:
    return json.loads(transcripts.text(call.whole)) if call.whole else call.arguments


def _preview(arguments: Json) -> Json:
    def shorten(value: object) -> object:
        return value if isinstance(value, int | float | None) else masked_preview(str(value), 80)

    return {name[:40]: shorten(value) for name, value in list(arguments.items())[:6]}


class Gate:
    def __init__(
        self,
        tools: Mapping[str, Tool],
        guard: GuardSettings,
        secrets: Secrets | None = None,
        runs: Runs | None = None,
    ) -> None:
        self.tools, self._guard, self._secrets = tools, guard, secrets or Secrets()
        self._runs = runs
        self._checkers = {name: Checker(tool.schema, skips_unresolved=True) for name, tool in tools.items()}
        self.specs = [
            ToolSpec(name=name, description=tool.description, parameters=simplify(tool.schema))
            for name, tool in tools.items()
        ]

    def vet(self, call_id: str, name: str, written: Json, workspace: Path, run: RunContext | None = None) -> Vetted:
        """`run` is given for a call of the model's, which may have copied a placeholder or invented a value."""
        vetted = self._vet(call_id, name, written, workspace, run)
        vetted.request.refusal = vetted.refusal
        if run and vetted.tool and vetted.tool.grounded and not vetted.refusal:
            self._check_sources(vetted, vetted.tool, run)
        if vetted.tool and vetted.asks:
            filled = vetted.tool.with_made_defaults(vetted.request.arguments)
            if map_text(filled, self._secrets.scrub) == filled:
                vetted.request.arguments = filled
        return vetted

    def _check_sources(self, vetted: Vetted, tool: Tool, run: RunContext) -> None:
        """A value with no source is refused once. If the model insists on it, a person decides."""
        if not (missing := unsourced(vetted.request, tool.grounded, run, self._runs)):
            return
        if all(value.was_refused for value in missing):
            vetted.asks = [*vetted.asks, f"{listed(missing)} has no source: no person said it and no tool returned it"]
        else:
            vetted.refusal, vetted.request.refusal, vetted.asks = "arguments", "ungrounded", []
            lookups = ", ".join(likely_lookups(tool, self.tools.values()))
            hint = prompts.LOOK_UP_WITH.format(tools=lookups) if lookups else ""
            vetted.message = prompts.UNGROUNDED.format(values=listed(missing), tools=hint)
            if any(each.is_figure for each in missing):  # Told this of a name, a small model repeats its guess.
                vetted.message += prompts.IF_COMPUTED

    def _vet(self, call_id: str, name: str, written: Json, workspace: Path, run: RunContext | None) -> Vetted:
        arguments = map_text(written, self._secrets.scrub)
        tool = find_tool(name, self.tools, lambda tool: not self._validate(tool, arguments, [])[1])
        if not tool:
            sendable = name if NAME.fullmatch(name) else f"x_{re.sub(r'[^A-Za-z0-9_-]', '_', name)}"[:64]
            nearest = ", ".join(nearest_names(name, self.tools))
            message = f'There is no tool "{masked_preview(name, 80)}". The nearest names are: {nearest}.'
            return Vetted(ToolCall(id=call_id, tool=sendable, arguments=arguments), None, "name", message)
        repairs = [f'the name "{masked_preview(name, 80)}" became {tool.name}'] if name != tool.name else []
        arguments, problems = self._validate(tool, arguments, repairs)
        vetted = Vetted(ToolCall(id=call_id, tool=tool.name, arguments=arguments, effect=tool.effect), tool)
        vetted.repairs = repairs
        has_effect = tool.effect in ("once", "idempotent")
        objection = why_not_as_written(written, self._secrets, has_effect)
        if run and has_effect and not objection:
            objection = why_not_content(written, partial(has_masked, run))
        if objection or problems:
            vetted.refusal, vetted.message = "arguments", objection or f"The arguments are wrong: {'; '.join(problems)}"
        else:
            self._apply_guards(vetted, tool, workspace)
        return vetted

    def _validate(self, tool: Tool, arguments: Json, repairs: list[str]) -> tuple[Json, list[str]]:
        checker = self._checkers[tool.name]
        arguments = map_text(checker.coerce(arguments, repairs), clean)
        if problems := checker.problems(arguments):
            return arguments, problems
        try:
            tool.keywords(arguments)
        except Exception as error:  # A user's validator may raise anything.
            return arguments, [explain(error) if isinstance(error, ValueError) else repr(error)]
        return arguments, []

    def _apply_guards(self, vetted: Vetted, tool: Tool, workspace: Path) -> None:
        arguments = vetted.request.arguments
        if tool.guard:
            verdict = tool.guard(arguments, workspace)
            if verdict.blocked:
                vetted.refusal, vetted.message = "blocked", verdict.blocked
                return
            if verdict.mistake:
                vetted.refusal, vetted.message = "arguments", verdict.mistake
                return
            vetted.asks = verdict.risks
        try:
            wanted = tool.approval(**tool.keywords(arguments)) if callable(tool.approval) else tool.approval
        except Exception as error:
            vetted.asks.append(f"its approval rule raised {type(error).__name__}")
            wanted = False
        if (wanted or tool.name in self._guard.approve) and "" not in vetted.asks:
            vetted.asks.append("")


def merge_duplicates(calls: list[Vetted]) -> list[Vetted]:
    """Identical calls run once, unless a call with an effect stands between them."""
    distinct: list[Vetted] = []
    earlier: dict[str, Vetted] = {}
    for call in calls:
        if first := earlier.get(call.signature):
            first.twins.append(call.request.id)
            call.repairs.append(f"the same as {first.request.id}, so it runs once")
            continue
        if call.request.effect != "read":
            earlier = {}
        distinct.append(earlier.setdefault(call.signature, call))
    return distinct
