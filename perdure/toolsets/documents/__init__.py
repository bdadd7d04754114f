"""PDF, xlsx and docx files as text. Each is parsed in a process of its own, so that none can harm the worker."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

from perdure.errors import ToolError
from perdure.extras import require
from perdure.protocol.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_MEMORY_BYTES, MAX_DOCUMENT_SECONDS

NO_TEXT = "[This page has no text. It is blank, or a scan or picture.]"
UNCALCULATED = "[no stored value: "
REFUSED = 3
"""The parser's exit code when its output is not the text, but why there is none."""
_KINDS = {".pdf": "pdf", ".xlsx": "xlsx", ".xlsm": "xlsx", ".docx": "docx"}
_PARSERS_AT_ONCE = threading.Semaphore(2)


def is_document(name: str | PurePath) -> bool:
    return PurePath(name).suffix.lower() in _KINDS


def is_pdf(path: Path) -> bool:
    """Whatever its name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(5) == b"%PDF-"


def reads_as_document(file: Path) -> bool:
    return is_document(file) or is_pdf(file)


class Document(NamedTuple):
    text: str
    remarks: list[str]
    """What the text leaves out."""


def read_document(path: Path) -> Document:
    """Raises `ToolError` for a document that is missing, broken, encrypted or too large."""
    return _read(path, "pdf" if is_pdf(path) else _KINDS.get(path.suffix.lower(), "pdf"))


def workbook_rows(path: Path) -> Iterator[tuple[str, int, list[str], bool]]:
    """Each row of the visible sheets that holds anything: its sheet, its number, its cells and whether it is hidden."""
    return map(json.loads, io.StringIO(_read(path, "rows").text))


def _read(path: Path, kind: str) -> Document:
    if not path.is_file():
        raise ToolError(f"There is no file {path.name}.")
    if kind == "pdf":
        require("pdf", "Reading a PDF")
    if (status := path.stat()).st_size > MAX_DOCUMENT_BYTES:
        raise ToolError(f"{path.name} is over {MAX_DOCUMENT_BYTES:,} bytes, too large to read.")
    packed = _parse(path.absolute(), kind, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    text, *remarks = zlib.decompress(packed).decode().split("\0")
    return Document(text, [f"[{remark}]" for remark in remarks])


@lru_cache(64)
def _parse(path: Path, kind: str, version: tuple[int, ...]) -> bytes:
    """The compressed text, kept so that reading on, or searching again, does not parse again."""
    limits = [str(MAX_DOCUMENT_SECONDS), str(MAX_DOCUMENT_MEMORY_BYTES)]
    # -P keeps a `csv.py` in the current folder from being imported.
    command = [sys.executable, "-P", "-m", f"{__package__}.parser", kind, str(path), *limits]
    # openpyxl imports NumPy if it is there, which would reserve memory for each core.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with _PARSERS_AT_ONCE:
        parser = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False)
    if parser.returncode == REFUSED:
        raise ToolError(f"{path.name} {parser.stdout.decode()}")
    if parser.returncode == -signal.SIGALRM:
        raise ToolError(f"{path.name} takes over {MAX_DOCUMENT_SECONDS} s to read. It is too large or broken.")
    if parser.returncode:
        raise ToolError(f"{path.name} is too large or broken: its parser ended with code {parser.returncode}.")
    return zlib.compress(parser.stdout, 1)
