"""Cron, as Unix means it. Temporal reads the same text otherwise, so it is given calendars instead.

When the clocks change, Temporal passes over a time that they skip, and has one time too many on the day that they go
back. So it is also given the dates of the first kind, and `is_due` weeds out the second.
"""

import re
from calendar import monthrange
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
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
_DAY = timedelta(days=1)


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
        return [
            _calendar(minute=self.minutes, hour=self.hours, month=self.months, day_of_month=days, day_of_week=weekdays)
            for days, weekdays in self.days
        ]

    def stand_ins(self, zone: ZoneInfo, first: date, days: int) -> list[ScheduleCalendarSpec]:
        """Calendars of single dates, for the times that the clocks skip in those days."""
        minutes = defaultdict[datetime, list[int]](list)
        for day in (first + _DAY * number for number in range(days)):
            for at in self._stand_ins_on(day, zone):
                minutes[at.replace(minute=0, tzinfo=None)].append(at.minute)
        return [
            _calendar(minute=each, hour=[at.hour], day_of_month=[at.day], month=[at.month], year=[at.year])
            for at, each in minutes.items()
        ]

    def is_due(self, at: datetime, zone: ZoneInfo) -> bool:
        """Whether one of Temporal's times counts. Of a time that the clocks show twice, the second does."""
        local = at.astimezone(zone)
        if self._is_hourly or not _clocks_change(local.date(), zone):
            return True
        is_last = local.utcoffset() == local.replace(fold=1).utcoffset()
        return (is_last and self._matches(local)) or local in self._stand_ins_on(local.date(), zone)

    @property
    def _is_hourly(self) -> bool:
        """Such a rhythm just goes on through a change of the clocks."""
        return len(self.hours) == 24

    def _matches(self, local: datetime) -> bool:
        on_day = any(local.day in days and local.isoweekday() % 7 in weekdays for days, weekdays in self.days)
        return on_day and local.month in self.months and local.hour in self.hours and local.minute in self.minutes

    def _stand_ins_on(self, day: date, zone: ZoneInfo) -> Iterator[datetime]:
        """A skipped 02:30 becomes 03:30. One that would so pass midnight comes earlier instead."""
        if self._is_hourly or not _clocks_change(day, zone):
            return
        for wanted in (
            datetime.combine(day, time(hour, minute), zone) for hour in self.hours for minute in self.minutes
        ):
            later, earlier = (wanted.replace(fold=fold).astimezone(UTC).astimezone(zone) for fold in (0, 1))
            moved = later if later.date() == day else earlier
            if self._matches(wanted) and moved.date() == day and not self._matches(moved):
                yield moved


def _clocks_change(day: date, zone: ZoneInfo) -> bool:
    """On this day or one beside it."""
    noon = datetime.combine(day, time(12), zone)
    return (noon - _DAY).utcoffset() != (noon + _DAY).utcoffset()


def _calendar(**fields: list[int]) -> ScheduleCalendarSpec:
    ranges = {name: [ScheduleRange(value) for value in values] for name, values in fields.items()}
    return ScheduleCalendarSpec(**ranges)  # type: ignore[arg-type]
