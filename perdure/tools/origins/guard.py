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
from perdure.models.schemas import simplify
from perdure.protocol.text import count
from perdure.protocol.transcript import ToolCall
from perdure.protocol.values import digest
from perdure.protocol.waits import Origin
from perdure.store.runs import RunContext, Runs

from ..addresses import key_of
from ..targets import Target, scalars, targets_of_effect, targets_of_read
from ..tool import Tool
from .grounding import refusal_of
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
        self._known = [key_of(pattern) for pattern in agent.guard.known]
        sources = {name for tool in tools.values() for names in tool.sources.values() for name in names or ()}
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
        invented = [each for each in unsure if not self._tracer.origin_of(each, run)[1]]
        if invented and (refusal := refusal_of(invented, _listed(invented), tool, self._tools.values(), run)):
            return Doubts(refusal)
        return self._doubts([*invented, *bound, *doubted], invented, tool, run)

    def _targets_of(self, call: ToolCall, run: RunContext) -> list[Target]:
        if not (tool := self._tools.get(call.tool)) or tool.effect == "control":
            return []
        if tool.targets:
            return list(tool.targets(call.arguments, self._workspace_of(run)))
        if tool.effect == "read":
            return list(targets_of_read(call.arguments))
        return targets_of_effect(tool.name, call.arguments, tool.sources)

    def _is_known(self, target: Target, tool: Tool) -> bool:
        if any(fnmatchcase(target.key, pattern) for pattern in self._known):
            return True
        only_connects = tool.effect == "read" or tool.targets is not None
        is_host = only_connects and re.fullmatch(r"[\w.:\[\]-]+", target.key)
        return bool(is_host) and any(is_allowed(self._hosts, host) for host in (target.key, f"www.{target.key}"))

    def _doubts(self, targets: list[Target], invented: list[Target], tool: Tool, run: RunContext) -> Doubts:
        doubts, by_argument = Doubts(), dict[str, dict[str, Target]]()
        doubts.asks += [_NO_TARGET for each in targets if not each.argument]
        for target in (each for each in targets if each.argument):
            by_argument.setdefault(target.argument, {}).setdefault(target.key, target)
        ranked = [(rank, each) for same in by_argument.values() for rank, each in enumerate(same.values(), 1)]
        ranked.sort(key=lambda pair: pair[0])  # So that a long list cannot crowd out another argument.
        for rank, target in ranked[:_MAX_SHOWN]:
            origin, _ = self._tracer.origin_of(target, run)
            origin.value = masked_preview(str(target.value), _SHOWN_CHARS)
            doubts.origins[target.argument + f" ({rank})" * (rank > 1)] = origin
            doubts.asks.append(_reason(target, origin, tool, is_invented=target in invented))
        if rest := [each.key for _, each in ranked[_MAX_SHOWN:]]:
            doubts.asks.append(f"it has {count(len(rest), 'more value')} in doubt (#{digest(rest, chars=8)})")
        return doubts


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
        if was_used or target.key in knowledge.confirmed:
            return False
    return not _is_trusted(target, tool, knowledge) and target.key not in _fixed_keys(tool, target.argument)


def _fixed_keys(tool: Tool, argument: str) -> set[str]:
    """The values that the tool itself offers for this parameter."""

    def offered(node: Any) -> Iterator[Any]:
        for name, inner in (
            node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
        ):
            is_value = name in ("enum", "const", "default") and not isinstance(inner, dict)
            yield from scalars(inner) if is_value else offered(inner)

    return set(map(key_of, offered(simplify(tool.schema)["properties"].get(argument))))


def _reason(target: Target, origin: Origin, tool: Tool, *, is_invented: bool) -> str:
    named, sources = _listed([target]), _sources_of(target, tool)
    if is_invented and not origin.place:
        return f"{named} has no source: no person said it and no tool returned it"
    if not origin.place:
        return f"{named} cannot be traced to a person or a record, and the run has read outside text"
    if target.needs_person:
        return f"{named} came from {origin.place}, and this call needs a target that a person gave"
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
