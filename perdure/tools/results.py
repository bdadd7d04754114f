"""What a tool returns becomes a stored result. A large one is kept whole, and shown by its start and its end."""

import base64
import json
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, NamedTuple
from unicodedata import normalize

import pydantic_core
import regex
from pydantic import Field

from perdure.errors import ToolError
from perdure.masking import mask, masked_preview
from perdure.models.counting import estimate
from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.limits import MAX_ATTACHMENTS, MAX_RESULT_BYTES
from perdure.protocol.text import head_bytes
from perdure.protocol.transcript import SUCCESSES, Attachment, DeliveredFile, Outcome, Result, Said
from perdure.protocol.values import digest
from perdure.store.objects import Transcripts
from perdure.store.runs import RunContext

from .images import Image, is_image, pages_of
from .targets import no_targets
from .tool import Tool, ToolContext, from_function

_INLINE_CHARS = 120
_SEARCH_SECONDS = 10
_MATCH_MARGIN_CHARS = 150


@dataclass
class Output:
    text: str
    outcome: Outcome = "done"
    progress_key: str = ""
    """What must be new to the run for the call to count as progress."""
    is_json: bool = False
    data: str = ""
    """The same as JSON, if `text` is not that."""
    untrusted: list[str] | bool | None = None
    paused: bool = False
    masked: bool = False
    had_no_effect: bool = False
    may_have_crashed: bool = False
    note: str = ""
    seen: dict[str, str] = field(default_factory=dict)
    images: list[bytes] = field(default_factory=list)
    files: list[DeliveredFile] = field(default_factory=list)

    @classmethod
    def in_doubt(cls, text: str) -> "Output":
        """A failure that may have come after the effect."""
        return cls(text, "unknown", note=prompts.MAY_HAVE_HAPPENED)

    @classmethod
    def failure(cls, text: str, *, is_partly_done: bool = False) -> "Output":
        return cls(text, "partly_done", note=prompts.PARTLY_DONE) if is_partly_done else cls(text, "failed")

    @property
    def ok(self) -> bool:
        return self.outcome in SUCCESSES


class Structured(NamedTuple):
    """A result that has one form for the model, and another with fields."""

    text: str
    data: Any


def as_output(value: Any, tool: Tool, signature: str) -> Output:
    """`signature` names the tool and its arguments."""
    if isinstance(value, Output):
        return value
    if isinstance(value, Structured):
        return replace(as_output(value.text, tool, signature), data=json.dumps(value.data, ensure_ascii=False))
    images: list[bytes] = []

    def spell(unknown: object) -> str:
        if isinstance(unknown, Image):
            images.append(unknown.data)
            return prompts.IMAGE.format(number=len(images))
        return str(unknown)

    if isinstance(value, bytes):
        is_binary = b"\0" in value or value.startswith(b"%PDF-")
        text = prompts.BINARY.format(size=len(value)) if is_binary else value.decode(errors="replace")
        if not (is_binary or is_image(value)) and text.encode() != value:
            return Output(text, progress_key=signature + text, note=prompts.NOT_UTF_8)
        value = Image(value) if is_image(value) else text
    value = spell(value) if isinstance(value, Image) else value
    is_json = not isinstance(value, str)
    text = pydantic_core.to_json(value, fallback=spell, bytes_mode="base64").decode() if is_json else value
    if images:
        return Output(text, progress_key=text, is_json=is_json, images=images)
    is_empty = text in ("null", "[]", "{}") if is_json else not text.strip()
    if not is_empty:
        return Output(text, progress_key=text if tool.effect == "read" else signature + text, is_json=is_json)
    # Nothing at all is how an action reports success. An empty list or text is a search that found nothing.
    if value is None and tool.effect != "read":
        return Output(text, progress_key=signature, is_json=True, note=prompts.DONE)
    return Output(text, "empty", is_json=is_json, note=prompts.NOTHING_FOUND)


def max_result_tokens(window_tokens: int) -> int:
    return min(window_tokens // 8, 8000)


def fitting_chars(text: str, max_tokens: int) -> int:
    """How many characters of such text make that many tokens."""
    sample = text if len(text) <= 8 * max_tokens else text[: 4 * max_tokens] + text[-4 * max_tokens :]
    return len(sample) * max_tokens // max(1, estimate(sample))


def clip(text: str, keep_chars: int, call_id: str) -> str:
    if len(text) <= keep_chars:
        return text
    if not keep_chars:
        return prompts.STUB.format(chars=len(text), start=masked_preview(text, 60), call=call_id)
    start, end = keep_chars * 2 // 3, keep_chars // 3
    gap = prompts.CLIPPED.format(hidden=len(text) - start - end, chars=len(text), call=call_id)
    return text[:start] + gap + text[len(text) - end :]


def store_output(transcripts: Transcripts, call_id: str, output: Output, max_tokens: int) -> CallOutcome:
    text, result = head_bytes(output.text, MAX_RESULT_BYTES), Result(outcome=output.outcome, is_json=output.is_json)
    result.note, result.seen, result.files = output.note, output.seen, output.files
    result.masked, result.untrusted = output.masked, output.untrusted
    if output.data and len(output.data) <= MAX_RESULT_BYTES:
        result.data = transcripts.put_text(output.data)
    if len(text) < len(output.text):
        result.is_json, result.note = False, f"Only the first {MAX_RESULT_BYTES:,} bytes were kept."
    shown = clip(text, fitting_chars(text, max_tokens), call_id)
    if len(shown) >= len(text):
        shown = text
    else:
        result.whole = transcripts.put_text(text)
    if len(shown) <= _INLINE_CHARS and mask(shown) == shown:
        result.text = shown
    else:
        result.ref, result.chars = transcripts.put_text(shown), len(text)
    _attach_images(transcripts, result, output.images)
    refs = [attachment.ref for attachment in result.attachments]
    news = digest(output.progress_key, *refs, chars=10) if output.progress_key and output.ok else ""
    return CallOutcome(
        result=result,
        text=masked_preview(shown, 80) if result.ref else "",
        news=news,
        paused=output.paused,
        had_no_effect=output.had_no_effect,
    )


def _attach_images(transcripts: Transcripts, result: Result, images: list[bytes]) -> None:
    """One that cannot be shown gets a note. The call has run, so it has not failed."""
    notes = []
    for number, data in enumerate(images, 1):
        if not (room := MAX_ATTACHMENTS - len(result.attachments)):
            notes.append(f"Only the first {MAX_ATTACHMENTS} images are shown.")
            break
        try:
            pages, left_out = pages_of(data, room)
            result.attachments += [page.store(transcripts) for page in pages]
            notes += [f"Image {number} has {len(pages)} pages, each shown apart." * (len(pages) > 1 and not left_out)]
            notes += [left_out and f"Image {number}: {left_out}"]
        except ToolError as error:
            notes.append(f"Image {number} cannot be shown. {error}")
    result.note = " ".join(filter(None, [result.note, *notes]))


def attached(run: RunContext, name: str) -> Attachment | None:
    """The latest file of this name that a person attached."""
    said = (entry for entry in run.transcripts.entries_back(run.head) if isinstance(entry, Said))
    return next(
        (each for entry in said for each in entry.attachments if normalize("NFC", each.name) == normalize("NFC", name)),
        None,
    )


def compile_search(pattern: str) -> "regex.Pattern[str]":
    """Case is ignored, and a pattern that is no regular expression is taken literally."""
    try:
        return regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE)
    except regex.error:
        return regex.compile(regex.escape(pattern), regex.IGNORECASE)


def find(search: "regex.Pattern[str]", text: str, start: int = 0) -> "regex.Match[str] | None":
    try:
        # Unlike `re`, this lets go of the interpreter, so a bad pattern cannot silence the worker's heartbeats.
        return search.search(text, start, timeout=_SEARCH_SECONDS, concurrent=True)
    except TimeoutError:
        raise ToolError("The pattern takes too long. Use a simpler one.") from None


def around(text: str, match: "regex.Match[str]") -> tuple[int, int]:
    """The match's line, or as much of a long line as is worth showing."""
    start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - _MATCH_MARGIN_CHARS)
    line_end = text.find("\n", match.start())
    return start, min(len(text) if line_end < 0 else line_end, match.start() + _MATCH_MARGIN_CHARS)


@cache
def reader(max_tokens: int) -> Tool:
    def read_result(
        context: ToolContext,
        call: str,
        offset: Annotated[int, Field(ge=0)] = 0,
        limit: Annotated[int, Field(gt=0)] | None = None,
        pattern: str = "",
    ) -> str | Output:
        """Use only where a note tells you to: read on in a shortened result, or search it for a regular expression."""
        run = context.internals.run
        result = _result_named(run, call)
        text = run.transcripts.whole(result)
        room = fitting_chars(text[offset : offset + 4 * max_tokens], max_tokens) * 4 // 5
        if pattern:
            return _matches(text, pattern, offset, room)
        end = offset + min(limit or room, room)
        more = f"\n[{len(text):,} characters in all. Go on with offset={end}.]" if end < len(text) else ""
        if images := [base64.b64decode(run.transcripts.text(image.ref)) for image in result.attachments if not offset]:
            return Output(text[:end] + more, progress_key=call, images=images)
        return text[offset:end] + more

    return from_function(read_result, "read", targets=no_targets)


def _result_named(run: RunContext, call: str) -> Result:
    """A call's result, or an attached file in the form of one."""
    for entry in run.transcripts.entries_back(run.head):
        if isinstance(entry, Result) and entry.call == call:
            return entry
    if file := attached(run, call):
        return Result(text=call, attachments=[file]) if file.is_image else Result(ref=file.ref)
    raise ToolError(f'There is no result of a call "{call}". A shortened result names its call, like "3.1".')


def _matches(text: str, pattern: str, offset: int, room: int) -> str:
    search, lines = compile_search(pattern), list[str]()
    while offset < len(text) and (match := find(search, text, offset)):
        if lines and sum(map(len, lines)) > room - 2 * _MATCH_MARGIN_CHARS:
            return "\n".join([*lines, f"[There are more. Go on with offset={offset}.]"])
        start, end = around(text, match)
        lines.append(f"offset {start}: {text[start:end]}")
        offset = end + 1
    return "\n".join(lines)
