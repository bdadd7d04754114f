"""A batch's results as CSV, xlsx or JSON Lines, a row at a time. No cell becomes a formula."""

import csv
import io
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from perdure.errors import PerdureError
from perdure.protocol.batch import CsvDialect, column_key
from perdure.protocol.captions import marked
from perdure.protocol.status import shortfall
from perdure.protocol.text import csv_cell, visible
from perdure.toolsets.text_file import replacing_file

from .status import BatchResult

Cell = str | float | None
_OWN_COLUMNS = ("status", "answer", "usd", "run", "detail")
_MAX_XLSX_CHARS = 32_767
_CUT = "… [cut]"


async def write_csv(
    file: BinaryIO, columns: list[str], results: AsyncIterator[BatchResult], dialect: CsvDialect | None = None
) -> None:
    dialect = dialect or CsvDialect()
    file.write(("\ufeff" * dialect.has_mark).encode(dialect.encoding))
    async for cells in _grid(columns, results):
        line = io.StringIO()
        csv.writer(line, delimiter=dialect.delimiter, lineterminator="\n").writerow(map(csv_cell, cells))
        file.write(line.getvalue().encode(dialect.encoding))


async def write_xlsx(file: BinaryIO, columns: list[str], results: AsyncIterator[BatchResult]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def as_text(text: str) -> object:
        text = re.sub("[\ufffe\uffff]", "\ufffd", visible(text))  # XML has no place for these.
        cell = WriteOnlyCell(
            sheet, text if len(text) <= _MAX_XLSX_CHARS else text[: _MAX_XLSX_CHARS - len(_CUT)] + _CUT
        )
        cell.data_type = "s"
        return cell

    sheet = (workbook := Workbook(write_only=True)).create_sheet("Results")
    async for cells in _grid(columns, results):
        sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in cells])
    workbook.save(file)


async def write_json_lines(file: BinaryIO, _: list[str], results: AsyncIterator[BatchResult]) -> None:
    async for result in results:
        file.write(json.dumps(result.model_dump(mode="json")).encode() + b"\n")


Writer = Callable[[BinaryIO, list[str], AsyncIterator[BatchResult]], Awaitable[None]]
WRITERS: dict[str, Writer] = {".csv": write_csv, ".xlsx": write_xlsx, ".jsonl": write_json_lines}


def check_output(path: Path) -> None:
    """Raises `PerdureError` now for what would fail after the last row."""
    if path.suffix.lower() not in WRITERS:
        raise PerdureError(f"Cannot write {path}: its name must end in one of {', '.join(WRITERS)}.")
    if path.exists() and not path.is_file():
        raise PerdureError(f"Cannot write {path}: it is not a file.")
    if not (folder := path.resolve().parent).is_dir() or not os.access(folder, os.W_OK):
        raise PerdureError(f"Cannot write {path}: {folder} is not a folder that can be written to.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    check_output(path)
    try:
        with replacing_file(path.resolve()) as file:
            yield file
    except OSError as error:
        raise PerdureError(f"Cannot write {path}: {error.strerror}.") from None


async def _grid(columns: list[str], results: AsyncIterator[BatchResult]) -> AsyncIterator[list[Cell]]:
    taken, own = set(map(column_key, columns)), list[str](_OWN_COLUMNS)
    while taken.intersection(own):
        own = [f"run_{name}" if name in taken else name for name in own]
    yield [*columns, *own]
    async for result in results:
        answer = result.answer if result.output is None else json.dumps(result.output, ensure_ascii=False)
        # Whoever filters a sheet for `completed` must not find a row whose payment was denied.
        status = result.status + shortfall(result.not_done) * (result.status == "completed")
        detail = marked(result.detail, result.rehearsal)
        yield [*result.cells.values(), status, answer, result.usd, result.run, detail]
