"""Text files that keep their encoding and line ends, and are replaced in one step."""

import codecs
import os
import re
import shutil
import unicodedata
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from perdure.errors import ToolError
from perdure.protocol import prompts
from perdure.protocol.limits import MAX_RESULT_BYTES

NEWLINE = re.compile(r"\r\n|\r|\n")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_MARKED = {"utf-8-sig": codecs.BOM_UTF8, "utf-16": codecs.BOM_UTF16_LE, "utf-32": codecs.BOM_UTF32_LE}


class NotText(ToolError):
    pass


@dataclass
class TextFile:
    text: str = ""
    """With the file's own line ends."""
    encoding: str = "utf-8"
    mark: bytes = b""
    is_exact: bool = True
    """False if some bytes do not fit the encoding that was asked for."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.decode(read_bytes(path), path.name)

    @classmethod
    def decode(cls, data: bytes, name: str, encoding: str = "") -> Self:
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        if encoding and not (mark and cls.empty(encoding).encoding.startswith("utf")):
            file = cls(encoding=cls.empty(encoding).encoding)
        else:
            file = cls(encoding=_MARKS.get(mark) or _guess_encoding(data, name), mark=mark)
        file.text = data[len(file.mark) :].decode(file.encoding, "replace")
        file.is_exact = file.mark + file.text.encode(file.encoding, "replace") == data
        if not file.is_exact and not encoding:
            raise NotText(f"{name} is not text in an encoding that can be kept.")
        return file

    @classmethod
    def empty(cls, encoding: str) -> Self:
        try:
            b"a".decode(encoding, "replace")
        except (LookupError, ValueError):
            raise ToolError(f'There is no encoding "{encoding}". Try "utf-8", "cp1252" or "gb18030".') from None
        mark = _MARKED.get(name := codecs.lookup(encoding).name, b"")
        return cls(encoding=_MARKS.get(mark, name), mark=mark)

    @property
    def guess_note(self) -> str:
        """What stands before the text where the model cannot name another encoding."""
        return prompts.ENCODING_GUESSED.format(encoding=self.encoding) * self.is_guessed

    @property
    def is_guessed(self) -> bool:
        return not self.mark and self.encoding != "utf-8"

    @property
    def newline(self) -> str:
        """The commonest line end, if there is any."""
        usual = Counter(NEWLINE.findall(self.text)).most_common(1)
        return usual[0][0] if usual else ""

    def with_own_newlines(self, text: str) -> str:
        return NEWLINE.sub(newline, text) if (newline := self.newline) else text

    def encode(self, text: str) -> bytes:
        try:
            return self.mark + (text.removeprefix("\ufeff") if self.text or self.mark else text).encode(self.encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolError(
                f"The file is in {self.encoding}, which has no {character!r}. Nothing changed. "
                'write_file with encoding="utf-8" converts it.'
            ) from None


def _guess_encoding(data: bytes, name: str) -> str:
    with suppress(UnicodeError):
        data.decode()
        return "utf-8"
    import chardet

    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=len(data),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        compat_names=False,
    )
    # Prices and names give little to go by, and a £ is also an Ł. So the commonest code page counts double.
    best = max(guesses, key=lambda guess: guess["confidence"] * (2 if guess["encoding"] == "cp1252" else 1))["encoding"]
    if not best:
        raise NotText(f"{name} is not text.")
    return best


def as_typed(text: str) -> str:
    """Without the differences that nobody can see: accents stored apart from their letters, and no-break spaces."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").replace("\u202f", " ")


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise ToolError(f"{path.name} is not a file." if path.exists() else f"There is no file {path.name}.")
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise ToolError(f"{path.name} is over {MAX_RESULT_BYTES:,} bytes, too large to open whole.")
    return path.read_bytes()


@contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    """A reader, or a crash, finds the old file or the new one and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".perdure-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                old = path.stat()
                with suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                shutil.copystat(path, draft)  # The mode, and on Linux the ACL and other extended attributes.
                os.utime(file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
