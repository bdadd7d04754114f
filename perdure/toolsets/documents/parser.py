"""The program that reads one document: it limits itself, and prints the text, a NUL, and its remarks."""

import io
import re
import resource
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from perdure.errors import ToolError
from perdure.protocol.limits import MAX_RESULT_BYTES
from perdure.protocol.text import clean, preview

from . import REFUSED, STDIN
from .marks import Remark

_EXPAT_NO_MEMORY = 1


def _lines(kind: str, file: BinaryIO) -> Iterable[str]:
    """Each reader is slow to import."""
    if kind == "pdf":
        from .pdf import pdf_lines

        return pdf_lines(file)
    if kind == "docx":
        from .word import docx_lines

        return docx_lines(file)
    if kind == "html":
        from .web_page import html_lines

        return html_lines(file)
    from .workbook import xlsx_lines, xlsx_rows

    return xlsx_rows(file) if kind == "rows" else xlsx_lines(file)


def parsed(kind: str, file: BinaryIO) -> bytes:
    text, remarks = bytearray(), dict[str, None]()
    for line in _lines(kind, file):
        if isinstance(line, Remark):
            remarks[clean(line)] = None
        else:
            text += re.sub(r"\r\n?", "\n", clean(f"{line}\n")).encode()
        if len(text) > MAX_RESULT_BYTES:
            raise ToolError(f"has over {MAX_RESULT_BYTES:,} bytes of text, too much to read.")
    return b"\0".join([text, *map(str.encode, remarks)])


def _broken(kind: str, path: str, error: Exception) -> str:
    cause = preview(clean(str(error)))
    if kind == "rows":
        return f"is broken, or is no xlsx file ({cause})."
    return f"is broken, or is no {kind} file ({cause})." + " If it is text, name its `encoding`." * (path != STDIN)


def main(kind: str, path: str, seconds: str, memory_bytes: str) -> int:
    signal.alarm(int(seconds))  # It ends this process even if the worker has died.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (int(memory_bytes), int(memory_bytes)))
    too_large = f"needs over {int(memory_bytes):,} bytes of memory to read. It is too large or broken."
    try:
        with io.BytesIO(sys.stdin.buffer.read()) if path == STDIN else Path(path).open("rb") as file:
            sys.stdout.buffer.write(parsed(kind, file))
        return 0
    except ToolError as error:
        why = str(error)
    except MemoryError:
        why = too_large
    except Exception as error:  # A parser may raise anything.
        why = too_large if getattr(error, "code", None) == _EXPAT_NO_MEMORY else _broken(kind, path, error)
    sys.stdout.buffer.write(why.encode())
    return REFUSED


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
