"""A number in a workbook as text. Its format is heeded only where it changes what the number means."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta
from functools import cache
from typing import NamedTuple

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|.', re.IGNORECASE | re.DOTALL)
_DIGITS = ("0", "#", "?", "general", "@")
_LOCAL_DATES = (*range(27, 37), *range(50, 59), *range(71, 82))
"""Formats that Excel has built in for East Asia and Thailand."""


class Shape(NamedTuple):
    """What a number format says."""

    is_date: bool = False
    is_duration: bool = False
    is_percent: bool = False
    codes: tuple[tuple[float, tuple[str, ...]], ...] = ()
    """For a code such as 02134-0042: the largest number that each pattern takes, and its digits and quoted texts."""
    unit: str = ""
    """What stands beside a quantity, such as € or kg."""


def built_in(format_id: int) -> str:
    return "yyyy-mm-dd" if format_id in _LOCAL_DATES else BUILTIN_FORMATS.get(format_id, "General")


@cache
def shape_of(number_format: str) -> Shape:
    if is_date_format(number_format) or is_timedelta_format(number_format):
        return Shape(is_date=True, is_duration=is_timedelta_format(number_format))
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        sections.append([]) if token == ";" else sections[-1].append(token)
    if "%" in sections[0]:
        return Shape(is_percent=True)
    limit = next(filter(None, (re.fullmatch(r"\[<(=?)(\d+)\]", token) for token in sections[0])), None)
    patterns = [tuple(filter(None, map(_shown, section))) for section in sections[: 2 if limit else 1]]
    if all(map(_is_code, patterns)):
        largest = [int(limit[2]) - (not limit[1])] if limit else []
        return Shape(codes=tuple(zip([*largest, float("inf")], patterns, strict=False)))
    return Shape(unit="".join(part[1:] for part in patterns[0] if part[0] == '"').strip(" ()-"))


def _shown(token: str) -> str:
    """A text to be shown gets a quote before it."""
    if token.lower() in _DIGITS or token in ".,/Ee":
        return token.lower()
    if token[0] in "_*[":
        return f'"{currency[1]}' if (currency := re.match(r"\[\$([^-\]]+)", token)) else ""
    return '"' + (token[1:-1] if token[0] == '"' else token.removeprefix("\\"))


def _is_code(pattern: tuple[str, ...]) -> bool:
    """A whole number with leading zeros, text among its digits, or letters joined to its front."""
    outline = "".join("'" if part[0] == '"' else "0" if part in _DIGITS else "." for part in pattern)
    front = "".join(part[1:] for part in pattern[: outline.find("0")])
    is_grouped = pattern.count("0") == 1 and "#" in pattern and re.fullmatch(r"'*0{1,3}('000)+'*", outline)
    is_marked = pattern.count("0") > 1 or re.search("0'+0", outline) or re.search(r"[^\W\d]\S*(?<![\s$])$", front)
    return "." not in outline and "0" in outline and bool(is_marked) and not is_grouped


def number_text(stored: str, shape: Shape, is_1904: bool) -> str:
    """Unrounded, to Excel's 15 digits."""
    try:
        number = int(stored) if re.fullmatch(r"-?\d{1,40}", stored) else float(stored)
    except ValueError:
        return stored
    if shape.is_date:
        with suppress(ValueError, OverflowError):
            return moment_text(from_excel(number, MAC_EPOCH if is_1904 else WINDOWS_EPOCH, shape.is_duration))
    if shape.is_percent:
        return f"{number * 100:.15g}%"
    pattern = next((pattern for largest, pattern in shape.codes if 0 <= number <= largest and not number % 1), None)
    if pattern:
        return _filled(pattern, str(int(number)))
    return str(number) if isinstance(number, int) else f"{number:.15g}"


def _filled(pattern: tuple[str, ...], digits: str) -> str:
    """From the right. The first place takes all the digits that are left."""
    first, text = next(place for place, part in enumerate(pattern) if part in _DIGITS), ""
    for place, part in reversed(list(enumerate(pattern))):
        if part in _DIGITS:
            digits, taken = ("", digits) if place == first else (digits[:-1], digits[-1:])
            text = (taken or "0" * (part == "0")) + text
        else:
            text = part[1:] + text
    return text


def moment_text(value: datetime | time | timedelta) -> str:
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value < timedelta())}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, time):
        return str(value)
    return value.date().isoformat() if value.time() == time() else value.isoformat(" ", "seconds")
