"""Whether what an effect took from the rehearsal's reads is still so.

A result is taken apart into records: the objects of a list, or the lines of a text. The values of an effect that stand
in one record must still stand together in one, under the same names. The rest may change, as a timestamp does. But if
an effect has a number that stands nowhere, it was worked out, and then each number that was read counts.
"""

import difflib
import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from perdure.protocol.text import preview
from perdure.protocol.values import Json
from perdure.tools.targets.finding import scalars
from perdure.tools.targets.spelling import Scalar, folded, key_of, keys_in

Mark = tuple[str, str]
"""A value in its normal form, after the field or the word that says what it is."""
Record = frozenset[Mark]

_WORD = re.compile(r"(?:(?<!\w)-(?=\d))?\w+(?:(?:[-./@+]|(?<=\d):(?=\d))\w+)*")
_GROUPED = re.compile(r"(?<![\d.])\d{1,3}(?:(?:,\d{3})+(?:\.\d+)?|(?:\.\d{3})*,\d\d?)(?!\d)")
_WITH_UNIT = re.compile(r"(\d+(?:\.\d+)?)[a-zA-Z]{1,3}")
_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30})?", re.ASCII)
_LINE_NUMBER = re.compile(r"^ *\d+\t")
_OF_A_CLOCK = re.compile(r"(?:^|[._ ])(?:at|ms|now|time|timestamp|elapsed|uptime|latency)$")
_MAX_NAME_WORDS = 4
_RECENT_SECONDS = 365 * 86_400
_SHOWN_LINES = 16
_key_of = lru_cache(10_000)(key_of)


@dataclass(eq=False)
class Reading:
    """A read as the rehearsal saw it, and as it is now."""

    name: str
    tool: str
    arguments: Json
    then: Any
    now: Any

    @cached_property
    def old(self) -> list[Record]:
        return self._records(self.then)

    @cached_property
    def new(self) -> list[Record]:
        return self.old if self.now == self.then else self._records(self.now)

    @cached_property
    def values(self) -> set[str]:
        return {value for record in self.old for _, value in record}

    def _records(self, result: Any) -> list[Record]:
        """Each also has what the read was asked, which may be all that says whose record it is."""
        asked = frozenset(("?", _key_of(value)) for value in scalars(self.arguments))
        if isinstance(result, str):
            return [asked.union(_marks(_LINE_NUMBER.sub("", line))) for line in result.splitlines() or [""]]
        return list(_records_in(result, "", asked))

    def difference(self, lost: Iterable[str]) -> list[str]:
        """As the lines of a diff. The parts that hold these values come first."""
        old, new = (
            (each if isinstance(each, str) else json.dumps(each, indent=1, ensure_ascii=False)).splitlines()
            for each in (self.then, self.now)
        )
        hunks = "\n".join(list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]).split("\n@@")
        hunks.sort(key=lambda hunk: not any(re.search(rf"(?im)^-.*{re.escape(each)}", hunk) for each in lost))
        lines = [line for hunk in hunks for line in hunk.split("\n")[1:]]
        return [line[0] + " " + preview(line[1:], 200) for line in lines[:_SHOWN_LINES] if line]


class Stale(NamedTuple):
    reading: Reading
    lost: list[str]
    """The effect's values that are no longer there. Empty, if it is a number that they may be worked out from."""


@dataclass
class Freshness:
    """Is given the reads and the effects in the order of the rehearsal."""

    _given: set[str] = field(default_factory=set)
    _readings: list[Reading] = field(default_factory=list)
    _acted_on: dict[Reading, set[Record]] = field(default_factory=dict)

    def note_given(self, value: Any) -> None:
        """What no read gave, and nobody worked out."""
        self._given |= {each for text in scalars(value) for _, each in _marks_of(text, "")}

    def note_read(self, reading: Reading) -> None:
        self._readings.append(reading)

    def note_applied(self, arguments: Json) -> None:
        """An effect that has happened may itself have changed what it rested on."""
        for reading, patterns in self._patterns(self._values_of(arguments)[0]).items():
            self._acted_on.setdefault(reading, set()).update(patterns)

    def judge(self, arguments: Json) -> Iterator[Stale]:
        values, is_worked_out = self._values_of(arguments)
        for reading, patterns in self._patterns(values).items():
            if reading.new is reading.old:
                continue
            acted_on = self._acted_on.get(reading, ())
            patterns = {each for each in patterns if not any(each <= other for other in acted_on)}
            if broken := [each for each in patterns if _holding(each, reading.new) < _holding(each, reading.old)]:
                yield Stale(reading, _lost(broken, reading.new))
            elif is_worked_out:
                concerned = patterns if self._acted_on else {frozenset[Mark]()}
                if _numbers(reading.old, concerned, values) != _numbers(reading.new, concerned, values):
                    yield Stale(reading, [])

    def _values_of(self, arguments: Json) -> tuple[set[str], bool]:
        """With whether one of them was worked out. An amount may have been read in euros, and given in cents."""
        values, is_worked_out = set[str](), False
        for value in scalars(arguments):
            is_name = len(str(value).split()) <= _MAX_NAME_WORDS
            values |= {each for _, each in _marks_of(value, "") if is_name or re.search(r"[\d@]", each)}
            if _NUMBER.fullmatch(key := _key_of(value)) and not self._is_traced(key):
                scaled = {_key_of(f"{Decimal(key).scaleb(power):f}") for power in (2, -2)}
                values |= scaled
                is_worked_out |= not any(scaled & reading.values for reading in self._readings)
        return values, is_worked_out

    def _is_traced(self, value: str) -> bool:
        return value in self._given or any(value in reading.values for reading in self._readings)

    def _patterns(self, values: set[str]) -> dict[Reading, set[Record]]:
        """What each record has of these values. One that has less than another of its tool's is alike by chance."""
        found = {
            reading: {frozenset(mark for mark in record if mark[1] in values) for record in reading.old} - {frozenset()}
            for reading in self._readings
        }
        by_tool: dict[str, set[Record]] = {}
        for reading, patterns in found.items():
            by_tool.setdefault(reading.tool, set()).update(patterns)
        return {
            reading: {each for each in patterns if not any(each < other for other in by_tool[reading.tool])}
            for reading, patterns in found.items()
        }


def _holding(pattern: Record, records: list[Record]) -> int:
    """How many records have it. What the read was asked is in all of them, however many there are."""
    number = sum(pattern <= record for record in records)
    return min(number, 1) if all(label == "?" for label, _ in pattern) else number


def _lost(broken: list[Record], records: list[Record]) -> list[str]:
    """By the record that is most like each."""
    missing = (min((each - record for record in records), key=len) or each for each in broken)
    return sorted({value for marks in missing for label, value in marks if label != "?"})


def _numbers(records: list[Record], patterns: set[Record], values: set[str]) -> Counter[Record]:
    """Those of each record that has one of the patterns, with what it has of the effect's values."""
    numbers = Counter[Record]()
    for record in (each for each in records if any(pattern <= each for pattern in patterns)):
        if amounts := {mark for mark in record if _NUMBER.fullmatch(mark[1]) and not _is_of_a_clock(*mark)}:
            numbers[frozenset(amounts | {mark for mark in record if mark[1] in values})] += 1
    return numbers


def _is_of_a_clock(label: str, number: str) -> bool:
    is_now = any(abs(float(number) / 1000**power - time.time()) < _RECENT_SECONDS for power in range(4))
    return is_now or bool(_OF_A_CLOCK.search(label))


def _records_in(value: Any, path: str, outer: Record) -> Iterator[Record]:
    """Each object in a list is a record, together with the fields of those around it."""
    marks, inner = set(outer), list[tuple[Any, str]]()

    def take(part: Any, label: str) -> None:
        if isinstance(part, dict):
            for name, item in part.items():
                marks.add((label, _key_of(name)))  # An id may be a key.
                take(item, f"{label}.{name.lower()}")
        elif isinstance(part, list):
            for item in part:
                inner.append((item, label)) if isinstance(item, dict | list) else take(item, label)
        else:
            marks.update(mark for each in scalars(part) for mark in _marks_of(each, label))

    for item in value if isinstance(value, list) and path else [value]:
        take(item, path or ".")
    yield frozenset(marks)
    for item, label in inner:
        yield from _records_in(item, label, frozenset(marks))


def _marks_of(value: Scalar, label: str) -> Iterator[Mark]:
    """The whole value, and its words."""
    yield label, _key_of(value)
    if isinstance(value, str):
        yield from ((f"{label} {word}".strip(), each) for line in value.splitlines() for word, each in _marks(line))


def _marks(line: str) -> Iterator[Mark]:
    """Each word goes by the last one before it that has no digit.

    `45,50` may be one number or two cells. So it counts as both, and its parts also go by the whole.
    """
    label, line = "", folded(line)
    grouped = {index: found[0] for found in _GROUPED.finditer(line) for index in range(*found.span())}
    for found in _WORD.finditer(line):
        word, whole = found[0], grouped.get(found.start(), "")
        yield f"{label} {whole}".strip(), _key_of(word)
        if whole:
            is_decimal_comma = re.search(r",\d\d?$", whole)
            yield (
                label,
                _key_of(whole.replace(".", "").replace(",", ".") if is_decimal_comma else whole.replace(",", "")),
            )
        if with_unit := _WITH_UNIT.fullmatch(word):
            yield label, _key_of(with_unit[1])
        label = label if re.search(r"\d", word) else word.lower()
    yield from (("", key) for key in keys_in(line) if " " not in key)
