"""Arguments run as they were written, or not at all. And what Perdure put in place of content never passes for it."""

import re
from collections.abc import Callable

from perdure.masking import MASK, Secrets
from perdure.protocol import prompts
from perdure.protocol.text import clean, texts_in
from perdure.protocol.transcript import Pin, Prompt, Result, Said
from perdure.protocol.values import Json
from perdure.store.runs import RunContext

_MARKERS = (prompts.CLIPPED, prompts.SHORTENED, prompts.STUB, prompts.LINES_SHOWN)


def _pattern(template: str) -> str:
    numbers = re.sub(r"\\{\w+:,\\}", lambda _: r"\d[\d,]*", re.escape(template.strip()))
    return re.sub(r"\\{\w+\\}", ".{0,100}?", numbers)


_SHORTENED = re.compile("|".join(map(_pattern, _MARKERS)))


def why_not_as_written(arguments: Json, secrets: Secrets, has_effect: bool) -> str:
    """Why the record could not hold these arguments as they are."""
    texts = list(texts_in(arguments))
    if any(secrets.scrub(text) != clean(text) for text in texts):
        return prompts.HOLDS_SECRET
    return prompts.HOLDS_NUL if has_effect and any("\0" in text for text in texts) else ""


def why_not_content(arguments: Json, was_masked: Callable[[], bool]) -> str:
    """Why these arguments of the model's would put a placeholder where content belongs."""
    texts = list(texts_in(arguments))
    if any(map(_SHORTENED.search, texts)):
        return prompts.HOLDS_MARKER
    return prompts.HOLDS_MASK if any(MASK in text for text in texts) and was_masked() else ""


def has_masked(run: RunContext) -> bool:
    """Whether the model has been shown the mask in place of a secret. In a file of the user's it is just a word."""
    return any(
        entry.masked if isinstance(entry, Result) else isinstance(entry, Prompt | Said | Pin) and MASK in entry.text
        for entry in run.transcripts.entries_back(run.head)
    )
