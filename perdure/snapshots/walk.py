"""The files of a workspace, as git would list them: nothing in `.git`, and nothing that a `.gitignore` names."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

_Rules = tuple[tuple[str, GitIgnoreSpec], ...]
"""The `.gitignore` files that apply in a folder, the innermost first, each with its folder's prefix."""


def walk(
    workspace: Path, below: str = "", left_out: Callable[[str], None] = lambda _: None
) -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    """Each entry with its relative path, a folder before its contents. Links are not followed.

    Args:
        below: A folder to walk in place of the whole workspace. It is entered even if it is ignored.
        left_out: Told of each path that is ignored or cannot be listed.
    """
    rules: _Rules = ()
    for parent in reversed(Path(below).parents):
        rules = _with_own(workspace, _prefix(parent), rules)
    folders = [(_prefix(Path(below)), rules)]
    while folders:
        prefix, rules = folders.pop()
        try:
            with os.scandir(workspace / prefix) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            left_out(prefix.rstrip("/"))
            continue
        rules, inner = _with_own(workspace, prefix, rules), []
        for entry in entries:
            path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or _is_ignored(path + "/" * is_folder, rules):
                left_out(path)
                continue
            yield path, entry
            if is_folder:
                inner.append((f"{path}/", rules))
        folders += reversed(inner)


def _prefix(folder: Path) -> str:
    return f"{folder.as_posix()}/" if folder.parts else ""


def _with_own(workspace: Path, prefix: str, rules: _Rules) -> _Rules:
    with suppress(OSError):
        if (file := workspace / prefix / ".gitignore").is_file():
            return (prefix, _parse(file.read_text("utf-8-sig", "replace"))), *rules
    return rules


@lru_cache(256)
def _parse(text: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(text.splitlines())


def _is_ignored(path: str, rules: _Rules) -> bool:
    for prefix, spec in rules:
        if (ignored := spec.check_file(path[len(prefix) :]).include) is not None:
            return ignored
    return False
