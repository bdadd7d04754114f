"""`search_files`. Whatever it does not search, it names, so that finding nothing can be trusted."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated

import regex
from pydantic import Field
from wcmatch import glob as globs

from perdure.errors import ToolError
from perdure.protocol import prompts
from perdure.protocol.limits import MAX_DOCUMENT_SECONDS, MAX_RESULT_BYTES
from perdure.protocol.text import clean, preview
from perdure.snapshots.walk import walk
from perdure.tools.results import compile_search, find
from perdure.tools.tool import ToolContext, tool
from perdure.toolsets.documents import NO_TEXT, read_document, reads_as_document
from perdure.toolsets.text_file import NEWLINE, NotText, TextFile, as_typed

from .noted import noted
from .paths import inside, unrooted

_MORE_MATCHES = "[There are more. Narrow the search.]"
_SKIPPED_FOLDERS = {".git", ".hg", ".venv", "node_modules", "__pycache__"}
_NOT_WORTH_NAMING = re.compile(r"(^|/)(\.git|\.hg|__pycache__|\.\w+_cache)$")
_LINE_CHARS = 300
_NAMES_IN_NOTE = 5
_DOCUMENTS_SECONDS = 2 * MAX_DOCUMENT_SECONDS
"""With one more slow document, this is still within the tool's timeout."""

Matches = list[tuple[int, int]]
"""The index of each line that matches, and the column."""


@tool(effect="read", reuse=False)
def search_files(
    tool_context: ToolContext,
    pattern: str = "",
    path: str = ".",
    glob: str = "*",
    context: Annotated[int, Field(ge=0, le=100)] = 0,
    limit: Annotated[int, Field(gt=0, le=10_000)] = 500,
    files_only: bool = False,
) -> str:
    """Find lines that match a regular expression, in any case, in text files and documents that match `glob`.

    `context` adds that many lines around each. With no pattern, list files.
    """
    root = inside(tool_context.workspace, unrooted(tool_context.workspace, path))
    if not root.exists():
        raise ToolError(f"There is no {path}.")
    search = _Search(tool_context, root, pattern, glob)
    if pattern and not files_only:
        found, has_more = search.lines(context, limit)
    else:
        names = (name for name, _, _ in search.matches(1)) if pattern else (name for name, _ in search.files())
        found = list(islice(names, limit + 1))
        found, has_more = found[:limit], len(found) > limit
    return noted("\n".join(found + [_MORE_MATCHES] * has_more), search.notes(bool(found)))


@dataclass
class _Search:
    context: ToolContext
    root: Path
    pattern: str
    glob: str
    _named: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Paths, under what is to be said of them."""
    _ignored: list[str] = field(default_factory=list)
    _has_files: bool = False
    _document_seconds: float = 0

    def __post_init__(self) -> None:
        self._fits, self._below = _compile_glob(self.glob), self.root.relative_to(self.context.workspace)

    def lines(self, context_lines: int, limit: int) -> tuple[list[str], bool]:
        """The output for up to `limit` matches, and whether there are more."""
        output: list[str] = []
        for name, lines, matches in self.matches(limit + 1):
            output += _excerpts(name, lines, matches[:limit], context_lines)
            if (limit := limit - len(matches)) < 0:
                break
        return output[bool(context_lines) :], limit < 0

    def matches(self, most_in_a_file: int) -> Iterator[tuple[str, list[str], Matches]]:
        search = _compile_pattern(as_typed(self.pattern))
        for name, file in self.files():
            text, encoding = self._text_of(name, file)
            matches = list(islice(_matches(search, as_typed(text)), most_in_a_file))
            if encoding and (matches or not self.pattern.isascii()):
                self._named[f"Read as {encoding}"].append(name)
            if matches:
                yield name, text.removesuffix("\n").split("\n"), matches

    def files(self) -> Iterator[tuple[str, Path]]:
        workspace = self.context.workspace
        for name in self._names():
            if self.context.stopped.is_set():
                return
            if not self._is_wanted(name):
                continue
            file = workspace / name
            if file.is_symlink() and not Path(os.path.realpath(file)).is_relative_to(workspace):
                self._named["Not followed out of the workspace"].append(name)
            elif not file.is_dir():
                self._has_files = True
                yield clean(name), file

    def notes(self, has_found: bool) -> list[str]:
        ignored = [name for name in self._ignored if not has_found or (self.glob != "*" and self._is_wanted(name))]
        ignored = [name for name in ignored if not _NOT_WORTH_NAMING.search(name)]
        named = self._named | {"Ignored, and searched only if given as `path`": ignored}
        notes = [f"[{what}: {_listed(names)}.]" for what, names in named.items() if names]
        if not self._has_files and self.glob != "*":
            notes.append(f'[No file matches the glob "{preview(self.glob)}". Globs look like "src/**/*.{{ts,tsx}}".]')
        elif not has_found and (advice := _pattern_advice(self.pattern)):
            notes.append(advice)
        return notes

    def _is_wanted(self, name: str) -> bool:
        return self._fits(name, name.removeprefix(f"{self._below.as_posix()}/"))

    def _names(self) -> Iterator[str]:
        workspace, below = self.context.workspace, self._below
        if not self.root.is_dir():
            yield below.as_posix()
            return
        ignored: list[str] = []
        names = [name for name, _ in walk(workspace, below.as_posix(), ignored.append)]
        if below.parts and not names:  # The folder that was asked for is itself ignored.
            ignored, names = [], sorted(path.relative_to(workspace).as_posix() for path in self.root.rglob("*"))
        self._ignored = ignored
        for name in names:
            *folders, last = name.split("/")[len(below.parts) :]
            if _SKIPPED_FOLDERS.isdisjoint(folders):
                if last in _SKIPPED_FOLDERS:
                    self._ignored.append(name)
                else:
                    yield name

    def _text_of(self, name: str, file: Path) -> tuple[str, str]:
        """The text, and its encoding unless that is UTF-8. No text if the file cannot be searched."""
        try:
            if reads_as_document(file):
                return self._document_text(name, file), ""
            text_file = TextFile.read(file)
            return NEWLINE.sub("\n", text_file.text), "" if text_file.encoding == "utf-8" else text_file.encoding
        except NotText:
            why = "not text"
        except (ToolError, OSError):
            is_large = file.is_file() and file.stat().st_size > MAX_RESULT_BYTES
            why = f"over {MAX_RESULT_BYTES:,} bytes" if is_large else "unreadable (read_file says why)"
        self._named[f"Skipped as {why}"].append(name)
        return "", ""

    def _document_text(self, name: str, file: Path) -> str:
        if self._document_seconds > _DOCUMENTS_SECONDS:
            self._named["Skipped for lack of time, so search fewer documents at once"].append(name)
            return ""
        started = time.monotonic()
        try:
            text = read_document(file).text
        finally:
            self._document_seconds += time.monotonic() - started
        if NO_TEXT in text:
            self._named["With pages that have no text to search"].append(name)
        return text


def _compile_glob(glob: str) -> Callable[[str, str], bool]:
    """Whether a file fits, by its path from the workspace or from the searched folder."""
    flags = globs.BRACE | globs.GLOBSTAR | globs.MATCHBASE | globs.DOTGLOB | globs.IGNORECASE
    is_negated, glob = glob.startswith("!"), as_typed(glob).removeprefix("!").removeprefix("./") or "*"
    try:
        # Names such as `[id].tsx` are meant as they stand.
        matcher = globs.compile([glob, glob.replace("[", r"\[")], flags=flags)
    except Exception:  # wcmatch's own class for this is private.
        raise ToolError("The glob has too many alternatives. Use a simpler one.") from None
    return lambda *names: any(matcher.match(as_typed(name)) for name in names) != is_negated


def _compile_pattern(pattern: str) -> "regex.Pattern[str]":
    """Code such as `rows[0]` is a valid regular expression that does not match itself, so both readings count."""
    search = compile_search(pattern)
    if search.pattern != pattern or not re.search(r"[][(){}*+?$^]", pattern) or re.fullmatch(r"\^?[\w ]*\$?", pattern):
        return search
    return compile_search(f"{regex.escape(pattern)}|{pattern}")


def _pattern_advice(pattern: str) -> str:
    if compile_search(pattern).pattern != pattern:
        return "[The pattern is no valid regular expression, so it was taken as plain text.]"
    if r"\|" in pattern:
        return r"[`\|` is a plain bar here. Write `a|b` for either.]"
    if re.search(r"\w[([]", pattern):
        return r"[In a regular expression, a plain bracket needs a backslash: `sum\(.*\)`.]"
    return ""


def _matches(search: "regex.Pattern[str]", text: str) -> Iterator[tuple[int, int]]:
    index = offset = 0
    while offset < len(text) and (match := find(search, text, offset)):
        position = match.start()
        if position == len(text) and text.endswith("\n"):
            return
        # `^\s*def` begins to match in the blank lines above, but the line that is meant matches by itself.
        if "\n" in match[0] and not find(search, _line_at(text, position)):
            later = (position + found.end() for found in re.finditer("\n", match[0]))
            position = next((start for start in later if find(search, _line_at(text, start))), position)
        index += text.count("\n", offset, position)
        start = text.rfind("\n", 0, position) + 1
        yield index, position - start
        index, offset = index + 1, start + len(_line_at(text, position)) + 1


def _line_at(text: str, position: int) -> str:
    end = text.find("\n", position)
    return text[text.rfind("\n", 0, position) + 1 : end if end >= 0 else None]


def _excerpts(name: str, lines: list[str], matches: Matches, context_lines: int) -> Iterator[str]:
    """As grep prints them. With context, `--` leads each group."""
    columns, last = dict(matches), -2
    near = {near for index in columns for near in range(index - context_lines, index + context_lines + 1)}
    for index in sorted(index for index in near if 0 <= index < len(lines)):
        if context_lines and index != last + 1:
            yield "--"
        mark, last = ":" if index in columns else "-", index
        yield f"{name}{mark}{index + 1}{mark} {_shortened(lines[index], columns.get(index, 0))}"


def _shortened(line: str, column: int) -> str:
    if len(line) <= _LINE_CHARS + 2 * len(prompts.SHORTENED):
        return line
    start = max(0, column - _LINE_CHARS // 2)
    hidden = start, len(line) - start - _LINE_CHARS
    before, after = (prompts.SHORTENED.format(hidden=chars) if chars > 0 else "" for chars in hidden)
    return before + line[start : start + _LINE_CHARS] + after


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_IN_NOTE:,} more" if len(names) > _NAMES_IN_NOTE else ""
    return ", ".join(preview(clean(name)) for name in names[:_NAMES_IN_NOTE]) + more
