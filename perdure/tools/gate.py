"""The gate that every call passes before it runs, whoever makes it."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from perdure.agent.settings import GuardSettings
from perdure.masking import Secrets, mask, masked_preview
from perdure.models.messages import ToolSpec
from perdure.models.schemas import Checker, simplify
from perdure.protocol.people import only_for
from perdure.protocol.placeholders import holds_placeholder
from perdure.protocol.state import Call, Refusal
from perdure.protocol.text import clean, map_text
from perdure.protocol.transcript import ToolCall
from perdure.protocol.values import Json, digest, explain
from perdure.protocol.waits import Origin
from perdure.store.objects import Transcripts
from perdure.store.runs import RunContext

from .origins.guard import OriginGuard
from .repairs import find_tool, nearest_names
from .signatures import context_names
from .tool import NAME, Tool, ToolContext
from .verbatim import has_masked, why_not_as_written, why_not_content

_INLINE_BYTES = 300
_INLINE_BYTES_TO_APPROVE = 4000
_REASON_CHARS = 500


@dataclass
class Vetted:
    request: ToolCall
    tool: Tool | None = None
    refusal: Refusal = ""
    message: str = ""
    asks: list[str] = field(default_factory=list)
    origins: dict[str, Origin] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)
    twins: list[str] = field(default_factory=list)
    barred: list[str] = field(default_factory=list)

    @property
    def signature(self) -> str:
        return digest(self.request.tool, self.request.arguments, chars=10)

    def as_call(self, transcripts: Transcripts) -> Call:
        """The small form that the workflow holds. Long or secret-looking arguments stay in the store."""
        request, tool = self.request, self.tool
        call = Call(id=request.id, tool=request.tool, effect=request.effect, twins=self.twins)
        call.asks, call.barred = list(dict.fromkeys(self.asks)), self.barred
        call.refusal, call.text, call.state = self.refusal, mask(self.message), "approval" if self.asks else "ready"
        call.origins = self.origins if self.asks else {}
        shown = tool.with_defaults(request.arguments) if tool and self.asks else request.arguments
        text = json.dumps(shown, ensure_ascii=False)
        fits = len(text.encode()) <= (_INLINE_BYTES_TO_APPROVE if self.asks else _INLINE_BYTES) and mask(text) == text
        call.arguments = shown if fits else _preview(shown)
        if not fits or shown != request.arguments:
            call.whole = transcripts.put_text(json.dumps(request.arguments, ensure_ascii=False))
        if tool:
            call.approvers = list(tool.approvers)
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
        origins: OriginGuard | None = None,
        context_of: Callable[[RunContext, Call, Json], ToolContext] | None = None,
        askers_of: Callable[[str], list[str]] = lambda _: [],
    ) -> None:
        self.tools, self._guard, self._secrets = tools, guard, secrets or Secrets()
        self._origins, self._context_of, self._askers_of = origins, context_of, askers_of
        self._checkers = {name: Checker(tool.schema, skips_unresolved=True) for name, tool in tools.items()}
        self.specs = [
            ToolSpec(name=name, description=tool.description, parameters=simplify(tool.schema))
            for name, tool in tools.items()
        ]

    def vet(
        self,
        call_id: str,
        name: str,
        written: Json,
        workspace: Path,
        run: RunContext | None = None,
        who: str = "",
        *,
        guesses: bool = False,
    ) -> Vetted:
        """`who` is the person who wrote the arguments. A model may have copied a placeholder, or a stranger's value.

        `guesses` says that the model is one which makes values up where it could look them up.
        """
        vetted = self._vet(call_id, name, written, workspace, run, who)
        vetted.request.refusal = vetted.refusal
        if run and self._origins and not (who or vetted.refusal):
            refused = self._origins.refuse_guess(vetted.request, run) if guesses else None
            doubts = refused or self._origins.judge(vetted.request, run)
            vetted.asks, vetted.origins = [*vetted.asks, *doubts.asks], doubts.origins
            if doubts.refusal:
                vetted.refusal, vetted.message, vetted.asks = "arguments", doubts.refusal, []
                vetted.request.refusal = "ungrounded"
        if run and vetted.tool and not vetted.refusal:
            vetted.barred = self.barred_from(vetted.tool, run)
        if vetted.tool and vetted.asks:
            filled = vetted.tool.with_made_defaults(vetted.request.arguments)
            if map_text(filled, self._secrets.scrub) == filled:
                vetted.request.arguments = filled
        return vetted

    def barred_from(self, tool: Tool, run: RunContext) -> list[str]:
        """Those who may not approve its calls in this run."""
        return self._askers_of(run.transcripts.family) if tool.approvers else []

    def _vet(self, call_id: str, name: str, written: Json, workspace: Path, run: RunContext | None, who: str) -> Vetted:
        arguments = map_text(written, self._secrets.scrub)
        tool = find_tool(name, self.tools, lambda tool: not self._validate(tool, arguments, [])[1])
        if not tool:
            sendable = name if NAME.fullmatch(name) else f"x_{re.sub(r'[^A-Za-z0-9_-]', '_', name)}"[:64]
            nearest = ", ".join(nearest_names(name, self.tools))
            message = f'There is no tool "{masked_preview(name, 80)}". The nearest names are: {nearest}.'
            return Vetted(ToolCall(id=call_id, tool=sendable, arguments=arguments), None, "name", message)
        repairs = [f'the name "{masked_preview(name, 80)}" became {tool.name}'] if name != tool.name else []
        arguments, problems = self._validate(tool, arguments, repairs)
        if problems and run and run.mode == "rehearsal" and holds_placeholder(arguments):
            problems = _problems_beside_placeholders(tool, arguments)
        vetted = Vetted(ToolCall(id=call_id, tool=tool.name, arguments=arguments, effect=tool.effect), tool)
        vetted.repairs = repairs
        has_effect = tool.effect in ("once", "idempotent")
        objection = why_not_as_written(written, self._secrets, has_effect)
        if run and has_effect and not (who or objection):
            objection = why_not_content(written, partial(has_masked, run))
        if objection or problems:
            vetted.refusal, vetted.message = "arguments", objection or f"The arguments are wrong: {'; '.join(problems)}"
        else:
            self._apply_guards(vetted, tool, workspace, run)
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
        return arguments, list(filter(None, [tool.why_unmeasured(arguments)]))

    def _apply_guards(self, vetted: Vetted, tool: Tool, workspace: Path, run: RunContext | None) -> None:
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
        wanted = self._ask_rule(vetted.request, tool, run) if callable(tool.approval) else tool.approval
        if isinstance(wanted, str) and wanted.strip():
            vetted.asks.append(masked_preview(self._secrets.scrub(wanted), _REASON_CHARS))
            wanted = False
        if (wanted or tool.name in self._guard.approve) and "" not in vetted.asks:
            vetted.asks.append("")
        vetted.asks += [only_for(tool.approvers)] * bool(tool.approvers)

    def _ask_rule(self, request: ToolCall, tool: Tool, run: RunContext | None) -> object:
        assert callable(tool.approval)
        try:
            keywords = tool.keywords(request.arguments)
            if run and self._context_of and (names := set(context_names(tool.approval)) - keywords.keys()):
                context = self._context_of(run, Call(id=request.id, tool=tool.name), request.arguments)
                keywords = keywords | dict.fromkeys(names, context)
            return tool.approval(**keywords)
        except Exception as error:
            return f"its approval rule raised {type(error).__name__}"


def _problems_beside_placeholders(tool: Tool, arguments: Json) -> list[str]:
    """A placeholder fits any type. What takes its place is checked when the call is applied."""
    known = tool.schema.get("properties", {})
    properties: Json = {name: {} if holds_placeholder(arguments.get(name)) else known[name] for name in known}
    return Checker(tool.schema | {"properties": properties}, skips_unresolved=True).problems(arguments)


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
