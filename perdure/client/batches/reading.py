"""Reading a batch's rows from a CSV, xlsx or JSON Lines file, as people save them.

The template says which columns there must be, and that is how the header and the delimiter are found.
"""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from perdure.errors import PerdureError, ToolError
from perdure.protocol.batch import CsvDialect, RowTemplate, column_key
from perdure.protocol.limits import MAX_BATCH_BYTES, MAX_BATCH_CELLS, MAX_BATCH_ROWS, MAX_TASK_BYTES
from perdure.protocol.text import clean, preview
from perdure.toolsets.documents import UNCALCULATED, workbook_rows
from perdure.toolsets.text_file import NEWLINE, NotText, TextFile

_DELIMITERS = "\x1f,;\t|"
"""The first is for a file of one column, whose cells may hold any of the others."""
_HEADER_WITHIN_ROWS = 30
_FENCE = re.compile(r"\A```\w*(?=\n)|(?<=\n)```\s*\Z")
"""What a table that was copied from a chat has around it."""
_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|summe|gesamt|totale|totaal|итого|合计|合計):?", re.IGNORECASE)
_FIGURE = re.compile(r"\W*\d[\d\W]*|\[no stored value: .*")
_DIGIT = re.compile(r"\d")
_PADDING = re.compile(r"(?<!\0)\0++(?!\w)")
"""What an export of fixed widths leaves after a text."""
_FORMATS = "A batch takes a CSV, xlsx or JSON Lines file."


@dataclass
class Table:
    columns: list[str]
    rows: list[list[str]]
    dialect: CsvDialect = field(default_factory=CsvDialect)
    guessed_encoding: str | None = None


class _Line(NamedTuple):
    number: int
    cells: list[str]


class _Unreadable(Exception):
    def __init__(self, why: str, line: int | None = None) -> None:
        self.why, self.line = why, line


def read_table(path: Path, template: RowTemplate, encoding: str = "") -> Table:
    """Raises `PerdureError` unless each row makes a task."""
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    try:
        with path.open("rb") as file:
            if len(data := file.read(MAX_BATCH_BYTES + 1)) > MAX_BATCH_BYTES:
                raise _Unreadable(f"it is over the limit of {MAX_BATCH_BYTES:,} bytes. Split it")
        if is_workbook:
            return _table(*_from_workbook(path, template), template)
        return _from_text(path, TextFile.decode(data, path.name, encoding), template, is_named=bool(encoding))
    except OSError as error:
        raise PerdureError(f"Cannot read {path}: {error.strerror}.") from None
    except ToolError as error:
        raise PerdureError(f"{error} {_FORMATS}" if is_workbook or isinstance(error, NotText) else str(error)) from None
    except _Unreadable as error:
        place = f", {'row' if is_workbook else 'line'} {error.line}" if error.line else ""
        raise PerdureError(f"{path}{place}: {error.why}.") from None


def _from_text(path: Path, file: TextFile, template: RowTemplate, is_named: bool) -> Table:
    if not file.is_exact:
        line = file.text.partition("\ufffd")[0].count("\n") + 1
        raise _Unreadable(f"this is not {file.encoding}. Name another encoding", line)
    text, delimiter = _FENCE.sub("", NEWLINE.sub("\n", _unpadded(file.text))), ","
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\{\s*"', text):
        table = _table(*_from_json_lines(text, template), template)
    else:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BATCH_BYTES))
        header, delimiter = _csv_header(text, template)
        table = _table(header, _csv_lines(text, delimiter), template)
    # A code page may lack characters of the answers. UTF-8 has all, and with a BOM a spreadsheet knows it.
    encoding = file.encoding if file.encoding.startswith("utf") else "utf-8"
    has_mark = bool(file.mark) or encoding != file.encoding
    table.dialect = CsvDialect(delimiter=delimiter.replace(_DELIMITERS[0], ","), encoding=encoding, has_mark=has_mark)
    table.guessed_encoding = file.encoding if file.is_guessed and not is_named else None
    return table


def _unpadded(text: str) -> str:
    return clean(_PADDING.sub("", text) if "\0" in text else text)


def _table(header: _Line, lines: Iterable[_Line], template: RowTemplate) -> Table:
    keys, rows, numbers = list(map(column_key, header.cells)), list[list[str]](), list[int]()
    if twice := next((name for key, name in template.names.items() if keys.count(key) > 1), None):
        raise _Unreadable(f'two columns are called "{preview(twice, 60)}". Rename one', header.number)
    for number, cells in lines:
        if number <= header.number or (cells == header.cells and len(keys) > 1):  # Joined files repeat the header.
            continue
        if any(cells[len(keys) :]):
            why = f"there are more cells than the {len(keys)} of the header. Quote a cell that holds the delimiter"
            raise _Unreadable(why, number)
        rows.append((cells + [""] * len(keys))[: len(keys)])
        numbers.append(number)
        _check_size(len(rows), len(keys))
        _check_task(template.fill(keys, rows[-1]), number)
    if not rows:
        raise _Unreadable("there is no row below the header")
    if _is_units(rows[0], rows[1:]):
        raise _Unreadable("this looks like the columns' units. Remove it, or move it down if it is to run", numbers[0])
    if len(rows) > 1 and _is_totals(rows[-1]):
        raise _Unreadable("this looks like a row of totals. Remove it, or move it up if it is to run", numbers[-1])
    kept = [place for place, name in enumerate(header.cells) if name or any(row[place] for row in rows)]
    columns = _distinct([header.cells[place] or f"column {place + 1}" for place in kept])
    return Table(columns, rows if len(kept) == len(keys) else [[row[place] for place in kept] for row in rows])


def _is_units(row: list[str], others: list[list[str]]) -> bool:
    """Whether it lacks the first cell that all others have, and holds only words above columns of numbers."""
    if len(others) < 2 or _DIGIT.search("".join(row)):
        return False
    first = next((place for place, cell in enumerate(others[0]) if cell), 0)
    if row[first] or not all(other[first] for other in others):
        return False
    return all(_DIGIT.search(other[place] or "0") for place, cell in enumerate(row) if cell for other in others)


def _is_totals(row: list[str]) -> bool:
    label, *figures = filter(None, row)
    return bool(_TOTAL.fullmatch(label) and figures and all(map(_FIGURE.fullmatch, figures)))


def _distinct(names: list[str]) -> list[str]:
    """A name that comes again gets a number."""
    taken: dict[str, str] = {}
    for place, name in enumerate(names, 1):
        while column_key(name) in taken:
            name = f"{name} {place}"
        taken[column_key(name)] = name
    return list(taken.values())


def _check_size(rows: int, columns: int) -> None:
    if rows > MAX_BATCH_ROWS or rows * columns > MAX_BATCH_CELLS:
        raise _Unreadable(f"it is over the limit of {MAX_BATCH_ROWS:,} rows or {MAX_BATCH_CELLS:,} cells. Split it")


def _check_task(task: str, line: int) -> None:
    if not task.strip():
        raise _Unreadable("its task would be empty. Fill in the row, or remove it", line)
    if (size := len(task.encode())) > MAX_TASK_BYTES:
        raise _Unreadable(f"its task would be {size:,} bytes, over the limit of {MAX_TASK_BYTES:,}", line)
    if UNCALCULATED in task:
        raise _Unreadable("a formula has no stored value. Open the file in a spreadsheet, and save it again", line)


def _width(line: _Line) -> int:
    return sum(map(bool, line.cells))


def _missing(line: _Line, template: RowTemplate) -> list[str]:
    keys = set(map(column_key, line.cells))
    return [name for key, name in template.names.items() if key not in keys]


def _header(first_lines: list[_Line], template: RowTemplate) -> _Line | None:
    """The first line that has all the names. A title may be one of them too, but it stands alone."""
    fitting = (line for line in first_lines if not _missing(line, template))
    return max(fitting, key=lambda line: _width(line) > 1, default=None)


def _no_header(candidates: list[_Line], template: RowTemplate) -> _Unreadable:
    if not candidates:
        return _Unreadable("it is empty")
    best = max(candidates, key=lambda line: (-len(_missing(line, template)), _width(line), -line.number))
    missing = preview(", ".join(f"{{{name}}}" for name in _missing(best, template)), 200)
    return _Unreadable(
        f"there is no column for the template's {missing}. The columns are: "
        f"{preview(', '.join(filter(None, best.cells)), 300)}. (Write {{{{ and }}}} for braces that are meant as such)"
    )


def _csv_lines(text: str, delimiter: str) -> Iterator[_Line]:
    reader, number = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield _Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise _Unreadable(
            f"this is not CSV ({error}). Look for a quote that is not closed or doubled", number
        ) from None


def _csv_header(text: str, template: RowTemplate) -> tuple[_Line, str]:
    """With the delimiter."""
    firsts: dict[str, list[_Line]] = {delimiter: [] for delimiter in _DELIMITERS}
    for delimiter, lines in firsts.items():
        with suppress(_Unreadable):  # If it is the right delimiter, this comes up again.
            lines.extend(islice(_csv_lines(text, delimiter), _HEADER_WITHIN_ROWS))
    headers = {delimiter: header for delimiter, lines in firsts.items() if (header := _header(lines, template))}
    if not headers:
        if not (candidates := [line for lines in firsts.values() for line in lines]):
            next(_csv_lines(text, ","), None)
        raise _no_header(candidates, template)
    delimiter = max(headers, key=lambda delimiter: _width(headers[delimiter]))
    return headers[delimiter], delimiter


def _from_workbook(path: Path, template: RowTemplate) -> tuple[_Line, Iterable[_Line]]:
    sheets: dict[str, list[_Line]] = {}
    hidden = set[tuple[str, int]]()
    for sheet, number, cells, is_hidden in workbook_rows(path):
        if any(cells := [NEWLINE.sub("\n", clean(cell)).strip() for cell in cells]):
            sheets.setdefault(sheet, []).append(_Line(number, cells))
            hidden.update([(sheet, number)] * is_hidden)
    firsts = {name: lines[:_HEADER_WITHIN_ROWS] for name, lines in sheets.items()}
    headers = {name: header for name, lines in firsts.items() if (header := _header(lines, template))}
    if not headers:
        raise _no_header([line for lines in firsts.values() for line in lines], template)
    if len(headers) > 1:
        raise _Unreadable(f"several sheets have these columns: {preview(', '.join(headers), 200)}. Hide all but one")
    [(name, header)] = headers.items()
    if unseen := [number for sheet, number in hidden if sheet == name and number > header.number]:
        why = "it is hidden, as by a filter. Show the rows that are to run, and delete the others"
        raise _Unreadable(why, min(unseen))
    width = max(len(line.cells) for line in sheets[name])  # A note beside the table is a column without a name.
    return _Line(header.number, header.cells + [""] * (width - len(header.cells))), sheets[name]


def _from_json_lines(text: str, template: RowTemplate) -> tuple[_Line, Iterable[_Line]]:
    columns: dict[str, str] = {}
    records: dict[int, dict[str, str]] = {}
    for number, line in enumerate(io.StringIO(text), 1):
        if line.strip() and any((record := _json_record(line, number)).values()):
            records[number] = {column_key(name): cell for name, cell in record.items()}
            if len(records[number]) < len(record):
                raise _Unreadable("two keys differ only in case or spacing. Rename one", number)
            columns |= {column_key(name): name for name in record if column_key(name) not in columns}
            _check_size(len(records), len(columns))
    if _missing(header := _Line(0, list(columns.values())), template):
        raise _no_header([header] if records else [], template)
    for number, record in records.items():
        if lacking := next((name for key, name in template.names.items() if key not in record), None):
            raise _Unreadable(f'there is no "{preview(lacking, 60)}". Give it as null if it is empty', number)
    return header, (_Line(number, [record.get(key, "") for key in columns]) for number, record in records.items())


def _json_record(line: str, number: int) -> dict[str, str]:
    try:
        record = json.loads(line.removeprefix("\ufeff"), parse_float=Decimal)
        if isinstance(record, dict):
            return {clean(name).strip(): _unpadded(_json_cell(value)).strip() for name, value in record.items()}
        problem = "this is not an object"
    except (ValueError, RecursionError, ArithmeticError) as error:
        problem = f"this is not JSON ({preview(str(getattr(error, 'msg', error)), 80)})"
    raise _Unreadable(f'{problem}. JSON Lines has one object on each line, such as {{"order": "A-1"}}', number)


def _json_cell(value: object) -> str:
    """A number keeps its digits: 12.50 is not 12.5."""
    if isinstance(value, str | Decimal):
        return str(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=float)
