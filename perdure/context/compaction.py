"""Compaction: a smaller context for the model. Nothing is deleted, and `read_result` still opens any result."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from perdure.agent.settings import ContextSettings
from perdure.models.counting import estimate
from perdure.protocol import prompts
from perdure.protocol.text import map_text, preview
from perdure.protocol.transcript import (
    Action,
    Compaction,
    Entry,
    Happening,
    Pin,
    Plan,
    Prompt,
    Reply,
    Result,
    Said,
    ToolCall,
    calls_of,
)
from perdure.tools.results import clip, fitting_chars

from . import lasting, turns
from .pins import extract_pins, settle_pins
from .utility import NoUtilityReply, Utility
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
        self._requests = turns.requests(context.entries)
        self._summary_tokens = min(window.tokens, utility.window_tokens) // 8

    async def compact(self, overflowed: bool) -> Compaction:
        window, before = self._window, self._measure(self._context)
        # An overflow shows that our count is too low, so the limits are not to be trusted.
        full = min(window.full_tokens, before * 7 // 10) if overflowed else window.full_tokens
        await self._gather_pins()
        keep = 1 if overflowed else self._steps_to_keep()
        old, latest = self._steps[:-keep], self._steps[-keep:]
        self._keep_skills(old, latest, window.tokens // 4)
        steps = await self._shrink(old, latest, full)
        if self._tokens(steps) > full:
            self._keep_skills(latest, [], window.tokens // 4)
            steps = self._squeeze(steps, full)
        if self._tokens(steps) > full:
            self._keep_skills([], [], 0)
        compacted = self._with(steps)
        counts = {"before_tokens": before, "after_tokens": self._measure(compacted)}
        return compacted.base.model_copy(update=counts | {"mined": sum(map(turns.is_from_person, compacted.entries))})

    async def _shrink(self, old: list[Step], latest: list[Step], full: int) -> list[Step]:
        """Stubs for the old steps if that is enough, and else a summary."""
        target = min(full, self._window.threshold_tokens)
        stubs, remains = [_compressed(step) for step in old], lasting.remains_of(old)
        floor = self._tokens([remains, *latest])
        is_enough = self._tokens(stubs + latest) <= floor + max(0, target - floor) // 2
        excess = self._excess_messages(remains, latest, full)
        if not excess and (not old or (is_enough and not self._window.is_sliding_due(self._context))):
            return stubs + latest
        gone = set(map(id, excess))
        earlier, later = ([e for step in part for e in step if id(e) in gone] for part in ([self._opening], latest))
        try:
            self._base.summary = await self._fold([earlier, *old, later])
        except NoUtilityReply as error:
            self._base.problem = str(error)
            return self._set_aside(stubs, latest, max(floor, target))
        self._opening, *steps = ([e for e in step if id(e) not in gone] for step in [self._opening, remains, *latest])
        return steps

    def _excess_messages(self, remains: Step, latest: list[Step], full: int) -> list[Entry]:
        """Once messages take half of the room, the oldest give way until they take a quarter. The task stays."""
        entries = [*self._opening, *remains, *(entry for step in latest for entry in step)]
        # The latest answers to questions are still their calls' results.
        messages = [e for e in entries if lasting.is_message(e) and not (isinstance(e, Said) and e.question)]
        frame = [entry for entry in self._opening if not lasting.is_message(entry)]
        for task in self._requests[-1:]:
            # A follow-up that can never fit must not block the one that a person sends in its place.
            if not task.follow_up or task is messages[-1] or self._size(task) < full:
                messages = [message for message in messages if message is not task]
                frame.append(task)
        bare = self._base.model_copy(update={"kept": frame, "summary": ""})
        room = max(full - self._measure(replace(self._context, base=bare, since=[])) - self._summary_tokens, full // 8)
        sizes = [self._size(message) for message in messages]
        if (left := sum(sizes)) <= room // 2:
            return []
        unread = set(map(id, self._steps[-1] if self._steps else self._opening))
        excess: list[Entry] = []
        for message, size in zip(messages, sizes, strict=True):
            if left <= (room if id(message) in unread else room // 4):
                break
            excess.append(message)
            left -= size
        return excess

    def _size(self, message: Entry) -> int:
        def tokens(*entries: Entry) -> int:
            return self._measure(replace(self._context, base=Compaction(kept=[Prompt(text=""), *entries]), since=[]))

        return tokens(message) - tokens()

    def _keep_skills(self, old: list[Step], latest: list[Step], room: int) -> None:
        """The skills that were loaded last stay whole, in up to `room` tokens. The others become stubs."""
        skills = dict(self._base.skills)
        for name, result in (each for step in old for each in lasting.skills_in(step).items()):
            skills.pop(name, None)
            skills[name] = result
        in_view = {name for step in latest for name in lasting.skills_in(step)}
        for name, result in reversed(list(skills.items())):
            room -= estimate(self._context.transcripts.shown(result))
            skills[name] = result.model_copy(update={"keep_chars": None if room >= 0 else 0})
        self._base.skills = {name: result for name, result in skills.items() if name not in in_view}

    async def _gather_pins(self) -> None:
        base, entries = self._base, self._context.entries
        said = [entry for entry in entries if turns.is_from_person(entry) and isinstance(entry, Said)]
        found = await extract_pins(said[base.mined :], self._utility)
        base.pins = settle_pins([*base.pins, *(entry for entry in entries if isinstance(entry, Pin)), *found])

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
        summary, room = self._base.summary, self._summary_tokens
        instructions = prompts.SUMMARISE.format(words=min(room // 2, 1000))
        task, *earlier = [preview(request.text, 400) for request in reversed(self._requests)] or [""]
        task = prompts.EARLIER_TASK.format(task=task, earlier=earlier[0]) if earlier else task
        for steps in self._utility.chunks([line for step in old for line in self._lines(step)]):
            text = prompts.SUMMARISE_INPUT.format(
                task=task, summary=summary and prompts.SUMMARY.format(summary=summary), steps=steps
            )
            summary = await self._utility.ask(instructions, text)
            summary = prompts.shortened(summary, fitting_chars(summary, room))
        return summary

    def _lines(self, step: Step) -> list[str]:
        lines = []
        for entry in step:
            if isinstance(entry, Reply) and entry.text:
                lines.append(f"Agent: {entry.text}")
            if isinstance(entry, Said) and entry.text:
                lines.append(f"{'User, with a new request' if entry.follow_up else 'User'}: {entry.text}")
                lines += [prompts.ATTACHED_DOCUMENT.format(name=each.name) for each in entry.attachments]
            for call in calls_of(entry):
                arguments = prompts.shortened(json.dumps(call.arguments, ensure_ascii=False), 400)
                lines.append(f"[{call.id}] {call.tool} {arguments}")
            if isinstance(entry, Result):
                text = self._context.transcripts.shown(entry)
                text = text if entry.keep_chars is None else clip(text, _REREAD_CHARS, entry.call)
                lines.append(f"[{entry.call}] {'returned' if entry.ok else 'failed'}: {text}")
        return lines

    def _set_aside(self, stubs: list[Step], latest: list[Step], room: int) -> list[Step]:
        """With no summary to be had, leave out the oldest stubs if even they do not fit."""

        def without(dropped: int) -> list[Step]:
            return [lasting.remains_of(stubs[:dropped]), *stubs[dropped:], *latest]

        dropped = 0
        while dropped < len(stubs) and self._tokens(without(dropped)) > room:
            dropped += max(1, (len(stubs) - dropped) // 3)
        if dropped:
            self._base.set_aside_step = self._steps[dropped - 1][0].step
        return without(dropped)

    def _squeeze(self, steps: list[Step], full: int) -> list[Step]:
        """The last resort, for when the latest step alone is too large."""
        keep_chars = 2 * self._window.tokens
        while keep_chars and self._tokens(steps) > full:
            keep_chars = keep_chars // 2 if keep_chars > 2 * _STUB_CHARS else 0
            steps = [[_shortened(entry, keep_chars) for entry in step] for step in steps]
        return steps

    def _with(self, steps: list[Step]) -> Context:
        kept = self._opening + [entry for step in steps for entry in step]
        if len(kept) > 1 and isinstance(kept[1], Reply) and kept[1].use == "recap":
            del kept[1]  # Its request has been summarised.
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
        if isinstance(entry, Happening | Pin | Plan) or call_id in of_scripts or is_closing:
            continue
        if isinstance(entry, Reply) and entry.use != "recap" and (len(groups) == 1 or groups[-1][0].step != entry.step):
            groups.append([])
        groups[-1].append(entry)
    return groups[0], groups[1:]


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
        if turns.is_answer(entry) and lasting.ends_turn(step):
            kept.append(_shortened(entry, lasting.ANSWER_CHARS))
        elif not isinstance(entry, Said):
            kept.append(_shortened(entry, _OLD_TEXT_CHARS if isinstance(entry, Result) and not entry.ok else 0))
    return kept + lasting.messages_in(step)


def _shortened(entry: Entry, keep_chars: int) -> Entry:
    def cut(text: str) -> str:
        return prompts.shortened(text, max(keep_chars, _OLD_TEXT_CHARS))

    def cut_arguments(call: ToolCall) -> ToolCall:
        return call.model_copy(update={"arguments": map_text(call.arguments, cut)})

    if isinstance(entry, Result) and (
        entry.attachments or max(entry.chars, len(entry.text)) > max(keep_chars, _STUB_CHARS)
    ):
        least = keep_chars if entry.keep_chars is None else min(keep_chars, entry.keep_chars)
        return entry.model_copy(update={"keep_chars": least, "note": entry.note if keep_chars else ""})
    if isinstance(entry, Reply):
        text = entry.text if entry.use == "partial" else cut(entry.text)
        return entry.model_copy(update={"calls": list(map(cut_arguments, entry.calls)), "text": text})
    if isinstance(entry, Action):
        return entry.model_copy(update={"call": cut_arguments(entry.call)})
    return entry
