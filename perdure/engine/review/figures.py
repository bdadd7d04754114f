"""The figures in a text, as people and programs write them."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "mn": 6, "bn": 9, "万亿": 12, "万": 4, "亿": 8}
_SCALE_LETTERS = {"k": 3, "m": 6, "b": 9}
_CURRENCY = "$€£¥₹"
_FIGURE = re.compile(
    rf"""
    (?=[-−~≈约{_CURRENCY}\d.A-Zanr])  # Only for speed.
    (?P<hedge>(?i:\b(?:about|around|roughly|approximately|approx\.|nearly|almost)\s|[~≈约]\s?)\**)?
    (?: (?<![\w)%-])(?P<minus>[-−])[{_CURRENCY}]? | [{_CURRENCY}] | (?<![A-Za-z\d_.])(?:[A-Z]{{3}})? )
    (?: (?P<comma>\d{{1,3}}(?:[.\u00a0\u202f]\d{{3}}){{1,9}},\d\d?(?!\d) | (?<!,)\d{{1,30}},\d\d?(?=\s?[%€]))
      | (?P<point>(?:\d{{1,3}}(?:[,\u00a0\u202f]\d{{3}}){{1,9}}(?!\d) | \d{{1,30}}(?!\d)
                   | (?<=[\s{_CURRENCY}(])(?=\.\d))
                  (?:\.\d{{1,30}})? (?:[eE][-+]?\d\d?\b)?) )
    (?: \s?(?P<percent>[%％]|per\s?cent\b)
      | \s?(?P<scale>(?i:thousand|million|billion|trillion|mn|bn)\b|万亿|万|亿)
      | (?P<letter>[kKmMbB])\b )?
    """,
    re.VERBOSE,
)
_MAX_HEDGE = Decimal("0.05")


@dataclass
class Figure:
    shown: Decimal
    """The digits alone: 1.2 for "$1.2 million"."""
    start: int
    end: int
    power: int = 0
    scale: str = ""
    """The word or letter that gives `power`."""
    is_percent: bool = False
    is_hedged: bool = False

    @property
    def value(self) -> Decimal:
        return self.shown.scaleb(self.power)

    @property
    def margin(self) -> Decimal:
        """How far the true value may lie. A figure is rounded to its last place, and "about 1,200" to hundreds."""
        place, round_place = (int(each.as_tuple().exponent) for each in (self.shown, self.shown.normalize()))
        hedge = min(Decimal(5).scaleb(round_place - 1), abs(self.shown) * _MAX_HEDGE) if self.is_hedged else 0
        return max(Decimal(5).scaleb(place - 1), Decimal(hedge)).scaleb(self.power)

    def rounds(self, value: Decimal) -> bool:
        return abs(value - self.value) <= self.margin

    def __str__(self) -> str:
        return f"{self.shown:f}{'%' if self.is_percent else ''}{' ' * (len(self.scale) > 1)}{self.scale}"


def figures(text: str) -> list[Figure]:
    return [_figure(found) for found in _FIGURE.finditer(text)]


def _distinct(text: str) -> list[Figure]:
    return list(map(_figure, {found[0]: found for found in _FIGURE.finditer(text)}.values()))


def _figure(found: re.Match[str]) -> Figure:
    digits = found["comma"].replace(".", "").replace(",", ".") if found["comma"] else found["point"].replace(",", "")
    shown, scale = Decimal("".join(digits.split())), found["scale"] or found["letter"] or ""
    power = _SCALES.get(scale.lower()) or _SCALE_LETTERS.get(scale.lower(), 0)
    shown = -shown if found["minus"] else shown
    return Figure(shown, found.start(), found.end(), power, scale, bool(found["percent"]), bool(found["hedge"]))


class Source:
    """The figures in a result, or in what people said."""

    def __init__(self, text: str) -> None:
        text = re.sub(r"(?<=\d)T(?=\d\d:)", " ", text)
        plain = _distinct(text)
        self.values = {figure.value for figure in plain}
        """Each figure in its most likely reading."""
        # In data, `3,100` may be one figure or two cells, and `12,50` too. A debit of -5 may be told as a cost of 5.
        found = plain + (_distinct(text.replace(",", " ")) if "," in text else [])
        if ";" in text:
            found += _distinct(re.sub(r"(?<=\d),(?=\d\d?(?!\d))", ".", text))
        self.readings = {value for figure in found for value in (figure.value, figure.shown)}
        self.readings |= {figure.shown / 100 for figure in found if figure.is_percent}
        self.readings |= set(map(abs, self.readings))
        self._sorted = sorted(self.readings)
        self._text = text.lower()

    @cached_property
    def _fractions(self) -> list[Decimal]:
        return [value for value in self._sorted if int(value.as_tuple().exponent) < 0]

    def has(self, figure: Figure) -> bool:
        """Whether the figure is one of these, perhaps rounded or in another unit."""
        value, margin = figure.value, figure.margin
        if _is_near(self._sorted, value, margin):
            return True
        if figure.is_percent:
            return _is_near(self._fractions, value / 100, margin / 100)
        # "5m" may be metres, and a table may say once that it is in millions.
        if figure.scale and (figure.scale.lower() in _SCALE_LETTERS or figure.scale.lower() in self._text):
            return _is_near(self._sorted, figure.shown, margin.scaleb(-figure.power))
        return value * 100 in self.readings and bool(re.search(r"(?<![a-z])cents\b|cents[\"':,]", self._text))


def _is_near(ordered: list[Decimal], value: Decimal, margin: Decimal) -> bool:
    index = bisect_left(ordered, value - margin)
    return index < len(ordered) and ordered[index] <= value + margin


def total(values: Iterable[Decimal]) -> Decimal:
    return sum(values, Decimal())
