"""Cleaning, shortening and parsing of text."""

import re
import shlex
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

_UNSENDABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|min|s|m|h|d)\s*"
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_FIRST_WORDS = ("a ", "batch ", "call ", "every ", "it ", "no ", "run ", "that ", "the ")


def clean(text: str) -> str:
    """Replace what model servers and databases refuse: NULs and lone surrogates."""
    if not _UNSENDABLE.search(text):
        return text
    # A stream can split one emoji into two surrogates. Side by side again, they are a character.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\x00", "\ufffd")


def visible(text: str) -> str:
    """Spell out what could drive a terminal or reorder a line. In JSON, the result means the same."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """A JSON value with `change` applied to each of its strings."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {clean(key): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return value


def texts_in(value: Any) -> Iterator[str]:
    """The strings of a JSON value, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from texts_in(item)


def preview(text: str, max_chars: int = 120) -> str:
    """The start of the text, on one line."""
    line = " ".join(text[: max_chars * 8].split())
    return line if len(line) <= max_chars else line[: max_chars - 1] + "…"


def head_bytes(text: str, max_bytes: int) -> str:
    return text[:max_bytes].encode()[:max_bytes].decode(errors="ignore")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_of(items: list[str], most: int = 20) -> list[str]:
    """The first few, each on one line, and how many more there are."""
    shown = [item.replace("\n", "\\n") for item in items[:most]]
    return [*shown, f"and {len(items) - most:,} more"] if len(items) > most else shown


def sentence(text: str) -> str:
    """With a full stop. It may start with a name, which keeps its case, so only some first words get a capital."""
    text = text[0].upper() + text[1:] if text.startswith(_FIRST_WORDS) else text
    return text if text.endswith((".", "?", "!")) or not text else f"{text}."


def command_line(verb: str, name: str, rest: str = "") -> str:
    return f"perdure {verb} {shlex.quote(name)} {rest}".rstrip()


def utc(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC" if time else ""


def duration(seconds: float, *, roughly: bool = False) -> str:
    """In the largest unit that gives a whole number or, `roughly`, two or more. Such as `4 hours` or `90 seconds`."""
    for unit in ("day", "hour", "minute"):
        size = _UNIT_SECONDS[unit[0]]
        if seconds and (not seconds % size or (roughly and seconds >= 2 * size)):
            return count(round(seconds / size), unit)
    return count(round(seconds), "second") if roughly or not seconds % 1 else f"{seconds:g} seconds"


def parse_seconds(value: Any) -> Any:
    """Seconds from "90", "30s" or "1h30m". Other types are left for pydantic to judge."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\d+(\.\d+)?", text := value.strip().lower()):
        return float(text)
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f'"{preview(clean(value), 40)}" is not a duration. Write it like "30s", "15m" or "2h"')
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))


_MAX_SECONDS = 10 * 365 * 86400
_AS_WRITTEN = WithJsonSchema({"type": ["number", "string"], "examples": [90, "15m"]})
Seconds = Annotated[float, Field(gt=0, le=_MAX_SECONDS), BeforeValidator(parse_seconds), _AS_WRITTEN]
SecondsOrZero = Annotated[float, Field(ge=0, le=_MAX_SECONDS), BeforeValidator(parse_seconds), _AS_WRITTEN]


BEFORE_A_FORMULA = re.compile(r'[;\t\n](?=[\s"]*[=+@-])')
"""Where numbers have a decimal comma, a spreadsheet parts cells at these, also within our quotes."""


def csv_cell(value: str | float | None) -> str:
    """A spreadsheet would run a text that starts like a formula, unless it is a plain number."""
    if isinstance(value, str):
        return "'" * bool(re.match(r"(?![+-]\d[\d.,]*$)\s*[=+@-]", value)) + BEFORE_A_FORMULA.sub(
            r"\g<0>'", visible(value)
        )
    return "" if value is None else f"{value:.9f}".rstrip("0").rstrip(".")
