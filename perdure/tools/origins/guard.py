"""The rule: which targets pass, and what a person or the model is told of the others."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from perdure.agent import Agent
from perdure.hosts import is_allowed
from perdure.masking import masked_preview
from perdure.models.messages import as_dict
from perdure.models.schemas import simplify
from perdure.protocol.text import count
from perdure.protocol.transcript import ToolCall
from perdure.protocol.values import digest
from perdure.protocol.waits import Origin
from perdure.store.runs import RunContext, Runs

from ..targets.addresses import as_address
from ..targets.finding import Target, scalars, targets_of_effect, targets_of_read
from ..targets.spelling import folded, key_of
from ..tool import Tool
from .grounding import is_atom, refusal_of, refusal_of_guess
from .knowledge import Knowledge
from .tracing import Tracer

_MAX_SHOWN = 6
_SHOWN_CHARS = 200
_NO_TARGET = "it names no target that a person gave, and the run has read outside text"


@dataclass
class Doubts:
    refusal: str = ""
    """For the model, if it has made a grounded value up."""
    asks: list[str] = field(default_factory=list)
    origins: dict[str, Origin] = field(default_factory=dict)


class OriginGuard:
    def __init__(
        self, agent: Agent, tools: Mapping[str, Tool], runs: Runs, workspace_of: Callable[[RunContext], Path]
    ) -> None:
        self._tools, self._workspace_of, self._hosts = tools, workspace_of, agent.guard.allow_hosts
        self._known = agent.guard.known
        sources = {name for tool in tools.values() for name in tool.source_tools}
        self._tracer = Tracer(runs, agent.instructions, sources, self._targets_of)

    def judge(self, call: ToolCall, run: RunContext) -> Doubts:
        tool = self._tools[call.tool]
        targets = [each for each in self._targets_of(call, run) if not self._is_known(each, tool)]
        grounded = [Target(name, value, "id") for name in tool.sources for value in scalars(call.arguments.get(name))]
        grounded = [each for each in dict.fromkeys(grounded) if not self._is_known(each, tool)]
        if not (targets or grounded):
            return Doubts()
        with self._tracer.knowledge(run) as knowledge:
            unsure = [each for each in grounded if not _is_trusted(each, tool, knowledge)]
            bound = [each for each in unsure if _sources_of(each, tool) is not None]
            doubted = [each for each in targets if knowledge.has_read_outside and _is_in_doubt(each, tool, knowledge)]
            read_back = {each.key for each in [*bound, *doubted]} & knowledge.read_back
        traces = self._tracer.trace(unsure, run)
        invented = [each for each in unsure if not traces[each].has_source]
        if invented and (refusal := refusal_of(invented, _listed(invented), tool, self._tools.values(), run)):
            return Doubts(refusal)
        doubts = Doubts(asks=[_NO_TARGET for each in doubted if not each.argument])
        ranked = _ranked([each for each in [*invented, *bound, *doubted] if each.argument])
        traces |= self._tracer.trace({each for _, each in ranked[:_MAX_SHOWN]} - traces.keys(), run)
        for rank, each in ranked[:_MAX_SHOWN]:
            origin = doubts.origins[each.argument + f" ({rank})" * (rank > 1)] = traces[each].origin
            origin.value = masked_preview(str(each.value), _SHOWN_CHARS)
            doubts.asks.append(
                _reason(each, origin, tool, is_invented=each in invented, is_read_back=each.key in read_back)
            )
        if rest := [each.key for _, each in ranked[_MAX_SHOWN:]]:
            doubts.asks.append(f"it has {count(len(rest), 'more value')} in doubt (#{digest(rest, chars=8)})")
        return doubts

    def refuse_guess(self, call: ToolCall, run: RunContext) -> Doubts | None:
        """For a model on rails: as if an effect's required words and figures were grounded, but nobody is asked."""
        tool = self._tools[call.tool]
        if tool.effect not in ("once", "idempotent") or tool.is_built_in or tool.sources:
            return None
        needed = ((name, call.arguments.get(name)) for name in tool.schema.get("required", ()))
        values = [Target(name, each, "id") for name, value in needed for each in scalars(value) if is_atom(each)]
        free = [
            each for each in values if not (each.key in _fixed_keys(tool, each.argument) or self._is_known(each, tool))
        ]
        guessed = [each for each, trace in self._tracer.trace(free, run).items() if not trace.has_source]
        refusal = guessed and refusal_of_guess(guessed, _listed(guessed), tool, self._tools.values(), run)
        return Doubts(refusal) if refusal else None

    def _targets_of(self, call: ToolCall, run: RunContext) -> list[Target]:
        if not (tool := self._tools.get(call.tool)) or tool.effect == "control":
            return []
        if tool.targets:
            return list(tool.targets(call.arguments, self._workspace_of(run)))
        if tool.effect == "read":
            return list(targets_of_read(call.arguments))
        return targets_of_effect(tool.name, call.arguments, tool.sources, tool.schema.get("required", ()))

    def _is_known(self, target: Target, tool: Tool) -> bool:
        if any(_matches(target, pattern) for pattern in self._known):
            return True
        only_connects = tool.effect == "read" or tool.targets is not None
        is_host = only_connects and re.fullmatch(r"[\w.:\[\]-]+", target.key)
        return bool(is_host) and any(is_allowed(self._hosts, host) for host in (target.key, f"www.{target.key}"))


def _matches(target: Target, pattern: str) -> bool:
    """In a pattern for addresses, `*` covers one address and no list of them."""
    if ("@" in pattern or pattern.startswith("*.")) and "*" in pattern and not as_address(folded(str(target.value))):
        return False
    if re.fullmatch(r"\+?[a-zA-Z]{0,2}\d[\d ()-]* [\w ()*?-]*", pattern) and "*" in pattern:  # As in "+44 20 *".
        pattern = re.sub("[ +()-]", "", pattern)
    return fnmatchcase(target.key, key_of(pattern.removeprefix("+") if "*" in pattern else pattern))


def _is_trusted(target: Target, tool: Tool, knowledge: Knowledge) -> bool:
    """Whether a person stands behind it, or a source that is good enough for it."""
    if (tool.name, target.key) in knowledge.approved:
        return True
    if (sources := _sources_of(target, tool)) is not None:
        is_sourced = any(knowledge.came_from(source, target) for source in sources)
    else:
        is_sourced = not target.needs_person and knowledge.is_record(target)
    return is_sourced or knowledge.was_said(target)


def _sources_of(target: Target, tool: Tool) -> Sequence[str] | None:
    """The tools that `grounded` names for it."""
    return None if target.role == "mention" else tool.sources.get(target.argument)


def _is_in_doubt(target: Target, tool: Tool, knowledge: Knowledge) -> bool:
    if not target.needs_person:
        was_used = not knowledge.used.isdisjoint([("party", target.key), (target.role, target.key)])
        if was_used or knowledge.is_confirmed(target):
            return False
    return not _is_trusted(target, tool, knowledge) and target.key not in _fixed_keys(tool, target.argument)


def _fixed_keys(tool: Tool, argument: str) -> set[str]:
    """The values that the tool itself offers for this parameter."""

    def offered(node: Any) -> Iterator[Any]:
        parts = dict(enumerate(node)) if isinstance(node, list) else as_dict(node)
        for name, inner in parts.items():
            is_value = name in ("enum", "const", "default") and not isinstance(inner, dict)
            yield from scalars(inner) if is_value else offered(inner)

    return set(map(key_of, offered(simplify(tool.schema)["properties"].get(argument))))


def _ranked(targets: list[Target]) -> list[tuple[int, Target]]:
    """Each argument's first value leads, so that a long list cannot crowd out another argument."""
    by_argument = dict[str, dict[str, Target]]()
    for target in targets:
        by_argument.setdefault(target.argument, {}).setdefault(target.key, target)
    ranked = ((rank, each) for same in by_argument.values() for rank, each in enumerate(same.values(), 1))
    return sorted(ranked, key=lambda pair: pair[0])


def _reason(target: Target, origin: Origin, tool: Tool, *, is_invented: bool, is_read_back: bool) -> str:
    named, sources = _listed([target]), _sources_of(target, tool)
    if is_invented and not origin.place:
        return f"{named} has no source: no person said it and no tool returned it"
    if not origin.place:
        return f"{named} cannot be traced to a person or a record, and the run has read outside text"
    if target.needs_person:
        return f"{named} came from {origin.place}, and this call needs a target that a person gave"
    if is_read_back:
        return f"{named} came from {origin.place}, and a record had it only after the model had written it"
    if sources is not None:
        return f"{named} came from {origin.place}, and must come from {' or '.join(['a person', *sources])}"
    return f"{named} came from {origin.place}, and no person or record gave it"


def _listed(targets: Iterable[Target]) -> str:
    """An `approve --always` holds for this text, so two long values must not share one."""
    text = ", ".join(
        f"{json.dumps(each.value, ensure_ascii=False)} in {each.argument}"
        if each.role == "mention"
        else f"{each.argument} = {json.dumps(each.value, ensure_ascii=False)}"
        for each in targets
    )
    shown = masked_preview(text, _SHOWN_CHARS)
    return shown if shown == text else f"{shown} (#{digest(text, chars=8)})"
