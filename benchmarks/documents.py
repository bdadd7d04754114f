"""What reading a document costs at ten times the size: python -m benchmarks.documents"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import docx
import fpdf
import xlsxwriter

from perdure.protocol.limits import MAX_DOCUMENT_MEMORY_BYTES, MAX_DOCUMENT_SECONDS

_SENTENCE = "The tenant pays the rent on the first working day of each month, without any deduction."


def write_docx(path: Path, pages: int) -> None:
    document = docx.Document()
    for page in range(pages):
        for _ in range(12):
            (clause := document.add_paragraph(_SENTENCE * 2, "List Number")).add_run("30").font.strike = True
        document.add_comment(clause.runs, f"See page {page}", author="Ada")
        for cell in (cell for row in document.add_table(4, 4).rows for cell in row.cells):
            cell.text = "250.00"
    document.save(str(path))


def write_pdf(path: Path, pages: int) -> None:
    (pdf := fpdf.FPDF(unit="pt")).set_font("helvetica", size=10)
    for _ in range(pages):
        pdf.add_page()
        for row in range(25):
            pdf.text(50, 50 + 12 * row, _SENTENCE)
            for column in range(5):
                pdf.text(50 + 100 * column, 400 + 14 * row, f"{row * column},250.00")
            pdf.line(50, 403 + 14 * row, 550, 403 + 14 * row)
    pdf.output(str(path))


def write_xlsx(path: Path, rows: int) -> None:
    with xlsxwriter.Workbook(path) as book:
        sheet, code = book.add_worksheet(), book.add_format({"num_format": '"INV-"0000'})
        for row in range(rows):
            sheet.write(row, 0, row, code)
            sheet.write_row(row, 1, [f"Customer {row}", "Lamps", *(row * 1.25 + n for n in range(7))])


def cost(path: Path) -> tuple[float, float]:
    """The parser's seconds of processor time, and its peak memory in MB."""
    limits = map(str, (MAX_DOCUMENT_SECONDS, MAX_DOCUMENT_MEMORY_BYTES))
    command = [sys.executable, "-m", "perdure.toolsets.documents.parser", path.suffix[1:], str(path), *limits]
    # A child's peak starts from its parent's, so a small process starts it.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
    )
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    seconds, peak = subprocess.check_output([sys.executable, "-c", measure, *command], env=environment).split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    kinds: list[tuple[str, Callable[[Path, int], None], int, str]] = [
        ("docx", write_docx, 100, "pages"),
        ("pdf", write_pdf, 100, "pages"),
        ("xlsx", write_xlsx, 10_000, "rows"),
    ]
    print("| File | Seconds | At ten times | Ratio | Peak MB | At ten times | Ratio |", "|---" * 7 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        for kind, write, size, unit in kinds:
            costs = []
            for times in (1, 10):
                write(path := Path(folder, f"{times}.{kind}"), size * times)
                costs.append(cost(path))
            (seconds, mb), (more_seconds, more_mb) = costs
            print(
                f"| {kind}, {size:,} {unit} | {seconds:.1f} | {more_seconds:.1f} | {more_seconds / seconds:.1f} "
                f"| {mb:.0f} | {more_mb:.0f} | {more_mb / mb:.1f} |"
            )


if __name__ == "__main__":
    main()
