"""Changes as a unified diff, in the form that `git apply` takes."""

import difflib
import os
import re
from collections.abc import Iterator

from perdure.protocol.text import visible

from .trees import Change, Item, Trees

MAX_SHOWN_BYTES = 1_000_000


def hunks(before: str, after: str, old_name: str, new_name: str) -> str:
    lines = difflib.unified_diff(_lines(before), _lines(after), old_name, new_name)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def unified(trees: Trees, change: Change) -> Iterator[str]:
    """Folders show only through their files."""
    before, after = (item if item and item.kind != "folder" else None for item in (change.before, change.after))
    if before and after and before.kind != after.kind:
        yield from unified(trees, change._replace(after=None))
        before = None
    if not (before or after):
        return
    old_name, new_name = _quoted(f"a/{change.path}"), _quoted(f"b/{change.path}")
    yield f"diff --git {old_name} {new_name}\n"
    if before and after and before.mode != after.mode:
        yield f"old mode {_mode(before)}\nnew mode {_mode(after)}\n"
    elif before and not after:
        yield f"deleted file mode {_mode(before)}\n"
    elif after and not before:
        yield f"new file mode {_mode(after)}\n"
    if before and after and before.value == after.value:
        return
    old, new = content_of(trees, before), content_of(trees, after)
    old_name, new_name = old_name if before else "/dev/null", new_name if after else "/dev/null"
    if b"\0" in old or b"\0" in new:
        yield f"Binary files {old_name} and {new_name} differ\n"
    elif max(len(old), len(new)) > MAX_SHOWN_BYTES:
        yield f"Large files {old_name} and {new_name} differ\n"
    else:
        yield hunks(old.decode(errors="backslashreplace"), new.decode(errors="backslashreplace"), old_name, new_name)


def is_spelled_out(trees: Trees, change: Change) -> bool:
    """Whether its lines have bytes that a printed diff can only give as escapes."""
    contents = [content_of(trees, item) for item in (change.before, change.after) if item and item.kind != "folder"]
    if len(set(contents)) < len(contents) or any(b"\0" in each or len(each) > MAX_SHOWN_BYTES for each in contents):
        return False
    texts = [each.decode(errors="surrogateescape").replace("\r\n", "\n") for each in contents]
    return any(visible(text) != text for text in texts)


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def content_of(trees: Trees, item: Item | None) -> bytes:
    if not item:
        return b""
    return os.fsencode(item.value) if item.kind == "link" else trees.content(item.value)


def _mode(item: Item) -> str:
    return "120000" if item.kind == "link" else f"10{item.mode:04o}"


def _quoted(path: str) -> str:
    """A name cannot pass for a line of the diff."""
    if path.isprintable() and not {'"', "\\"} & set(path):
        return path
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'
