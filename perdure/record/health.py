"""Signs of an unhealthy run, each with its steps and a remedy."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from perdure.protocol.text import preview

from .steps import Step

_THINKING_STEPS = 4
_THINKING_CHARS = 800
_SAME_TOOL_STEPS = 10
_SAME_ERROR_TIMES = 3
_OUTSIZED_CHARS = 50_000
_JUMP_TOKENS = 2000


@dataclass
class Finding:
    what: str
    steps: list[int]
    remedy: str

    @property
    def where(self) -> str:
        first, last = self.steps[0], self.steps[-1]
        if len(self.steps) > 2 and self.steps == list(range(first, last + 1)):
            return f"steps {first} to {last}"
        listed = ", ".join(map(str, self.steps[:8])) + ", …" * (len(self.steps) > 8)
        return f"step{'s' * (len(self.steps) > 1)} {listed}"


def findings(steps: list[Step]) -> list[Finding]:
    steps = [step for step in steps if step.reply]
    checks = (_growing_thinking, _one_tool, _same_error, _outsized_results, _context_jumps)
    return [finding for check in checks for finding in check(steps)]


def _growing_thinking(steps: list[Step]) -> Iterator[Finding]:
    def acts(step: Step) -> bool:
        return any(call.request.effect in ("once", "idempotent") and not call.failed for call in step.calls)

    streaks: list[list[Step]] = []
    for step in steps:
        if acts(step):
            streaks.append([])
        elif streaks and streaks[-1] and len(step.thinking) > len(streaks[-1][-1].thinking):
            streaks[-1].append(step)
        else:
            streaks.append([step])
    for streak in streaks:
        if len(streak) >= _THINKING_STEPS and len(streak[-1].thinking) > max(
            _THINKING_CHARS, 2 * len(streak[0].thinking)
        ):
            remedy = "The task may be unclear, or a tool missing. Steer it with a concrete next step."
            yield Finding("Thinking grows without action", [step.number for step in streak], remedy)


def _one_tool(steps: list[Step]) -> Iterator[Finding]:
    for tools, group in groupby(steps, lambda step: {call.request.tool for call in step.calls if not call.who}):
        if len(tools) == 1 and len(numbers := [step.number for step in group]) >= _SAME_TOOL_STEPS:
            remedy = "Let it take a batch, or add the `code` set so that one script makes the calls."
            yield Finding(f"Only {next(iter(tools))} is used, step after step", numbers, remedy)


def _same_error(steps: list[Step]) -> Iterator[Finding]:
    errors: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for step in steps:
        for call in (call for call in step.calls if call.failed):
            line = preview(call.text.partition("\n")[0], 100)
            errors[call.request.tool, re.sub(r"\d+", "0", line)].append((step.number, line))
    for (tool, _), seen in errors.items():
        if len(seen) >= _SAME_ERROR_TIMES:
            remedy = "Mend the tool, or make its error and description say what to do instead."
            yield Finding(f"{tool} fails again and again: {seen[0][1]}", sorted({number for number, _ in seen}), remedy)


def _outsized_results(steps: list[Step]) -> Iterator[Finding]:
    outsized = [(call.chars, step.number) for step in steps for call in step.calls if call.chars > _OUTSIZED_CHARS]
    if outsized:
        what = f"An outsized result, of up to {max(outsized)[0]:,} characters"
        remedy = "Have the tool filter, page or summarise before it returns."
        yield Finding(what, sorted({number for _, number in outsized}), remedy)


def _context_jumps(steps: list[Step]) -> Iterator[Finding]:
    jumps = [
        after.number
        for before, after in pairwise(steps)
        if after.context_tokens - before.context_tokens > max(_JUMP_TOKENS, before.context_tokens // 2)
    ]
    if jumps:
        remedy = "Look at the results of the step before. Ask for less at a time, or delegate the reading."
        yield Finding("The context jumps in size", jumps, remedy)
