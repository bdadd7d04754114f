"""Compaction: a smaller context for the model. Nothing is deleted, and `read_result` still opens any result."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from perdure.agent.settings import ContextSettings
from perdure.protocol import prompts
from perdure.protocol.text import map_text, preview
from perdure.protocol.transcript import Action, Compaction, Entry, Event, Pin, Plan, Reply, Result, Said, calls_of
from perdure.tools.results import clip, fitting_chars

from .pins import extract_pins, settle_pins
from .utility import Unavailable, Utility
from .view import Context

Step = list[Entry]
"""A reply and all that followed it, so a call and its result are never parted."""

_STUB_CHARS = 160
_OLD_TEXT_CHARS = 300
_REREAD_CHARS = 1500


@dataclass
class Window:
    tokens: int
    settings: ContextSettings

    @property
    def full_tokens(self) -> int:
        """The most that a request may hold, with room for the reply."""
        return self.tokens - min(self.tokens // 6, 32_000)

    @property
    def threshold_tokens(self) -> int:
        return min(self.full_tokens, int(self.tokens * self.settings.compact_at))

    def is_sliding_due(self, context: Context) -> bool:
        keep = self.settings.keep_steps
        if not keep:
            return False
        batch = max(2, keep)
        return _steps_in(context.since) >= batch and _steps_in(context.entries) >= keep + batch

    def is_due(self, context: Context, tokens: int) -> bool:
        steps = _steps_in(context.entries)
        # Where the threshold cannot be reached, the context must first grow again. Else every step would compact.
        # After a failure of the summariser it must grow more, which gives that time to recover.
        base = context.base
        pause = (self.full_tokens - base.after_tokens) * 3 // 4 if base.problem else 0
        has_grown = not base.kept or tokens - base.after_tokens >= max(self.threshold_tokens // 4, pause)
        is_large = tokens > self.threshold_tokens and steps > 1 and has_grown
        return is_large or (tokens > self.full_tokens and steps > 0) or self.is_sliding_due(context)


def _steps_in(entries: list[Entry]) -> int:
    return sum(isinstance(entry, Reply) and entry.use == "step" for entry in entries)


class Compactor:
    def __init__(self, context: Context, window: Window, measure: Callable[[Context], int], utility: Utility) -> None:
        self._context, self._window, self._measure, self._utility = context, window, measure, utility
        self._opening, self._steps = _split(context.entries)
        plans = [entry.stages for entry in context.since if isinstance(entry, Plan)]
        self._base = context.base.model_copy(update={"plan": plans[-1] if plans else context.base.plan, "problem": ""})

    async def compact(self, overflowed: bool) -> Compaction:
        window, before = self._window, self._measure(self._context)
        # An overflow shows that our count is too low, so the limits are not to be trusted.
        full = min(window.full_tokens, before * 7 // 10) if overflowed else window.full_tokens
        await self._gather_pins()
        keep = 1 if overflowed else self._steps_to_keep()
        old, latest = self._steps[:-keep], self._steps[-keep:]
        stubs = [_compressed(step) for step in old]
        floor = self._tokens(_peoples_messages(old) + latest)
        halfway = floor + max(0, min(full, window.threshold_tokens) - floor) // 2
        steps = stubs + latest
        if old and (window.is_sliding_due(self._context) or self._tokens(steps) > halfway):
            try:
                self._base.summary = await self._fold(old)
                steps = _peoples_messages(old) + latest
            except Unavailable as error:
                self._base.problem = str(error)
                steps = self._set_aside(stubs, latest, max(floor, min(full, window.threshold_tokens)))
        compacted = self._with(self._squeeze(steps, full))
        return compacted.base.model_copy(update={"before_tokens": before, "after_tokens": self._measure(compacted)})

    async def _gather_pins(self) -> None:
        base, entries = self._base, self._context.entries
        said = [entry for entry in entries if _is_from_person(entry) and isinstance(entry, Said)]
        found = await extract_pins(said[base.mined :], self._utility)
        base.pins = settle_pins([*base.pins, *(entry for entry in entries if isinstance(entry, Pin)), *found])
        base.mined = len(said)

    def _steps_to_keep(self) -> int:
        """As many of the latest steps as the sliding window names, or else as fit in a fifth of the threshold."""
        window, keep = self._window, 1
        most = min(window.settings.keep_steps or 20, len(self._steps) - 1)
        room = (
            window.threshold_tokens if window.settings.keep_steps else self._tokens([]) + window.threshold_tokens // 5
        )
        while keep < most and self._tokens(self._steps[-keep - 1 :]) <= room:
            keep += 1
        return keep

    async def _fold(self, old: list[Step]) -> str:
        summary, room = self._base.summary, min(self._window.tokens, self._utility.window_tokens) // 8
        instructions = prompts.SUMMARISE.format(words=min(room // 2, 1000))
        task = preview(self._context.task, 400)
        for steps in self._utility.chunks([line for step in old for line in self._lines(step)]):
            text = prompts.SUMMARISE_INPUT.format(
                task=task, summary=summary and prompts.SUMMARY.format(summary=summary), steps=steps
            )
            summary = await self._utility.ask(instructions, text)
            summary = summary[: fitting_chars(summary, room)]
        return summary

    def _lines(self, step: Step) -> list[str]:
        lines = []
        for entry in step:
            if isinstance(entry, Reply | Said):
                lines.append(f"{'Agent' if isinstance(entry, Reply) else 'User'}: {entry.text}" if entry.text else "")
            for call in calls_of(entry):
                lines.append(f"[{call.id}] {call.tool} {preview(json.dumps(call.arguments, ensure_ascii=False), 400)}")
            if isinstance(entry, Result):
                text = self._context.transcripts.shown(entry)
                text = text if entry.keep_chars is None else clip(text, _REREAD_CHARS, entry.call)
                lines.append(f"[{entry.call}] {'returned' if entry.ok else 'failed'}: {text}")
        return list(filter(None, lines))

    def _set_aside(self, stubs: list[Step], latest: list[Step], room: int) -> list[Step]:
        """With no summary to be had, leave out the oldest stubs if even they do not fit."""
        dropped = 0
        while (
            dropped < len(stubs) and self._tokens(_peoples_messages(stubs[:dropped]) + stubs[dropped:] + latest) > room
        ):
            dropped += max(1, (len(stubs) - dropped) // 3)
        if dropped:
            note = prompts.SET_ASIDE.format(last=self._steps[dropped - 1][0].step)
            self._base.summary = f"{self._base.summary.partition(prompts.SET_ASIDE[:20])[0].strip()}\n{note}".strip()
        return _peoples_messages(stubs[:dropped]) + stubs[dropped:] + latest

    def _squeeze(self, steps: list[Step], full: int) -> list[Step]:
        """The last resort, for when the latest step alone is too large."""
        keep_chars = 2 * self._window.tokens
        while keep_chars and self._tokens(steps) > full:
            keep_chars = keep_chars // 2 if keep_chars > 2 * _STUB_CHARS else 0
            steps = [[_shortened(entry, keep_chars) for entry in step] for step in steps]
        return steps

    def _with(self, steps: list[Step]) -> Context:
        kept = self._opening + [entry for step in steps for entry in step]
        return replace(self._context, base=self._base.model_copy(update={"kept": kept}), since=[])

    def _tokens(self, steps: list[Step]) -> int:
        return self._measure(self._with(steps))


def _split(entries: list[Entry]) -> tuple[list[Entry], list[Step]]:
    """What came before the first reply, and the steps. What no model sees, and pins and plans, are left out."""
    groups: list[list[Entry]] = [[]]
    of_scripts = {entry.call.id for entry in entries if isinstance(entry, Action) and not entry.who}
    for entry in entries:
        call_id = entry.call.id if isinstance(entry, Action) else entry.call if isinstance(entry, Result) else ""
        is_closing = isinstance(entry, Reply) and entry.use == "closing"
        if isinstance(entry, Event | Pin | Plan) or call_id in of_scripts or is_closing:
            continue
        if isinstance(entry, Reply) and (len(groups) == 1 or groups[-1][0].step != entry.step):
            groups.append([])
        groups[-1].append(entry)
    return groups[0], groups[1:]


def _is_from_person(entry: Entry) -> bool:
    return isinstance(entry, Said) and entry.source != "perdure"


def _peoples_messages(steps: list[Step]) -> list[Step]:
    """What people said in these steps, which is kept word for word."""
    said = [entry for step in steps for entry in step if isinstance(entry, Said) and _is_from_person(entry)]
    return [[_standing_alone(each) for each in said]]


def _standing_alone(said: Said) -> Said:
    text = prompts.ANSWERED.format(question=said.question, text=said.text) if said.question else said.text
    return said.model_copy(update={"text": text, "question": ""})


def _compressed(step: Step) -> Step:
    """Results become stubs. Reasoning goes, and so does all of a failed attempt but its error."""
    failed = {entry.call for entry in step if isinstance(entry, Result) and not entry.ok}
    kept: Step = []
    for entry in step:
        if isinstance(entry, Reply):
            if entry.use == "discarded":
                continue
            calls = [c.model_copy(update={"arguments": {}}) if c.id in failed else c for c in entry.calls]
            # A server that demands its reasoning back is content with an empty text.
            extra = {name: "" for name, value in entry.extra.items() if isinstance(value, str)}
            entry = entry.model_copy(update={"calls": calls, "reasoning": "", "extra": extra, "repairs": []})
        if not isinstance(entry, Said):
            kept.append(_shortened(entry, _OLD_TEXT_CHARS if isinstance(entry, Result) and not entry.ok else 0))
    return kept + _peoples_messages([step])[0]


def _shortened(entry: Entry, keep_chars: int) -> Entry:
    def cut(text: str) -> str:
        room = max(keep_chars, _OLD_TEXT_CHARS)
        return text if len(text) <= room else f"{text[: room - 1]}…"

    if isinstance(entry, Result) and (
        entry.attachments or max(entry.chars, len(entry.text)) > max(keep_chars, _STUB_CHARS)
    ):
        least = keep_chars if entry.keep_chars is None else min(keep_chars, entry.keep_chars)
        return entry.model_copy(update={"keep_chars": least, "note": entry.note if keep_chars else ""})
    if isinstance(entry, Reply):
        calls = [call.model_copy(update={"arguments": map_text(call.arguments, cut)}) for call in entry.calls]
        return entry.model_copy(
            update={"calls": calls, "text": entry.text if entry.use == "partial" else cut(entry.text)}
        )
    return entry
