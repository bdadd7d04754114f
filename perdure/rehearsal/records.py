"""A result taken apart into records of labelled values, so that two results can be compared whatever their order."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import regex

from perdure.tools.targets.finding import scalars
from perdure.tools.targets.spelling import Scalar, folded, key_of, keys_in

Mark = tuple[str, str]
"""A value in its normal form, after a label that says what it is."""
Record = frozenset[Mark]

ASKED, ADDRESS = "?", "@"
"""The labels of what the read was asked, and of an account or an address that is written with spaces."""
NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30})?", re.ASCII)
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_PART = rf"[^\W{_UNSPACED}]+"
_WORD = regex.compile(rf"[{_UNSPACED}]|(?:(?<!\w)-(?=\d))?{_PART}(?:(?:[-./@+]|(?<=\d):(?=\d)){_PART})*")
"""In a script with no spaces, each sign counts as one."""
_GROUPED = re.compile(r"(?<![\d.])\d{1,3}(?:(?:,\d{3})+(?:\.\d+)?|(?:\.\d{3})*,\d\d?)(?!\d)")
_WITH_UNIT = re.compile(r"(\d+(?:\.\d+)?)([a-zA-Z]{1,3})")
_CURRENCY = re.compile(r" ?([A-Z]{3}\b|[€$£¥%])")
_ID = re.compile(r"[a-z]+[-_/]?\d[\w-]*")
_MAX_FIELDS = 20
_LINE_NUMBER = re.compile(r"^ *\d+\t")
normal = lru_cache(10_000)(key_of)


def records_of(result: Any, arguments: Any) -> list[Record]:
    """Each also has what the read was asked, which may be all that says whose record it is."""
    asked = frozenset((ASKED, normal(value)) for value in scalars(arguments))
    return list(_of_text(result, asked) if isinstance(result, str) else _of_data(result, "", asked))


def marks_of(value: Scalar, label: str = "") -> Iterator[Mark]:
    """The whole value, and its words."""
    yield label, normal(value)
    if isinstance(value, str):
        yield from ((f"{label} {word}".strip(), each) for line in value.splitlines() for word, each in _of_line(line))


def flags_in(value: Any, name: str = "") -> Iterator[str]:
    """A truth value says nothing without its name."""
    if isinstance(value, dict):
        yield from (each for inner, item in value.items() for each in flags_in(item, inner))
    elif isinstance(value, bool):
        yield f"{name}={value}".lower()


def _of_text(text: str, asked: Record) -> Iterator[Record]:
    """Each line is one, together with the latest ids above it in its paragraph."""
    above: dict[str, str] = {}
    for line in text.splitlines() or [""]:
        marks = set(_of_line(line := _LINE_NUMBER.sub("", line)))
        above = above | {label: each for label, each in marks if _ID.fullmatch(each)} if line.strip() else {}
        yield asked.union(marks, above.items())


def _of_data(value: Any, path: str, outer: Record) -> Iterator[Record]:
    """Each object or row in a list is one, together with the fields of those around it."""
    marks, inner = set(outer), list[tuple[Any, str]]()

    def take(part: Any, label: str, *, is_row: bool = False) -> None:
        if isinstance(part, dict) and len(part) > _MAX_FIELDS and all(isinstance(each, dict) for each in part.values()):
            inner.extend(({name: item}, f"{label}[]") for name, item in part.items())  # A table by id.
        elif isinstance(part, dict):
            for name, item in part.items():
                marks.add((label, normal(name)))  # An id may be a key.
                marks.update((label, flag) for flag in flags_in(item, name) if isinstance(item, bool))
                take(item, f"{label}.{name.lower()}")
        elif isinstance(part, list):
            times = Counter[str]()
            for index, item in enumerate(part):
                if isinstance(item, dict | list):
                    inner.append((item, f"{label}[]"))
                else:
                    times[str(item)] += 1
                    take(item, f"{label} {index if is_row else times[str(item)]}")
        else:
            marks.update(mark for each in scalars(part) for mark in marks_of(each, label))

    take(value, path, is_row=bool(path))
    yield frozenset(marks)
    for item, label in inner:
        yield from _of_data(item, label, frozenset(marks))


def _of_line(line: str) -> Iterator[Mark]:
    """A word goes by the two before it. A figure also goes by its unit, and by the signs and figures in between.

    So a figure that moves to another column, or gains a minus, is another. `45,50` counts as one number and as two.
    """
    line = line if line.isascii() else re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), folded(line))
    words, between, end = ["", ""], "", 0
    grouped = {index: found for found in _GROUPED.finditer(line) for index in range(*found.span())}
    for found in _WORD.finditer(line):
        word, between, end = found[0], between + "".join(line[end : found.start()].split()), found.end()
        if not re.search(r"\d", word):
            yield " ".join(words).strip(), normal(word)
            words, between = [words[1], word.lower()], ""
            continue
        whole, with_unit = grouped.get(found.start()), _WITH_UNIT.fullmatch(word)
        unit = _CURRENCY.match(line, max(end, whole.end() if whole else 0))
        label = f"{' '.join(words)}{between}{unit[1] if unit else ''}".strip()
        yield f"{label} {whole[0]}" if whole else label, normal(word)
        if whole and whole.start() == found.start():
            has_decimal_comma = re.search(r",\d\d?$", whole[0])
            plain = whole[0].replace(".", "").replace(",", ".") if has_decimal_comma else whole[0].replace(",", "")
            yield label, normal(plain)
        if with_unit:
            yield f"{label} {with_unit[2]}", normal(with_unit[1])
        between += "#"
    label = ADDRESS + " ".join(re.findall(r"[^\W\d]+", line.partition(":")[0].lower())[:4] * (":" in line))
    yield from ((label, key) for key in keys_in(line) if " " not in key and key != normal(line))
