"""Text files that keep their encoding and line ends, and are replaced in one step."""

import codecs
import os
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from perdure.errors import ToolError
from perdure.protocol.limits import MAX_RESULT_BYTES

NEWLINE = re.compile(r"\r\n|\r|\n")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Among all the code pages that exist, a short file fits too many.
_LEGACY = ["cp1252", "gb18030", "cp932", "big5", "cp949", "cp1251", "utf_16_le", "utf_16_be"]


@dataclass
class TextFile:
    text: str = ""
    """With the file's own line ends."""
    encoding: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise ToolError(f"{path.name} is not a file." if path.exists() else f"There is no file {path.name}.")
        if path.stat().st_size > MAX_RESULT_BYTES:
            raise ToolError(f"{path.name} is over {MAX_RESULT_BYTES:,} bytes, too large to open whole.")
        data = path.read_bytes()
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        for encoding in _encodings(data, mark):
            with suppress(UnicodeError):
                text = data[len(mark) :].decode(encoding)
                if "\x00" not in text and mark + text.encode(encoding) == data:
                    return cls(text, encoding, mark)
        raise ToolError(f"{path.name} is not text in an encoding that can be kept.")

    def with_own_newlines(self, text: str) -> str:
        usual = Counter(NEWLINE.findall(self.text)).most_common(1)
        return NEWLINE.sub(usual[0][0], text) if usual else text

    def encode(self, text: str) -> bytes:
        try:
            return self.mark + (text.removeprefix("\ufeff") if self.text or self.mark else text).encode(self.encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolError(f"The file is in {self.encoding}, which has no {character!r}. Nothing changed.") from None


def _encodings(data: bytes, mark: bytes) -> Iterator[str]:
    yield _MARKS.get(mark, "utf-8")
    import charset_normalizer

    if not mark and (guess := charset_normalizer.from_bytes(data, cp_isolation=_LEGACY).best()):
        yield guess.encoding


def replace_file(path: Path, data: bytes) -> None:
    """A reader, or a crash, finds the old file or the new one and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".perdure-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                old = path.stat()
                with suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), old.st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
