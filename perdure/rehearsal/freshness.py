"""Whether what an effect took from the rehearsal's reads is still so.

The values of an effect that stand in one record of a result must still stand together in one, under the same labels.
The rest may change, as a timestamp does. But an amount that stands nowhere was worked out, so other numbers count.
"""

import difflib
import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

from perdure.protocol.text import preview
from perdure.protocol.values import Json
from perdure.tools.targets.finding import leaves, scalars

from .records import ADDRESS, ASKED, NUMBER, Record, flags_in, marks_of, normal, records_of

_OF_THE_REQUEST = re.compile(r"(?:_at|_ms|\.(?:timestamp|elapsed|took|uptime|latency|request_id))$")
_OF_AN_AMOUNT = re.compile(r"amount|cent|cost|count|price|qty|quant|sum|total|unit|euro|dollar|usd|value")
_MONEY = re.compile(r"(?:[A-Z]{3}|[€$£¥])? ?-?\d[\d.,]*(?: ?(?:[A-Za-z]{3,7}|[€$£¥]))?")
_MAX_NAME_WORDS = 4
_MAX_CONSTANT = 10
_MAX_OPERANDS = 12
_RECENT_SECONDS = 365 * 86_400
_SHOWN_LINES = 16
_MAX_ALIGNED_LINES = 2000
_ANY = frozenset[tuple[str, str]]()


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
        return records_of(self.then, self.arguments)

    @cached_property
    def new(self) -> list[Record]:
        return self.old if self.now == self.then else records_of(self.now, self.arguments)

    @cached_property
    def values(self) -> set[str]:
        return {value for record in self.old for _, value in record}

    @cached_property
    def prose(self) -> str:
        return " ".join(" ".join(map(str, scalars(self.then))).lower().split())

    def difference(self, lost: list[str]) -> list[str]:
        """As the lines of a diff. The parts that hold these values come first."""
        old, new = (
            (each if isinstance(each, str) else json.dumps(each, indent=1, ensure_ascii=False)).splitlines()
            for each in (self.then, self.now)
        )
        if max(len(old), len(new)) > _MAX_ALIGNED_LINES:  # That takes quadratic time.
            old, new = ([*(Counter(one) - Counter(other))] for one, other in ((old, new), (new, old)))
            old.sort(key=lambda line: not any(each in line.lower() for each in lost))
            old, new = old[: _SHOWN_LINES // 2], new[: _SHOWN_LINES // 2]
        hunks = "\n".join(list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]).split("\n@@")
        hunks.sort(key=lambda hunk: not any(re.search(rf"(?im)^-.*{re.escape(each)}", hunk) for each in lost))
        lines = [line for hunk in hunks for line in hunk.split("\n")[1:]]
        return [line[0] + " " + preview(line[1:], 200) for line in lines[:_SHOWN_LINES] if line]


class Stale(NamedTuple):
    reading: Reading
    lost: list[str]
    """The effect's values that are no longer there. Empty, if it is a number that one may be worked out from."""


@dataclass
class Freshness:
    """Is given the reads and the effects in the order of the rehearsal."""

    _given: set[str] = field(default_factory=set)
    _readings: list[Reading] = field(default_factory=list)
    _acted_on: dict[Reading, set[Record]] = field(default_factory=dict)

    def note_given(self, value: Any) -> None:
        """What no read gave, and nobody worked out."""
        self._given |= {each for text in scalars(value) for _, each in marks_of(text)}

    def note_read(self, reading: Reading) -> None:
        self._readings.append(reading)

    def note_applied(self, arguments: Json) -> None:
        """An effect that has happened may itself have changed what it rested on."""
        for reading, patterns in self._patterns(self._values_of(arguments)[0]).items():
            self._acted_on.setdefault(reading, set()).update(patterns)

    def judge(self, arguments: Json) -> Iterator[Stale]:
        """A sum counts all that was read, unless the effect's own records explain it or effects have changed things."""
        values, worked_out = self._values_of(arguments)
        found = self._patterns(values)
        own = (
            [record for each, patterns in found.items() for record in _having(patterns, each.old)] if worked_out else []
        )
        is_narrow = self._acted_on or all(_explains(own, self._given, amount) for amount in worked_out)
        for reading, patterns in found.items():
            if reading.new is reading.old:
                continue
            acted_on = self._acted_on.get(reading, ())
            patterns = {each for each in patterns if not any(each <= other for other in acted_on)}
            if broken := [each for each in patterns if _holding(each, reading.new) < _holding(each, reading.old)]:
                yield Stale(reading, _lost(broken, reading.new))
            elif worked_out:
                old, new = (_having(patterns if is_narrow else {_ANY}, each) for each in (reading.old, reading.new))
                if _numbers(old, values) != _numbers(new, values):
                    yield Stale(reading, [])

    def _values_of(self, arguments: Json) -> tuple[set[str], list[Decimal]]:
        """With those that were worked out. An amount may have been read in euros, and given in cents."""
        values, worked_out = set(flags_in(arguments)), list[Decimal]()
        for path, value in leaves(arguments):
            marks = [each for _, each in marks_of(value)]
            is_name = len(str(value).split()) <= _MAX_NAME_WORDS and len(marks) <= 3 * _MAX_NAME_WORDS
            values |= {each for each in marks if is_name or re.search(r"[\d@]", each)}
            for piece in () if is_name else [str(value), *re.split(r"[,\n]", str(value))]:  # As of a postal address.
                if (words := " ".join(piece.lower().split())) and any(words in each.prose for each in self._readings):
                    values |= {each for _, each in marks_of(piece)}
            figures = [each for each in marks if NUMBER.fullmatch(each)] if _MONEY.fullmatch(str(value)) else []
            if figures and not self._is_traced(figure := max(figures, key=len)):
                values |= (scaled := {normal(f"{Decimal(figure).scaleb(power):f}") for power in (2, -2)})
                is_constant = value in range(_MAX_CONSTANT + 1) and not _OF_AN_AMOUNT.search(path[-1].lower())
                if not (is_constant or any(scaled & reading.values for reading in self._readings)):
                    worked_out.append(Decimal(figure))
        return values, worked_out

    def _is_traced(self, value: str) -> bool:
        return value in self._given or any(value in reading.values for reading in self._readings)

    def _patterns(self, values: set[str]) -> dict[Reading, set[Record]]:
        """What each record has of these values. One that has less than another of its tool's is alike by chance."""
        found = {
            reading: {frozenset(mark for mark in record if mark[1] in values) for record in reading.old} - {_ANY}
            for reading in self._readings
        }
        by_tool: dict[str, set[Record]] = {}
        for reading, patterns in found.items():
            by_tool.setdefault(reading.tool, set()).update(patterns)
        return {
            reading: {each for each in patterns if not any(each < other for other in by_tool[reading.tool])}
            for reading, patterns in found.items()
        }


def _having(patterns: set[Record], records: list[Record]) -> list[Record]:
    return [record for record in records if any(pattern <= record for pattern in patterns)]


def _holding(pattern: Record, records: list[Record]) -> int:
    """How many records have it. One with no figure only says whose they are, so there may be fewer of those."""
    number = len(_having({pattern}, records))
    return number if any(NUMBER.fullmatch(value) and label != ASKED for label, value in pattern) else min(number, 1)


def _lost(broken: list[Record], records: list[Record]) -> list[str]:
    """By the record that is most like each."""
    missing = (min((each - record for record in records), key=len) or each for each in broken)
    return sorted({value for marks in missing for label, value in marks if label != ASKED})


def _amounts(record: Record) -> dict[str, str]:
    """By label, without those that only tell of the request itself."""
    return {
        label: value
        for label, value in sorted(record)
        if NUMBER.fullmatch(value) and label != ASKED and ADDRESS not in label and not _OF_THE_REQUEST.search(label)
        if not any(abs(float(value) / 1000**power - time.time()) < _RECENT_SECONDS for power in range(4))
    }


def _numbers(records: list[Record], values: set[str]) -> Counter[Record]:
    """Those of each record, with what it has of the effect's values."""
    pairs = ((_amounts(record), record) for record in records)
    return Counter(
        frozenset([*amounts.items(), *(m for m in record if m[1] in values)]) for amounts, record in pairs if amounts
    )


def _explains(records: list[Record], given: set[str], amount: Decimal) -> bool:
    """Whether it is the sum of a column or of two columns' products, or comes of two numbers."""
    sums: dict[object, Decimal] = defaultdict(Decimal)
    operands = {Decimal(each) for each in given if NUMBER.fullmatch(each)}
    for amounts in ({label: Decimal(value) for label, value in _amounts(record).items()} for record in records):
        operands |= set(amounts.values())
        for label, number in amounts.items():
            sums[label] += number
        for one, other in permutations(list(amounts)[:_MAX_OPERANDS], 2):
            sums[one, other] += amounts[one] * amounts[other]
    pairs = permutations(operands, 2) if len(operands) <= _MAX_OPERANDS else ()  # More would explain anything.
    results = {*sums.values(), *(each for a, b in pairs for each in (a * b, a + b, a - b))}
    return not results.isdisjoint([amount, amount / 100])
