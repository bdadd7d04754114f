"""What a run did to its files, line by line, for a page to lay out."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from perdure.protocol.values import digest
from perdure.snapshots.history import Span
from perdure.snapshots.trees import Change, Trees
from perdure.snapshots.unified import MAX_SHOWN_BYTES, content_of, hunks
from perdure.store import Store
from perdure.store.runs import RunRow

from .changes import ChangedFile, changed_files, notes_on, read_edits

_CHARS_A_FILE = 30_000
_CHARS_A_PAGE = 300_000


class Line(NamedTuple):
    kind: Literal["added", "deleted", "same", "remark"]
    text: str


@dataclass
class ComparedFile:
    file: ChangedFile
    lines: list[Line] = field(default_factory=list)
    is_cut: bool = False
    """Whether it has more lines, which are given if it is asked for alone."""


@dataclass
class Comparison:
    files: list[ComparedFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fingerprint: str = ""
    """Differs whenever the changes do."""


def compare(store: Store, run: RunRow, span: Span, path: str | None = None) -> Comparison:
    """Each file has a share of the room, so that a huge one hides no other. With `path`, that one has it all."""
    trees, edits = read_edits(store, run, span)
    changed, room = changed_files(trees, edits), _CHARS_A_PAGE
    found = Comparison([], notes_on(edits), digest([change for _, change in changed]))
    for file, change in changed:
        if path == file.path:
            found.files.append(ComparedFile(file, _lines(trees, change)))
        elif path is None:
            lines = _lines(trees, change) if room > 0 else []
            shown = _head(lines, _CHARS_A_FILE)
            found.files.append(ComparedFile(file, shown, room <= 0 or len(shown) < len(lines)))
            room -= sum(len(line.text) for line in shown)
    return found


def lines_of(diff: str) -> list[Line]:
    """The lines of one file's unified diff. Where only some end in CRLF, those say so."""
    body, lines = diff.split("\n")[2:-1], list[Line]()
    is_all_crlf = all(line.endswith("\r") for line in body if not line.startswith(("@", "\\")))
    for line in body:
        if hunk := re.match(r"@@ -\S+ \+(\d+)", line):
            lines += [Line("remark", f"From line {hunk[1]}")] * (int(hunk[1]) > 1)
        elif line.startswith("\\"):
            lines.append(Line("remark", "The file has no line end here"))
        else:
            text = line.removesuffix("\r") + " (CRLF)" * (line.endswith("\r") and line[0] != " " and not is_all_crlf)
            lines.append(Line("added" if line[0] == "+" else "deleted" if line[0] == "-" else "same", text))
    return lines


def files_of(diff: str) -> list[tuple[str, list[Line]]]:
    """Each file of a diff in git's form, with its lines."""
    files = []
    for part in re.split(r"(?m)^diff --git ", diff)[1:]:
        head, mark, body = part.partition("\n--- ")
        names, *remarks = head.rstrip("\n").split("\n")
        lines = [Line("remark", text[0].upper() + text[1:]) for text in remarks]
        files.append((names[: len(names) // 2].strip('"').removeprefix("a/"), lines + lines_of(body) * bool(mark)))
    return files


def _lines(trees: Trees, change: Change) -> list[Line]:
    if not change.is_held:
        return []
    before, after = (item if item and item.kind != "folder" else None for item in (change.before, change.after))
    old, new, remarks = content_of(trees, before), content_of(trees, after), []
    if before and after and before.mode != after.mode:
        remarks.append(f"Its permissions went from {before.mode:o} to {after.mode:o}")
    if any(item and item.kind == "link" for item in (before, after)):
        remarks.append("This is a link, and these are the paths that it points to")
    if old != new and (b"\0" in old + new or max(len(old), len(new)) > MAX_SHOWN_BYTES):
        remarks.append(f"Too large or not text, so not compared. It went from {len(old):,} to {len(new):,} bytes")
        old = new = b""
    diff = hunks(old.decode(errors="backslashreplace"), new.decode(errors="backslashreplace"), "a", "b")
    return [*(Line("remark", text) for text in remarks), *lines_of(diff)]


def _head(lines: list[Line], max_chars: int) -> list[Line]:
    for number, line in enumerate(lines):
        if (max_chars := max_chars - len(line.text) - 1) < 0:
            return lines[:number]
    return lines
