"""The files of a workspace, as git would list them: nothing in `.git`, and nothing that a `.gitignore` names."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

from pathspec import GitIgnoreSpec

from perdure.protocol.limits import MAX_SNAPSHOT_FILES

_Rules = tuple[tuple[str, Callable[[str], bool | None]], ...]
"""The `.gitignore` files that apply in a folder, the innermost first, each with its folder's prefix."""


def walk(
    workspace: Path,
    below: str = "",
    left_out: Callable[[str], None] = lambda _: None,
    takes: Callable[[str, bool], bool] = lambda _, is_ignored: not is_ignored,
) -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    """Each entry with its relative path, a folder before its contents. Links are not followed.

    Args:
        below: A folder to walk in place of the whole workspace. Nothing is found in one that is ignored.
        left_out: Told of each path that is not taken or cannot be listed.
        takes: Whether a path is wanted, given whether git would ignore it.
    """
    rules: _Rules = ()
    for parent in reversed(Path(below).parents):
        rules = _with_own(workspace, _prefix(parent), rules)
    folders = [(_prefix(Path(below)), rules, False)]
    while folders:
        prefix, rules, in_ignored = folders.pop()
        try:
            with os.scandir(f"{workspace}/{prefix}") as listing:
                entries = sorted(listing, key=attrgetter("name"))
        except OSError:
            left_out(prefix.rstrip("/"))
            continue
        if any(entry.name == ".gitignore" for entry in entries):
            rules = _with_own(workspace, prefix, rules)
        inner = []
        for entry in entries:
            path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            is_ignored = in_ignored or entry.name == ".git" or _is_ignored(path + "/" * is_folder, rules)
            if not takes(path, is_ignored):
                left_out(path)
                continue
            yield path, entry
            if is_folder:
                inner.append((f"{path}/", rules, is_ignored))
        folders += reversed(inner)


def _prefix(folder: Path) -> str:
    return f"{folder.as_posix()}/" if folder.parts else ""


def _with_own(workspace: Path, prefix: str, rules: _Rules) -> _Rules:
    with suppress(OSError):
        if (file := workspace / prefix / ".gitignore").is_file():
            return (prefix, _parse(file.read_text("utf-8-sig", "replace"))), *rules
    return rules


@lru_cache(256)
def _parse(text: str) -> Callable[[str], bool | None]:
    """Whether the file ignores a path, if it says. Matching is slow, and each step asks about the same paths."""
    spec = GitIgnoreSpec.from_lines(filter(_is_pattern, text.splitlines()))
    return lru_cache(MAX_SNAPSHOT_FILES)(lambda path: spec.check_file(path).include)


def _is_pattern(line: str) -> bool:
    """Git passes over a line that makes no sense, such as one that ends in a backslash."""
    with suppress(ValueError, re.error):
        GitIgnoreSpec.from_lines([line])
        return True
    return False


def _is_ignored(path: str, rules: _Rules) -> bool:
    for prefix, ignores in rules:
        if (ignored := ignores(path[len(prefix) :])) is not None:
            return ignored
    return False
