"""Progress that can be judged only beside the run's recent calls.

A tool's progress key says whether its result is new. That misjudges two kinds of call: a search that finds nothing has
no key, although it rules something out, and a result that holds a time is new each time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import regex

from perdure.protocol.transcript import Result, ToolCall, calls_of
from perdure.protocol.values import Json, digest
from perdure.store.runs import RunContext

from .results import Output
from .tool import Tool

_RECENT_ENTRIES = 60
_MAX_COMPARED_CHARS = 1_000_000
_NOISE = regex.compile(
    r"""(?<![\w.])(?:
        \d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)? | \d\d?:\d\d:\d\d(?:[.,]\d+)? | \d\d:\d\d[.]\d+  # times
      | 1[7-9]\d{8}(?:\d{3}){0,3}(?:[.]\d+)?\b  # Unix times
      | (?:\d{1,9}m\ ?)?\d{1,9}(?:[.,]\d+)?\ ?(?:[nuµm]?s|secs?|(?:milli)?seconds?|\w{1,12}/s)\b  # durations, rates
      | (?:time|took|elapsed|duration|latency|seed|pid)(?:_\w{1,12})?["':=\ ]{1,4}\d+(?:[.]\d+)?(?:\ ?[nuµm]?s\b)?
      | 0x[0-9a-f]{6,}  # addresses
      | pytest-\d+ | tmp[.]?\w{6,10}\b  # temporary folders
    )""",
    regex.VERBOSE | regex.IGNORECASE,
)

_SHELL_WORD = regex.compile(r"""\d?>+&?\s*\S+|"([^"]*)"|'([^']*)'|(?<!\S)-\S+(?:\s+\d+\b)?|([^\s"'|;&]+)""")
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})|\p{L}+|\d\d+|(?<![\pL\d])\d")
_PATTERN_SYNTAX = regex.compile(r"\\[a-zA-Z]|\(\?\w+\)")
_NO_SUBJECT = frozenset(
    "a about an and are for from how in is of on or the to what where with "
    "class def fn func function import "
    "ack ag cat cd egrep fd find git grep head ls rg sort tail true xargs".split()
)
_OPTIONS = frozenset({"context", "count", "k", "limit", "max_results", "offset", "page", "timeout", "top_k"})
_STEM_CHARS = 5


def progress_key(output: Output, tool: Tool, arguments: Json, run: RunContext, scrub: Callable[[str], str]) -> str:
    """The call's key, in place of the one that its tool gave. `scrub` makes a text as it would be stored."""
    if not output.ok or output.images:
        return output.progress_key
    if not output.progress_key:
        is_news = output.outcome == "empty" and _turns_elsewhere(arguments, run)
        return digest("nothing", tool.name, arguments) if is_news else ""
    # For a clock or a poll, which say so by `reuse`, the time may be the news.
    is_compared = tool.reuse is not False and len(output.text) <= _MAX_COMPARED_CHARS
    if is_compared and _NOISE.search(output.text, concurrent=True):
        same = (result for call, result in _recent(run) if (call.tool, call.arguments) == (tool.name, arguments))
        earlier = (run.transcripts.whole(result) for result in same if result.chars <= _MAX_COMPARED_CHARS)
        if any(without_noise(text) == without_noise(scrub(output.text)) for text in islice(earlier, 3)):
            return ""
    return output.progress_key


def without_noise(text: str) -> str:
    """Without what differs each time that the same thing is done, such as how long it took."""
    if len(text) > _MAX_COMPARED_CHARS:
        return text
    # A test runner pads its last line, with the time in it, to one width.
    return regex.sub(r"([ =-])\1+", r"\1", _NOISE.sub("#", text, concurrent=True), concurrent=True)


def _recent(run: RunContext) -> Iterator[tuple[ToolCall, Result]]:
    """Newest first."""
    results: dict[str, Result] = {}
    for entry in islice(run.transcripts.entries_back(run.head), _RECENT_ENTRIES):
        if isinstance(entry, Result):
            results[entry.call] = entry
        yield from ((call, results[call.id]) for call in reversed(calls_of(entry)) if call.id in results)


def _turns_elsewhere(arguments: Json, run: RunContext) -> bool:
    """Whether searches have found nothing of late, and this one is for something else than each of them."""
    fruitless = [call.arguments for call, result in _recent(run) if result.outcome == "empty"]
    return bool(fruitless) and not any(is_reworded(arguments, earlier) for earlier in fruitless)


@dataclass(frozen=True)
class _Term:
    """One argument of a search, or one word of a shell command."""

    stems: frozenset[str]
    is_prose: bool


def is_reworded(search: Json, other: Json) -> bool:
    """Whether two calls' arguments ask for much the same. What they have in common, such as a folder, says nothing."""
    ours, theirs = _terms(search), _terms(other)
    new, old = ({stem for term in terms for stem in term.stems} for terms in (ours - theirs, theirs - ours))
    if not new or not old:
        return ours == theirs or bool(ours & theirs)
    if any(map(str.isdigit, new - old)) and any(map(str.isdigit, old - new)):
        return False  # Another order, or another year.
    # Half of the words make a rewording of a question. A name, such as `os.popen`, has to be whole.
    share = 0.5 if any(term.is_prose for term in ours ^ theirs) else 1
    return len(new & old) >= share * min(len(new), len(old))


def _terms(arguments: Json) -> set[_Term]:
    texts = []
    for name, value in arguments.items():
        if name == "command":
            texts += ["".join(groups) for groups in _SHELL_WORD.findall(str(value)[:2000])]
        elif name not in _OPTIONS and not isinstance(value, bool | None):
            texts.append(str(value)[:2000])
    return {_Term(stems, " " in text.strip()) for text in texts if (stems := _stems(text))}


def _stems(text: str) -> frozenset[str]:
    words = [word.lower() for word in _WORD.findall(_PATTERN_SYNTAX.sub(" ", text))]
    if not words:  # Such as the `<<<<<<<` of a conflict.
        return frozenset(filter(None, [text.strip("./* ")]))
    subject = (word for word in words if word not in _NO_SUBJECT)
    return frozenset(word if word.isdigit() else word.removesuffix("s")[:_STEM_CHARS] for word in subject)
