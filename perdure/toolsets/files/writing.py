"""`write_file` and `edit_file`. Each works out its whole change first, and then makes it in one step."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from perdure.errors import NotHappened, ToolError
from perdure.protocol.limits import MAX_RESULT_BYTES
from perdure.protocol.text import count
from perdure.protocol.values import Json
from perdure.snapshots.reach import Reach
from perdure.tools.tool import ToolContext, tool
from perdure.toolsets.documents import is_document, is_pdf
from perdure.toolsets.text_file import NEWLINE, NotText, TextFile, as_typed, read_bytes, replacing_file

from .paths import inside, is_image
from .seen import ABSENT, Sight, named_encoding, record, version_of, why_unseen

_NEWLINES = {"LF": "\n", "CRLF": "\r\n", "CR": "\r"}
_MAX_LISTED_LINES = 10


@dataclass
class _Change:
    before: str
    after: str
    data: bytes
    result: str
    remarks: list[str] = field(default_factory=list)


@tool
def write_file(
    context: ToolContext, path: str, content: str, encoding: str = "", line_ends: Literal["", "LF", "CRLF"] = ""
) -> str:
    """Create a text file, or replace all of it. It keeps its encoding and line ends, unless you name others."""
    target = inside(context.workspace, path)
    old, data = _open_to_replace(target, context)
    change = _written(path, old, content, encoding, line_ends)
    is_checked = data and data != change.data and not (context.internals.call and context.internals.call.by_person)
    if is_checked and (why := why_unseen(context, target, version_of(data))):
        raise ToolError(f"{path} {why} before you replace it, or use edit_file. Nothing changed.")
    if not old and target.exists():
        change.remarks.append("What it replaced was not text, or too large to open.")
    before = _version_at(target) if data is None else version_of(data)
    return _commit(context, target, change, Sight(how="wrote", version="", before=before, encoding=encoding))


@tool
def edit_file(
    context: ToolContext, path: str, old: Annotated[str, Field(min_length=1)], new: str, replace_all: bool = False
) -> str:
    """Replace the text `old` with `new`. It must occur exactly once in the file, unless you set `replace_all`."""
    target = inside(context.workspace, path)
    file = _decode(target, data := read_bytes(target), context)
    change = _edited(path, file, old, new, replace_all)
    return _commit(context, target, change, Sight(how="edited", version="", before=version_of(data)))


def proposed_change(tool_name: str, arguments: Json, workspace: Path) -> tuple[str, str] | None:
    """A file's text before and after a call, with its own line ends. `None` if that cannot be worked out."""
    with suppress(ToolError, OSError, ValueError, RuntimeError):  # The last is for a loop of links.
        if tool_name == write_file.name:
            given = write_file.keywords(arguments)
            change = _written(old=_open_to_replace(inside(workspace.resolve(), given["path"]))[0], **given)
            return change.before, change.after
        if tool_name == edit_file.name:
            given = edit_file.keywords(arguments)
            target = inside(workspace.resolve(), given["path"])
            change = _edited(file=_decode(target, read_bytes(target)), **given)
            return change.before, change.after
    return None


def _open_to_replace(target: Path, context: ToolContext | None = None) -> tuple[TextFile | None, bytes | None]:
    """The file as text and as bytes, as far as it has them."""
    if target.exists() and not target.is_file():
        raise ToolError(f"{target.name} is not a file.")
    if not target.exists():
        return None, None
    if target.stat().st_size > MAX_RESULT_BYTES:
        _spare_document(target, is_text=False)
        return None, None
    data = target.read_bytes()
    try:
        return _decode(target, data, context), data
    except NotText:
        return None, data


def _decode(target: Path, data: bytes, context: ToolContext | None = None) -> TextFile:
    """In the encoding in which the run last read it."""
    file = None
    with suppress(NotText):
        file = TextFile.decode(data, target.name)
    _spare_document(target, is_text=bool(file))
    if context and (not file or file.is_guessed) and (encoding := named_encoding(context, target)):
        file = TextFile.decode(data, target.name, encoding)
    if not file or not file.is_exact:
        raise NotText(f"{target.name} is not text in an encoding that can be kept. Nothing changed.")
    return file


def _spare_document(target: Path, is_text: bool) -> None:
    if is_pdf(target) or (not is_text and (is_document(target.name) or is_image(target))):
        raise ToolError(f"{target.name} is a document or image, which text would ruin. Write to another path.")


def _written(path: str, old: TextFile | None, content: str, encoding: str, line_ends: str) -> _Change:
    old = old or TextFile()
    text = NEWLINE.sub(_NEWLINES[line_ends], content) if line_ends else old.with_own_newlines(content)
    data = (TextFile.empty(encoding) if encoding else old).encode(text)
    change = _Change(old.text, text, data, f"Wrote {path}.")
    if not line_ends and (text != content or len(set(NEWLINE.findall(old.text))) > 1) and NEWLINE.search(text):
        change.remarks.append(f"Its line ends are all {_newline_name(old)}, as before. `line_ends` changes that.")
    if not encoding and (old.mark or old.encoding != "utf-8"):
        change.remarks.append(f"It is in {old.encoding}{' with a BOM' * bool(old.mark)}. `encoding` changes that.")
    if (is_document(path) or is_image(Path(path))) and not content.startswith("%PDF-"):
        change.remarks.append(f"It holds plain text, so it will not open as {Path(path).suffix}.")
    return change


def _edited(path: str, file: TextFile, old: str, new: str, replace_all: bool) -> _Change:
    pattern = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, NEWLINE.split(old.removeprefix("\ufeff") or old)))
    # Matches that overlap make a single edit ambiguous too.
    matches = re.finditer(pattern if replace_all else f"(?={pattern})", file.text)
    lines = [_line(file.text, match.start()) for match in islice(matches, _MAX_LISTED_LINES)]
    if not lines or (len(lines) > 1 and not replace_all):
        raise ToolError(f"{_why_no_edit(file.text, old, lines)} Nothing changed.")
    fitted = file.with_own_newlines(new)
    if len(file.text) + len(re.findall(pattern, file.text)) * (len(fitted) - len(old)) > 2 * MAX_RESULT_BYTES:
        raise ToolError(f"{path} would grow far past {MAX_RESULT_BYTES:,} bytes. Nothing changed.")
    text, places = re.subn(pattern, lambda _: fitted, file.text)
    listed = ", ".join(map(str, dict.fromkeys(lines))) + ", …" * (places > len(lines))
    where = f"in {count(places, 'place')}, at lines {listed}" if places > 1 else f"at line {listed}"
    change = _Change(file.text, text, file.encode(text), f"Edited {path} {where}.")
    if fitted != new and ("\r" in old + new or text == file.text):
        change.remarks.append(f"Its line ends stay {_newline_name(file)}. write_file's `line_ends` changes that.")
    if text == file.text:
        change.remarks.append("The file is the same as before.")
    return change


def _newline_name(file: TextFile) -> str:
    return {newline: name for name, newline in _NEWLINES.items()}[file.newline]


def _line(text: str, offset: int) -> int:
    return len(NEWLINE.findall(text, 0, offset)) + 1


def _why_no_edit(text: str, old: str, lines: list[int]) -> str:
    if lines:
        listed = ", ".join(map(str, lines))
        return f"`old` occurs more than once, at lines {listed}. Include more of the text around it, or `replace_all`."
    if as_typed(old) in as_typed(NEWLINE.sub("\n", text)):
        return (
            "`old` differs from the file only in no-break spaces or in how accents are stored. Leave those out of it."
        )
    if old.strip() and " ".join(old.split()) in " ".join(text.split()):
        found = re.search(r"\s+".join(map(re.escape, old.split())), text)
        where = f", at line {_line(text, found.start())}" if found else ""
        return f"`old` was found only with different spacing{where}. Copy it exactly from the file."
    if re.match(r"\d+\t", old):
        return "`old` was not found in the file. Leave out the line numbers."
    return "`old` was not found in the file. Read the file and copy the text exactly."


def _commit(context: ToolContext, target: Path, change: _Change, sight: Sight) -> str:
    if target.exists():
        status = target.stat()
        # Replacing a file takes only the right to write to its folder.
        if not status.st_mode & 0o222 or not os.access(target, os.W_OK):
            raise ToolError(f"{target.name} is read-only (mode {status.st_mode & 0o777:o}). Nothing changed.")
        if status.st_nlink > 1:
            change.remarks.append("It was a hard link. Its other names keep the old content.")
        if os.geteuid() not in (0, status.st_uid):
            change.remarks.append("It belonged to another user, and now belongs to this one.")
    sight.version, result = version_of(change.data), " ".join([change.result, *change.remarks])
    context.internals.keep_note(f"{sight.before} {sight.version} {result}")
    try:
        with replacing_file(target) as file:
            file.write(change.data)
    except OSError as error:
        raise ToolError(f"{target.name} cannot be written: {error.strerror}. Nothing changed.") from None
    record(context, target, sight)
    return result


def _reach(arguments: Json, workspace: Path, _: object) -> Reach:
    """An edit loses nothing, since its arguments hold what it replaces."""
    with suppress(ToolError, OSError, ValueError, RuntimeError):
        target = [inside(workspace, arguments["path"])]
        return Reach(changes=target, destroys=target if "content" in arguments and not target[0].is_dir() else [])
    return Reach()


def _is_confined(arguments: Json, _: Path) -> bool:
    """No snapshot holds what is written in a repository's own folder."""
    return ".git" not in Path(arguments["path"]).parts


for _tool in (write_file, edit_file):
    _tool.reach, _tool.is_local, _tool.is_confined = _reach, True, _is_confined


@write_file.reconcile
@edit_file.reconcile
def _find_write(context: ToolContext, path: str, old: str = "", encoding: str = "", **_: object) -> str | None:
    """The file is as it was before, or as it was to become. If it is neither, someone else has been at it."""
    if not context.internals.note:
        raise NotHappened
    before, after, result = context.internals.note.split(" ", 2)
    now = _version_at(target := inside(context.workspace, path))
    if now == before != after:
        raise NotHappened
    if now != after:
        return None
    record(context, target, Sight(how="edited" if old else "wrote", version=after, before=before, encoding=encoding))
    return result


def _version_at(path: Path) -> str:
    if not path.is_file():
        return ABSENT
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
