"""What builds make again, and so need not be kept."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

FOLDERS = (
    "build dist node_modules __pycache__ *.egg-info .pytest_cache .mypy_cache .ruff_cache .tox .nox .turbo".split()
)
FILES = "*.pyc *.pyo .coverage .eslintcache".split()
_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG")


def is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def is_rebuilt(path: Path, workspace: Path) -> bool:
    """A file or a link that is merely called `build` is no build's folder."""
    if not path.is_relative_to(workspace):
        return False
    parts = path.relative_to(workspace).parts
    is_folder = not path.is_symlink() and (path.is_dir() or not path.exists())
    in_folder = any(is_among(part, FOLDERS) for part in (parts if is_folder else parts[:-1]))
    return in_folder or (not path.is_dir() and is_among(path.name, FILES))


def is_cache(folder: Path) -> bool:
    """Whether the program that made the folder has marked it as a virtualenv or a cache."""
    return any((folder / mark).is_file() for mark in _MARKS)
