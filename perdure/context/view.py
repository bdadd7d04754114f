"""The model's view of the transcript. Until a compaction, each view only extends the last."""

import json
from dataclasses import dataclass
from typing import Self

from perdure.models.messages import ModelMessage, Picture
from perdure.protocol import prompts
from perdure.protocol.captions import plan_lines
from perdure.protocol.transcript import (
    Action,
    Attachment,
    Compaction,
    Entry,
    Pin,
    Prompt,
    Reply,
    Result,
    Said,
    ToolCall,
)
from perdure.protocol.values import Ref
from perdure.store.objects import Transcripts
from perdure.tools.results import clip

from .turns import cue, is_answer, is_nudge


@dataclass
class Context:
    transcripts: Transcripts
    base: Compaction
    """The last compaction, or an empty one."""
    since: list[Entry]

    @classmethod
    def load(cls, transcripts: Transcripts, head: Ref) -> Self:
        entries = transcripts.context(head)
        base, since = Compaction(kept=[]), entries
        if entries and isinstance(entries[0], Compaction):
            base, since = entries[0], entries[1:]
        return cls(transcripts, base, since)._with_latest_prompt()

    def _with_latest_prompt(self) -> Self:
        """A later turn may have a new system prompt, which takes the place of the first."""
        if len(systems := [entry for entry in self.entries if isinstance(entry, Prompt)]) > 1:

            def replaced(entries: list[Entry]) -> list[Entry]:
                first = (entry for entry in entries if entry is systems[0] or not isinstance(entry, Prompt))
                return [systems[-1] if entry is systems[0] else entry for entry in first]

            self.base = self.base.model_copy(update={"kept": replaced(self.base.kept)})
            self.since = replaced(self.since)
        return self

    @property
    def entries(self) -> list[Entry]:
        return self.base.kept + self.since

    @property
    def hides_text(self) -> bool:
        """Whether there is anything that only `read_result` would open."""
        is_compacted = bool(self.base.kept)
        return is_compacted or any(
            (isinstance(each, Result) and each.whole) or (isinstance(each, Said) and each.attachments)
            for each in self.since
        )

    def last_reply(self, origin: str) -> Reply | None:
        return next((e for e in reversed(self.entries) if isinstance(e, Reply) and e.origin == origin), None)

    def messages(self, closing: str = "") -> list[ModelMessage]:
        """Messages that every server accepts, whatever order things happened in."""
        kept = self.base.kept
        entries = kept + _without_nudged_answers(self.since)
        results = {entry.call: entry for entry in entries if isinstance(entry, Result)}
        cite = any(isinstance(entry, Prompt) and entry.cite for entry in entries[:1])
        first_step = next((i for i, e in enumerate(kept) if isinstance(e, Reply) and e.use != "recap"), len(kept))
        ordered = [*entries[:first_step], Said(text=self._preamble()), *entries[first_step:], Said(text=closing)]
        messages: list[ModelMessage] = []
        for entry in ordered:
            for message in self._messages_of(entry, results, cite):
                if messages and message.role == messages[-1].role == "user":
                    messages[-1].text += f"\n\n{message.text}"
                    messages[-1].images += message.images
                    continue
                if messages and message.role == messages[-1].role == "assistant":
                    messages.append(ModelMessage("user", prompts.GO_ON))
                messages.append(message)
        messages[-1].must_answer = any(isinstance(each, Reply) and each.is_repeat for each in entries[-2:])
        if (call := messages[-1].call) and call.id in results:
            messages[-1].cue = cue(self.entries, call, results[call.id])
        return [*messages, ModelMessage("user", prompts.GO_ON)] if messages[-1].role == "assistant" else messages

    def result_text(self, result: Result | None, cite: bool = False) -> str:
        if not result:
            return prompts.UNANSWERED
        text = self.transcripts.shown(result)
        if result.keep_chars is not None:
            text = clip(text, result.keep_chars, result.call)
        if result.is_json and text == "null":
            text = ""
        label = f"[{result.call}] " if cite else ""
        return label + "\n\n".join(filter(None, [text if result.ok else f"Error: {text}", result.note]))

    def _result_message(self, result: Result | None, cite: bool, call: ToolCall | None = None) -> ModelMessage:
        message = ModelMessage("tool", self.result_text(result, cite), call=call, failed=bool(result and not result.ok))
        if result and result.keep_chars is None:
            message.images = self._pictures(result.attachments)
        elif result and result.attachments:
            message.text += f"\n{prompts.IMAGE_STUB.format(call=result.call)}"
        return message

    def _said_message(self, said: Said) -> ModelMessage:
        """An attached image is sent until the next compaction, and can be opened after that like a document."""
        is_fresh = bool(said.attachments) and any(entry is said for entry in self.since)
        images = [each for each in said.attachments if each.is_image and is_fresh]
        lines = [
            (prompts.ATTACHED_IMAGE if each in images else prompts.ATTACHED_DOCUMENT).format(name=each.name)
            for each in said.attachments
        ]
        return ModelMessage("user", "\n".join([said.text, *lines]), images=self._pictures(images))

    def _pictures(self, images: list[Attachment]) -> list[Picture]:
        return [Picture(image, self.transcripts.text(image.ref)) for image in images]

    def _messages_of(self, entry: Entry, results: dict[str, Result], cite: bool) -> list[ModelMessage]:
        match entry:
            case Prompt():
                return [ModelMessage("system", entry.text)]
            case Said(question="") if entry.text:
                return [self._said_message(entry)]
            case Pin(source="person"):
                return [ModelMessage("user", prompts.PINNED.format(text=entry.text))]
            case Action(call=call) if entry.who:
                arguments = json.dumps(call.arguments, ensure_ascii=False)
                result = self._result_message(results.get(call.id), cite)
                text = prompts.PERSON_CALLED.format(
                    who=entry.who, tool=call.tool, arguments=arguments, result=result.text
                )
                return [ModelMessage("user", text, images=result.images)]
            case Reply(use="discarded"):
                return [ModelMessage("assistant", prompts.DISCARDED)]
            case Reply(use="recap"):
                return [ModelMessage("assistant", entry.text), ModelMessage("user", prompts.NEXT_REQUEST)]
            case Reply(use="step" | "partial"):
                answers = [self._result_message(results.get(c.id), cite, c) for c in entry.calls]
                return [ModelMessage("assistant", entry.text, entry), *answers]
        return []

    def _preamble(self) -> str:
        base = self.base
        parts = [
            base.pins and prompts.PINS.format(pins="\n".join(f"- {pin.text} (step {pin.step})" for pin in base.pins)),
            *(prompts.LOADED_SKILL.format(name=name, text=self.result_text(r)) for name, r in base.skills.items()),
            base.summary and prompts.SUMMARY.format(summary=base.summary),
            base.set_aside_step is not None and prompts.SET_ASIDE.format(last=base.set_aside_step),
            base.plan and prompts.PLAN.format(plan="\n".join(plan_lines(base.plan))),
        ]
        return "\n\n".join(part for part in parts if part)


def _without_nudged_answers(entries: list[Entry]) -> list[Entry]:
    """A small model that sees its own prose copies it, whatever the nudge says."""
    following = [*entries[1:], None]
    pairs = zip(entries, following, strict=False)
    return [entry for entry, after in pairs if not (after and is_nudge(after) and is_answer(entry))]
