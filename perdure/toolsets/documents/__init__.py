"""PDF, xlsx, docx and HTML as text. Each is parsed in a process of its own, so that none can harm the worker."""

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
STDIN = "-"
"""Stands for a path when the document is on the parser's input."""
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


def read_download(kind: str, data: bytes, name: str) -> Document:
    """`kind` is pdf, docx, xlsx or html. HTML comes as UTF-8, after a line that holds its URL."""
    if kind == "pdf":
        require("pdf", "Reading a PDF")
    return _document(_run_parser(kind, STDIN, name, data))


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
    return _document(zlib.decompress(packed))


def _document(output: bytes) -> Document:
    text, *remarks = output.decode().split("\0")
    return Document(text, [f"[{remark}]" for remark in remarks])


@lru_cache(64)
def _parse(path: Path, kind: str, version: tuple[int, ...]) -> bytes:
    """The compressed text, kept so that reading on, or searching again, does not parse again."""
    return zlib.compress(_run_parser(kind, str(path), path.name), 1)


def _run_parser(kind: str, path: str, name: str, data: bytes = b"") -> bytes:
    limits = [str(MAX_DOCUMENT_SECONDS), str(MAX_DOCUMENT_MEMORY_BYTES)]
    # -P keeps a `csv.py` in the current folder from being imported.
    command = [sys.executable, "-P", "-m", f"{__package__}.parser", kind, path, *limits]
    # openpyxl imports NumPy if it is there, which would reserve memory for each core.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with _PARSERS_AT_ONCE:
        parser = subprocess.run(command, input=data, capture_output=True, env=environment, check=False)
    if parser.returncode == REFUSED:
        raise ToolError(f"{name} {parser.stdout.decode()}")
    if parser.returncode == -signal.SIGALRM:
        raise ToolError(f"{name} takes over {MAX_DOCUMENT_SECONDS} s to read. It is too large or broken.")
    if parser.returncode:
        raise ToolError(f"{name} is too large or broken: its parser ended with code {parser.returncode}.")
    return parser.stdout
