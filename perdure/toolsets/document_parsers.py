"""The program that `documents.py` starts: it limits itself, and prints one document's text."""

import csv
import io
import re
import resource
import signal
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, time, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

from perdure.errors import ToolError
from perdure.protocol.limits import MAX_DOCUMENT_BYTES, MAX_RESULT_BYTES
from perdure.protocol.text import clean, preview

from .documents import NO_TEXT, REFUSED

_OLE_MARK = b"\xd0\xcf\x11\xe0"
"""Office wraps an encrypted file in its old format."""
_MAX_BLANK_ROWS = 5
_MAX_PADDED_COLUMNS = 100
_LXML_NO_MEMORY = 2


def pdf_lines(file: BinaryIO) -> Iterator[str]:
    import pypdfium2 as pdfium

    try:
        pdf = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise ToolError("is encrypted. It needs a copy without the password.") from None
        raise
    pdf.init_forms()
    for index in range(len(pdf)):
        if pdf.formenv:
            pdf[index].flatten()  # What was typed into a form becomes part of the page.
        yield f"## Page {index + 1} of {len(pdf)}"
        yield pdf[index].get_textpage().get_text_bounded().replace("\x02", "-\n").strip() or NO_TEXT


def xlsx_lines(file: BinaryIO) -> Iterator[str]:
    from openpyxl import load_workbook

    archive = _open_zip(file)
    # Programs that cannot calculate store no value or 0, and some ask Excel to calculate on opening.
    is_uncalculated = _holds(archive, "xl/workbook", rb'fullCalcOnLoad="1"')
    values = load_workbook(file, read_only=True, data_only=True)
    # openpyxl gives values or formulas, so a workbook that has both is read twice.
    formulas = load_workbook(file, read_only=True) if _holds(archive, "xl/worksheets/", rb"[<:]f[ >]") else None
    for sheet in values.worksheets:
        yield f"## Sheet: {sheet.title}{'' if sheet.sheet_state == 'visible' else ' (hidden)'}"
        blanks = width = 0
        for row, formula_row in zip_longest(_rows(sheet), _rows(formulas[sheet.title]) if formulas else ()):
            cells = [_cell_text(*pair, is_uncalculated) for pair in zip(row, formula_row or row, strict=True)]
            while cells and not cells[-1]:
                cells.pop()
            if not cells:
                blanks += 1
                continue
            yield from [""] * blanks if blanks <= _MAX_BLANK_ROWS else [f"[{blanks:,} empty rows]"]
            # A row whose last cells are empty still has as many as the header above it.
            blanks, width = 0, max(width, len(cells)) if len(cells) <= _MAX_PADDED_COLUMNS else width
            yield _csv_row(cells + [""] * (width - len(cells)))


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # Some programs state a size that is too small.
    return sheet.iter_rows()


def _cell_text(cell: Any, formula: Any, is_uncalculated: bool) -> str:
    is_empty_text = cell.data_type == "str"
    if formula.data_type == "f" and (
        (cell.value is None and not is_empty_text) or (is_uncalculated and cell.value == 0)
    ):
        return f"[no stored value: {getattr(formula.value, 'text', formula.value)}]"
    match cell.value:
        case None:
            return ""
        case bool(value):
            return str(value).upper()
        case datetime() as value:
            return value.date().isoformat() if value.time() == time() else value.isoformat(" ", "seconds")
        case timedelta() as value:
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value < timedelta())}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case int(value) | float(value):
            return _number_text(value, cell.number_format or "")
    return str(cell.value).replace("_x000D_", "")  # How Excel stores a carriage return.


def _number_text(number: float, number_format: str) -> str:
    """Unrounded, to Excel's 15 digits. Only a format that changes what the number means is heeded."""
    if "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format):
        return f"{number * 100:.15g}%"
    if isinstance(number, int):
        return str(number).zfill(len(number_format) if re.fullmatch("0+", number_format) else 0)
    return f"{number:.15g}"


def _csv_row(cells: list[str]) -> str:
    csv.writer(row := io.StringIO()).writerow(cells)
    return row.getvalue().removesuffix("\r\n")


def docx_lines(file: BinaryIO) -> Iterator[str]:
    from docx2python import docx2python

    _open_zip(file)
    with docx2python(io.BytesIO(file.read())) as docx:
        yield from _word_lines(docx.body_pars)
        others = {"Header": docx.header_pars, "Footer": docx.footer_pars}
        for title, blocks in (others | {"Footnotes": docx.footnotes_pars, "Endnotes": docx.endnotes_pars}).items():
            if lines := list(dict.fromkeys(_word_lines(blocks))):
                yield from [f"## {title}", *lines]
        if comments := [f'{author}, on "{subject}": {text}' for subject, author, _, text in docx.comments]:
            yield from ["## Comments", *comments]


def _word_lines(blocks: list[Any]) -> Iterator[str]:
    """docx2python gives every block as rows of cells of paragraphs, whether it is a table or not."""
    from docx2python.iterators import is_tbl

    for block in blocks:
        for row in block:
            if is_tbl(block):
                cells = (" ".join(" ".join(map(_paragraph_text, cell)).split()).replace("|", r"\|") for cell in row)
                yield f"| {' | '.join(cells)} |"
            else:
                yield from filter(str.strip, (_paragraph_text(paragraph) for cell in row for paragraph in cell))


def _paragraph_text(paragraph: Any) -> str:
    heading = re.fullmatch(r"Heading(\d)", paragraph.style)
    return (f"{'#' * int(heading[1])} " if heading else "") + "".join(paragraph.run_strings)


def _open_zip(file: BinaryIO) -> zipfile.ZipFile:
    if file.read(len(_OLE_MARK)) == _OLE_MARK:
        raise ToolError("is encrypted, or in Office's old format. It needs a copy saved anew, without a password.")
    archive = zipfile.ZipFile(file)
    if (size := sum(member.file_size for member in archive.infolist())) > MAX_DOCUMENT_BYTES:
        raise ToolError(f"unpacks to {size:,} bytes, over the limit of {MAX_DOCUMENT_BYTES:,}.")
    file.seek(0)
    return archive


def _holds(archive: zipfile.ZipFile, prefix: str, pattern: bytes) -> bool:
    return any(re.search(pattern, archive.read(name)) for name in archive.namelist() if name.startswith(prefix))


def _joined(lines: Iterable[str]) -> bytes:
    text = bytearray()
    for line in lines:
        text += re.sub(r"\r\n?", "\n", clean(f"{line}\n")).encode()
        if len(text) > MAX_RESULT_BYTES:
            raise ToolError(f"has over {MAX_RESULT_BYTES:,} bytes of text, too much to read.")
    return bytes(text)


def main(kind: str, path: str, seconds: str, memory_bytes: str) -> int:
    signal.alarm(int(seconds))  # It ends this process even if the worker has died.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (int(memory_bytes), int(memory_bytes)))
    try:
        with Path(path).open("rb") as file:
            sys.stdout.buffer.write(_joined({"pdf": pdf_lines, "xlsx": xlsx_lines, "docx": docx_lines}[kind](file)))
        return 0
    except ToolError as error:
        why = str(error)
    except Exception as error:  # A parser may raise anything.
        why = f"is broken, or is no {kind} file ({preview(clean(str(error)))}). If it is text, name its `encoding`."
        if isinstance(error, MemoryError) or getattr(error, "code", None) == _LXML_NO_MEMORY:
            why = f"needs over {int(memory_bytes):,} bytes of memory to read. It is too large or broken."
    sys.stdout.buffer.write(why.encode())
    return REFUSED


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
