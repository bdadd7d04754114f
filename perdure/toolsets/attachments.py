"""Attached files. They are read where they lie, and stored, so that any worker can show them to the model."""

from collections.abc import Sequence
from pathlib import Path

from perdure.errors import PerdureError, ToolError
from perdure.masking import Secrets
from perdure.protocol.limits import MAX_ATTACHMENTS, MAX_RESULT_BYTES
from perdure.protocol.text import clean
from perdure.protocol.transcript import Attachment
from perdure.store.objects import Transcripts
from perdure.tools.images import Scaled, is_image, pages_of

from .documents import read_document, reads_as_document
from .text_file import NEWLINE, TextFile

Contents = dict[str, Scaled | str]
"""Each file's image or text, by its name."""
_FIRST_FRAME = ", first frame only"


def read_files(paths: Sequence[str | Path]) -> Contents:
    if len(paths) > MAX_ATTACHMENTS:
        raise PerdureError(f"{len(paths)} files are attached, and the most is {MAX_ATTACHMENTS}.")
    contents: Contents = {}
    for path in (Path(each).expanduser() for each in paths):
        name, copy = clean(path.name), 1
        while name in contents or name + _FIRST_FRAME in contents:
            name = clean(f"{path.stem}-{(copy := copy + 1)}{path.suffix}")
        try:
            (first, *later), is_whole = _read(path)
        except (OSError, ToolError) as error:
            raise PerdureError(f"Cannot attach {path}: {getattr(error, 'strerror', error)}") from None
        name += "" if is_whole else _FIRST_FRAME
        contents |= {name: first} | {f"{name}, page {number}": page for number, page in enumerate(later, 2)}
    if len(contents) > MAX_ATTACHMENTS:
        raise PerdureError(f"Each page of an image counts as an attachment, and the most is {MAX_ATTACHMENTS}.")
    return contents


def keep_attachments(transcripts: Transcripts, files: Contents) -> list[Attachment]:
    return [
        Attachment(name=name, ref=transcripts.put_text(each))
        if isinstance(each, str)
        else each.store(transcripts, name)
        for name, each in files.items()
    ]


def _read(path: Path) -> tuple[Sequence[Scaled | str], bool]:
    """Also gives whether that is all of it, which it is not of an animation."""
    if path.stat().st_size > MAX_RESULT_BYTES or not path.is_file():
        raise ToolError(f"It must be a file of at most {MAX_RESULT_BYTES:,} bytes.")
    if is_image(data := path.read_bytes()):
        pages, left_out = pages_of(data, MAX_ATTACHMENTS + 1)
        return pages, not left_out
    if reads_as_document(path):
        text, remarks = read_document(path)
        return [Secrets().scrub(text + "\n".join(remarks))], True
    file = TextFile.read(path)
    return [Secrets().scrub(file.guess_note + NEWLINE.sub("\n", file.text))], True
