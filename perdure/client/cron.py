"""Cron, as Unix means it. Temporal reads the same text otherwise, so it is given calendars instead."""

import re
from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Self
from zoneinfo import ZoneInfo

from temporalio.client import ScheduleCalendarSpec, ScheduleRange

from perdure.protocol.text import preview

_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LEAP_YEAR = 2028
_MAX_CHARS = 1_000


@dataclass(frozen=True)
class _Field:
    name: str
    low: int
    high: int
    names: str = ""

    def values(self, text: str) -> list[int]:
        return sorted({value for part in text.split(",") for value in self._range(part)})

    def _range(self, part: str) -> range:
        if not (found := re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d+))?", part, re.ASCII)):
            raise self._wrong(part, "is not a number, a range such as 1-5, a step such as */2, or *")
        first, last, step = found.groups()
        if first and step and not last:
            raise self._wrong(part, f"has a step but no range. Write {first}-{self.high}/{step}")
        start, end = (self._number(first), self._number(last or first)) if first else (self.low, self.high)
        end = 7 if start and last == "sun" else end
        if start > end:
            raise self._wrong(part, f"runs backwards. Write {start}-{self.high},{self.low}-{end}")
        if not 0 < int(step or 1) <= self.high:
            raise self._wrong(part, f"needs a step from 1 to {self.high}. For another rhythm, use --every")
        return range(start, end + 1, int(step or 1))

    def _number(self, word: str) -> int:
        if word in (names := self.names.split()):
            return self.low + names.index(word)
        if word.isdigit() and self.low <= int(word) <= self.high:
            return int(word)
        raise self._wrong(
            word, f"is not from {self.low} to {self.high}" + (f", or a name such as {names[0]}" if names else "")
        )

    def _wrong(self, part: str, why: str) -> ValueError:
        return ValueError(f'the {self.name} "{preview(part, 40)}" {why}')


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of the week", 0, 7, "sun mon tue wed thu fri sat"),
)


@dataclass
class Cron:
    minutes: list[int]
    hours: list[int]
    months: list[int]
    days: list[tuple[list[int], list[int]]]
    """Days of the month, each with days of the week. A date matches if it is in both lists of one pair."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ValueError` with the reason."""
        text = text.strip().lower()
        if text.startswith("@") and text not in _WORDS:
            raise ValueError(f"its words are {', '.join(_WORDS)}. For an interval, use --every")
        if len(text) > _MAX_CHARS or len(parts := _WORDS.get(text, text).split()) != len(_FIELDS):
            raise ValueError('it needs five fields, from minute to day of the week, in quotes: "30 6 * * mon-fri"')
        minutes, hours, days, months, weekdays = (
            field.values(part) for field, part in zip(_FIELDS, parts, strict=True)
        )
        weekdays = sorted({day % 7 for day in weekdays})
        if not (parts[2].startswith("*") or parts[4].startswith("*")):  # Either may match.
            return cls(minutes, hours, months, [(days, list(range(7))), (list(range(1, 32)), weekdays)])
        if all(days[0] > monthrange(_LEAP_YEAR, month)[1] for month in months):
            raise ValueError(f"it never matches, since none of its months has {days[0]} days")
        return cls(minutes, hours, months, [(days, weekdays)])

    def calendars(self) -> list[ScheduleCalendarSpec]:
        def ranges(values: list[int]) -> list[ScheduleRange]:
            return [ScheduleRange(value) for value in values]

        times = {"minute": ranges(self.minutes), "hour": ranges(self.hours), "month": ranges(self.months)}
        return [
            ScheduleCalendarSpec(**times, day_of_month=ranges(days), day_of_week=ranges(weekdays))  # type: ignore[arg-type]
            for days, weekdays in self.days
        ]

    def warnings(self, zone: ZoneInfo, today: date) -> list[str]:
        """Of the times in the next year that a clock change skips or doubles. An hourly rhythm just goes on."""
        found = []
        for day in (today + timedelta(days) for days in range(367)) if len(self.hours) < 24 else ():
            if odd := next(self._odd_times(zone, day), None):
                is_gap = odd.timestamp() > odd.replace(fold=1).timestamp()
                what = "skip {}, so nothing fires then" if is_gap else "show {} twice, so it may fire twice"
                found.append(
                    f"On {day} the clocks in {zone} {what.format(f'{odd:%H:%M}')}. Choose another hour, or UTC."
                )
        return found

    def _odd_times(self, zone: ZoneInfo, day: date) -> Iterator[datetime]:
        midnight = datetime.combine(day, time(), zone)
        changes = midnight.utcoffset() != (midnight + timedelta(days=1)).replace(fold=1).utcoffset()
        matches = any(day.day in days and day.isoweekday() % 7 in weekdays for days, weekdays in self.days)
        if changes and matches and day.month in self.months:
            times = (midnight.replace(hour=hour, minute=minute) for hour in self.hours for minute in self.minutes)
            yield from (at for at in times if at.utcoffset() != at.replace(fold=1).utcoffset())
