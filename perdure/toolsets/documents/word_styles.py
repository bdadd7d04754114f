"""What a Word file says apart from its text: how a run looks, and what number a paragraph has."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element

from .marks import in_font
from .office import is_on, number_of, value_of

Properties = dict[str, Element]
_LEVELS = 9
_TRUE = ("1", "true", "on")
_MAX_SPELT = 3999
_ROMAN = dict(
    zip("m cm d cd c xc l xl x ix v iv i".split(), (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1), strict=True)
)


class Styles:
    def __init__(self, root: Element) -> None:
        self.by_id = {style.get("styleId", ""): style for style in root.findall("style")}
        usual = (key for key, s in self.by_id.items() if s.get("type") == "paragraph" and s.get("default") in _TRUE)
        self._usual = next(usual, "")
        self._defaults = list(root.iterfind("docDefaults/rPrDefault/rPr/*"))
        self._inherited: dict[tuple[str, str], Properties] = {}

    def of_paragraph(self, paragraph: Element) -> str:
        return value_of(paragraph, "pPr/pStyle", self._usual)

    def run_properties(self, own: Element | None, paragraph_style: str) -> Properties:
        """By their tags. A run's own come over its style's, and those over its paragraph's."""
        if (key := (paragraph_style, value_of(own, "rStyle"))) not in self._inherited:
            styles = [style for name in key for style in reversed(list(self.lineage(name)))]
            found = [*self._defaults, *(each for style in styles for each in style.iterfind("rPr/*"))]
            self._inherited[key] = {each.tag: each for each in found}
        return self._inherited[key] | {each.tag: each for each in (() if own is None else own)}

    def heading_level(self, name: str) -> int:
        """0 for a paragraph that is no heading. A style's id is in its author's language, and its name in English."""
        for style in self.lineage(name):
            if named := re.fullmatch(r"heading (\d)", value_of(style, "name").lower()):
                return int(named[1])
            if style.find("pPr/outlineLvl") is not None:
                return (number_of(style, "pPr/outlineLvl") + 1) % (_LEVELS + 1)
        return 0

    def lineage(self, name: str) -> Iterator[Element]:
        """The style, and then those that it is based on."""
        seen = set()
        while name not in seen and (style := self.by_id.get(name)) is not None:
            seen.add(name)
            yield style
            name = value_of(style, "basedOn")


class Numbering:
    """Word stores no numbers. It counts the paragraphs of each list, and fills in a pattern such as `%1.%2`."""

    def __init__(self, root: Element, styles: Styles) -> None:
        self._styles = styles
        self._lists = {each.get("numId", ""): each for each in root.findall("num")}
        self._kinds = {each.get("abstractNumId", ""): each for each in root.findall("abstractNum")}
        self._counts = defaultdict[Element, dict[int, int]](dict)
        self._begun = set[tuple[str, int]]()
        self.unknown_formats = set[str]()

    def next_label(self, paragraph: Element) -> str:
        """Counts the paragraph, and gives what stands before it."""
        holders = [paragraph, *self._styles.lineage(self._styles.of_paragraph(paragraph))]
        list_id = next(filter(None, (value_of(each, "pPr/numPr/numId") for each in holders)), "")
        if (listed := self._lists.get(list_id)) is None or (kind := self._kind_of(listed)) is None:
            return ""
        levels = {_depth(level): level for level in [*kind.findall("lvl"), *listed.iterfind("lvlOverride/lvl")]}
        if (depth := _depth_of(holders, levels)) not in levels:
            return ""
        counts = self._counts[kind]
        restart = next((each for each in listed.findall("lvlOverride") if _depth(each) == depth), None)
        if value_of(restart, "startOverride") and (list_id, depth) not in self._begun:
            counts[depth] = number_of(restart, "startOverride") - 1
        self._begun.add((list_id, depth))
        _count(counts, levels, depth)
        label = self._label(levels, depth, counts)
        return f"{'  ' * depth}{label} " if label else ""

    def _kind_of(self, listed: Element) -> Element | None:
        kind = self._kinds.get(value_of(listed, "abstractNumId"))
        linked = self._styles.by_id.get(value_of(kind, "numStyleLink"))
        return self._kinds.get(value_of(self._lists.get(value_of(linked, "pPr/numPr/numId")), "abstractNumId"), kind)

    def _label(self, levels: dict[int, Element], depth: int, counts: dict[int, int]) -> str:
        pattern = value_of(level := levels[depth], "lvlText")
        if value_of(level, "numFmt") == "bullet":
            font = next((fonts.get("ascii", "") for fonts in level.iter("rFonts")), "")
            return shown if (shown := in_font(pattern, font)) in set("☐☑☒✓✗") else "-"

        def spelt(hole: re.Match[str]) -> str:
            number, shape = counts.get(int(hole[1]) - 1, 0), value_of(levels.get(int(hole[1]) - 1), ".//numFmt")
            if shape in ("", "decimal") or (is_on(level.find("isLgl")) and shape != "decimalZero"):
                return str(number)
            if shape not in _FORMATS:
                self.unknown_formats.add(shape)
            return _FORMATS.get(shape, str)(number) if 0 < number <= _MAX_SPELT else str(number) * (shape != "none")

        return re.sub(r"%(\d)", spelt, pattern).strip()


def _depth(level: Element) -> int:
    return int(text) % _LEVELS if (text := level.get("ilvl", "")).isdecimal() else 0


def _depth_of(holders: list[Element], levels: dict[int, Element]) -> int:
    """The paragraph or a style may name its level, or a level may name the style."""
    by_style = {value_of(level, "pStyle"): depth for depth, level in levels.items()}
    for holder in holders:
        if (name := holder.get("styleId")) in by_style:
            return by_style[name]
        if value_of(holder, "pPr/numPr/ilvl"):
            return number_of(holder, "pPr/numPr/ilvl")
    return 0


def _count(counts: dict[int, int], levels: dict[int, Element], depth: int) -> None:
    for other, level in levels.items():
        if other < depth:
            counts.setdefault(other, number_of(level, "start"))
        elif other == depth:
            counts[depth] = counts[depth] + 1 if depth in counts else number_of(level, "start")
        elif depth < number_of(level, "lvlRestart", other):
            counts.pop(other, None)


def _roman(number: int) -> str:
    text = ""
    for letters, worth in _ROMAN.items():
        times, number = divmod(number, worth)
        text += letters * times
    return text


def _lettered(alphabet: str) -> Callable[[int], str]:
    """After z comes aa, and then bb."""
    return lambda number: alphabet[(number - 1) % len(alphabet)] * ((number - 1) // len(alphabet) + 1)


def _chinese(number: int) -> str:
    tens, ones = divmod(number, 10)
    digits = ["", *"一二三四五六七八九"]
    return digits[tens] * (tens > 1) + "十" * (tens > 0) + digits[ones] if number < 100 else str(number)


_FORMATS: dict[str, Callable[[int], str]] = {
    "none": lambda _: "",
    "decimalZero": "{:02}".format,
    "lowerLetter": _lettered("abcdefghijklmnopqrstuvwxyz"),
    "upperLetter": _lettered("ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
    "russianLower": _lettered("абвгдежзиклмнопрстуфхцчшщыэюя"),
    "lowerRoman": _roman,
    "upperRoman": lambda number: _roman(number).upper(),
    **dict.fromkeys(["chineseCounting", "chineseCountingThousand", "japaneseCounting", "taiwaneseCounting"], _chinese),
}
