"""A workbook's cells, a row at a time. Of its looks only what bears on meaning is read, so they never stop it."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import BinaryIO, NamedTuple
from xml.etree.ElementTree import Element, ParseError

from openpyxl.utils import column_index_from_string, range_boundaries

from . import UNCALCULATED
from .cells import Shape, built_in, moment_text, number_text, shape_of
from .marks import PLAIN, Look, Remark, StyledText, written
from .office import Package, is_on, position_of

_MAX_BLANK_ROWS = 5
_MAX_PADDED_COLUMNS = 100
_TRUE = ("1", "true")
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_CURRENCY = re.compile(r"[A-Z]{3}|[A-Z]{0,2}[$£¥₠-₿]|kr\.?|zł|Kč|Ft")
_DRAWN = {"chart": "Charts", "pic": "Pictures"}
_PLAIN_STYLE = (Shape(), PLAIN)


class _Sheet(NamedTuple):
    name: str
    is_hidden: bool
    part: str


def xlsx_lines(file: BinaryIO) -> Iterator[str]:
    """Each sheet as CSV, under a heading."""
    book = _Workbook(Package(file))
    for sheet in book.sheets:
        yield f"## Sheet: {sheet.name}{' (hidden)' * sheet.is_hidden}"
        last = width = 0
        for number, cells in book.rows(sheet):
            blanks, last = number - last - 1, number
            yield from [""] * blanks if blanks <= _MAX_BLANK_ROWS else [f"[{blanks:,} empty rows]"]
            # A row whose last cells are empty still has as many as the header above it.
            width = max(width, len(cells)) if len(cells) <= _MAX_PADDED_COLUMNS else width
            csv.writer(row := io.StringIO()).writerow(cells + [""] * (width - len(cells)))
            yield row.getvalue().removesuffix("\r\n")
        yield from book.beside_the_cells(sheet)
    if book.units:
        yield Remark(f"Numbers are shown without these signs of their formats: {', '.join(sorted(book.units)[:20])}")
    if book.hidden_rows or book.has_hidden_columns:
        yield Remark("Hidden rows and columns are shown like the others.")


def xlsx_rows(file: BinaryIO) -> Iterator[str]:
    """Those of the visible sheets, each as JSON: the sheet, the row's number, its cells and whether it is hidden."""
    book = _Workbook(Package(file))
    for sheet in (each for each in book.sheets if not each.is_hidden):
        for number, cells in book.whole_rows(sheet).items():
            row = [sheet.name, number, cells, (sheet, number) in book.hidden_rows]
            yield json.dumps(row, ensure_ascii=False, separators=(",", ":"))


class _Workbook:
    def __init__(self, package: Package) -> None:
        self._package = package
        main, root = package.main("workbook")
        links = package.links(main)
        self.sheets = [
            _Sheet(each.get("name", ""), each.get("state", "visible") != "visible", links[each.attrib["id"]].target)
            for each in root.iterfind("sheets/sheet")
            if each.get("id") in links
        ]
        self._is_1904 = any(each.get("date1904") in _TRUE for each in root.iter("workbookPr"))
        # Programs that cannot calculate store no value or 0, and some ask Excel to calculate on opening.
        self._is_uncalculated = any(each.get("fullCalcOnLoad") in _TRUE for each in root.iter("calcPr"))
        self._texts = [text for part in package.linked(main, "sharedStrings") for text in self._shared_texts(part)]
        self._styles: dict[str, tuple[Shape, Look]] = {}
        with suppress(ParseError):
            self._styles = _styles(package.read_linked(main, "styles"))
        self.units = set[str]()
        currencies = {shape.unit for shape, _ in self._styles.values() if _CURRENCY.fullmatch(shape.unit)}
        self._shown_units = currencies if len(currencies) > 1 else set()
        self.hidden_rows, self.has_hidden_columns = set[tuple[_Sheet, int]](), False
        self._merged = list[str]()

    def rows(self, sheet: _Sheet) -> Iterator[tuple[int, list[str]]]:
        """Those that hold anything, with their numbers."""
        number, self._merged = 0, []
        for element in self._package.stream(sheet.part):
            if element.tag == "row":
                number = int(float(element.get("r") or number + 1))
                if element.get("hidden") in _TRUE:
                    self.hidden_rows.add((sheet, number))
                if cells := self._cells(element):
                    yield number, cells
                element.clear()
            elif element.tag == "col":
                self.has_hidden_columns |= element.get("hidden") in _TRUE
            elif element.tag == "mergeCell":
                self._merged.append(element.get("ref", ""))

    def whole_rows(self, sheet: _Sheet) -> dict[int, list[str]]:
        """Each can stand alone: a cell that is merged downwards is in all of its rows."""
        rows = dict(self.rows(sheet))
        for area in self._merged:
            with suppress(ValueError, LookupError):
                column, top, _, bottom = (bound or 0 for bound in range_boundaries(area))
                text = rows[top][column - 1]
                for cells in filter(None, map(rows.get, range(top + 1, bottom + 1))):
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = text
        return rows

    def beside_the_cells(self, sheet: _Sheet) -> Iterator[str]:
        with suppress(ParseError):
            for comment in self._package.read_linked(sheet.part, "comments").iter("comment"):
                yield f"[comment on {comment.get('ref')}: {_on_one_line(comment)}]"
            drawing = self._package.read_linked(sheet.part, "drawing")
            yield from (f"[text box: {text}]" for text in map(_on_one_line, drawing.iter("txBody")) if text)
            for tag, kind in _DRAWN.items():
                if drawing.find(f".//{tag}") is not None:
                    yield Remark(f"{kind} are not shown.")

    def _shared_texts(self, part: str) -> Iterator[str | list[StyledText]]:
        for element in self._package.stream(part) if self._package.has(part) else ():
            if element.tag == "si":
                yield _rich_text(element)
                element.clear()

    def _cells(self, row: Element) -> list[str]:
        texts, column = dict[int, str](), 0
        for cell in row.iterfind("c"):
            letters = cell.get("r", "").rstrip("0123456789")
            column = column_index_from_string(letters) if letters else column + 1
            shape, look = self._styles.get(cell.get("s", "0"), _PLAIN_STYLE)
            if value := self._value(cell, shape):
                texts[column] = written([(value, look)] if isinstance(value, str) else value)
        return [texts.get(place, "") for place in range(1, max(texts, default=0) + 1)]

    def _value(self, cell: Element, shape: Shape) -> str | list[StyledText]:
        kind, stored = cell.get("t", "n"), cell.findtext("v", "")
        is_missing = (not stored and kind not in ("str", "inlineStr")) or (self._is_uncalculated and stored == "0")
        if is_missing and (formula := cell.findtext("f")) is not None:
            return f"{UNCALCULATED}{f'={formula}' if formula else 'a copy of the formula above or before it'}]"
        if (inline := cell.find("is")) is not None:
            return _rich_text(inline)
        match kind:
            case "s" if stored:
                return self._texts[int(stored)]
            case "b" if stored:
                return "TRUE" if stored in _TRUE else "FALSE"
            case "d":
                with suppress(ValueError):
                    return moment_text(datetime.fromisoformat(stored).replace(tzinfo=None))
            case "n" if stored and shape.unit in self._shown_units:
                return f"{number_text(stored, shape, self._is_1904)} {shape.unit}"
            case "n" if stored:
                self.units.update(filter(None, [shape.unit]))
                return number_text(stored, shape, self._is_1904)
        return _unescaped(stored)


def _styles(root: Element) -> dict[str, tuple[Shape, Look]]:
    formats = {each.get("numFmtId"): each.get("formatCode", "") for each in root.iterfind("numFmts/numFmt")}
    fonts = {str(place): Look(is_on(font.find("strike"))) for place, font in enumerate(root.iterfind("fonts/*"))}

    def shape(format_id: str) -> Shape:
        return shape_of(formats.get(format_id) or built_in(int(format_id) if format_id.isdecimal() else 0))

    styles = (next(each.iter("xf"), each) for each in root.iterfind("cellXfs/*"))
    return {
        str(place): (shape(style.get("numFmtId", "0")), fonts.get(style.get("fontId", "0"), PLAIN))
        for place, style in enumerate(styles)
    }


def _rich_text(holder: Element) -> str | list[StyledText]:
    """A text, or its runs if some differ in their looks."""
    spans = [(_unescaped(holder.findtext("t", "")), PLAIN)]
    for run in holder.iterfind("r"):
        position = position_of(run.find("rPr/vertAlign"))
        spans.append((_unescaped(run.findtext("t", "")), Look(is_on(run.find("rPr/strike")), position=position)))
    return spans if any(look != PLAIN for _, look in spans) else "".join(text for text, _ in spans)


def _unescaped(text: str) -> str:
    """Excel writes a carriage return as _x000D_."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


def _on_one_line(holder: Element) -> str:
    lines = list(holder.iter("p")) or [holder]
    return " ".join(" ".join("".join(t.text or "" for t in line.iter("t")) for line in lines).split())
