"""The `files` set. No path leads out of the workspace, by `..` or by a link."""

import fnmatch
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import Field

from perdure.errors import NotHappened, ToolError
from perdure.tools.results import around, compile_search, find
from perdure.tools.tool import ToolContext, tool

from .text_file import NEWLINE, TextFile, replace_file

_MAX_MATCHES = 500
_SKIPPED_FOLDERS = {".git", ".hg", ".venv", "node_modules", "__pycache__"}


def inside(workspace: Path, path: str) -> Path:
    target = (workspace / path).resolve()
    if not target.is_relative_to(workspace):
        raise ToolError(f"{path} is outside the workspace.")
    return target


@tool(effect="read")
def read_file(
    context: ToolContext,
    path: str,
    offset: Annotated[int, Field(ge=0)] = 1,
    limit: Annotated[int, Field(gt=0)] | None = None,
) -> str:
    """Read a text file, or `limit` lines of it from line `offset`."""
    text = NEWLINE.sub("\n", TextFile.read(inside(context.workspace, path)).text)
    lines, first = re.findall(r"[^\n]*\n|[^\n]+", text), max(offset, 1) - 1
    if first and first >= len(lines):
        raise ToolError(f"{path} has only {len(lines)} lines.")
    return "".join(lines[first : first + limit if limit else None])


@tool
def write_file(context: ToolContext, path: str, content: str) -> str:
    """Create a file, or replace all of it."""
    target, old = inside(context.workspace, path), TextFile()
    if target.exists() and not target.is_file():
        raise ToolError(f"{path} is not a file.")
    with suppress(ToolError):
        old = TextFile.read(target)
    return _write(context, target, old.encode(old.with_own_newlines(content)), f"Wrote {path}.")


@tool
def edit_file(context: ToolContext, path: str, old: Annotated[str, Field(min_length=1)], new: str) -> str:
    """Replace the text `old`, which must occur exactly once in the file, with `new`."""
    target = inside(context.workspace, path)
    file = TextFile.read(target)
    pattern = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, NEWLINE.split(old.removeprefix("\ufeff") or old)))
    matches = list(islice(re.finditer(f"(?=({pattern}))", file.text), 10))
    if len(matches) != 1:
        raise ToolError(_why_no_edit(file.text, old, [match.start() for match in matches]))
    start, end = matches[0].span(1)
    text = file.text[:start] + file.with_own_newlines(new) + file.text[end:]
    return _write(context, target, file.encode(text), f"Edited {path} at line {_line(file.text, start)}.")


def _line(text: str, offset: int) -> int:
    return len(NEWLINE.findall(text, 0, offset)) + 1


def _why_no_edit(text: str, old: str, starts: list[int]) -> str:
    if starts:
        lines = ", ".join(str(_line(text, start)) for start in starts)
        return f"`old` occurs more than once, at lines {lines}. Include more of the text around it. Nothing changed."
    if old.strip() and " ".join(old.split()) in " ".join(text.split()):
        return "`old` was found only with different spacing. Copy it exactly from the file. Nothing changed."
    return "`old` was not found in the file. Read the file and copy the text exactly. Nothing changed."


def _write(context: ToolContext, target: Path, data: bytes, result: str) -> str:
    context.internals.keep_note(f"{_fingerprint(target)} {hashlib.sha256(data).hexdigest()} {result}")
    replace_file(target, data)
    return result


@write_file.reconcile
@edit_file.reconcile
def _find_write(context: ToolContext, path: str, **_: str) -> str | None:
    """The file is as it was before, or as it was to become. If it is neither, someone else has been at it."""
    if not context.internals.note:
        raise NotHappened
    before, after, result = context.internals.note.split(" ", 2)
    now = _fingerprint(inside(context.workspace, path))
    if now == before != after:
        raise NotHappened
    return result if now == after else None


def _fingerprint(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "absent"


@tool(effect="read")
def search_files(context: ToolContext, pattern: str = "", path: str = ".", glob: str = "*") -> str:
    """Find lines that match a regular expression, in files whose names match `glob`. With no pattern, list files."""
    root = inside(context.workspace, path)
    if not root.exists():
        raise ToolError(f"There is no {path}.")
    found = list(islice(_search(context, root, pattern, glob), _MAX_MATCHES + 1))
    more = ["[There are more. Narrow the search.]"] if len(found) > _MAX_MATCHES else []
    return "\n".join(found[:_MAX_MATCHES] + more)


def _search(context: ToolContext, root: Path, pattern: str, glob: str) -> Iterator[str]:
    search = compile_search(pattern)
    for file in _files(root):
        if context.stopped.is_set():
            return
        name = file.relative_to(context.workspace).as_posix()
        wanted = fnmatch.fnmatch(file.name, glob.removeprefix("**/")) or fnmatch.fnmatch(name, glob.replace("**/", "*"))
        if not wanted or not file.resolve().is_relative_to(context.workspace):
            continue
        if not pattern:
            yield name
            continue
        try:
            text, offset = NEWLINE.sub("\n", TextFile.read(file).text), 0
        except (ToolError, OSError):
            continue
        while offset < len(text) and (match := find(search, text, offset)):
            start, end = around(text, match)
            yield f"{name}:{text.count(chr(10), 0, start) + 1}: {text[start:end]}"
            offset = end + 1


def _files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - _SKIPPED_FOLDERS)
        yield from (Path(folder, name) for name in sorted(names))


FILE_TOOLS = (read_file, write_file, edit_file, search_files)
