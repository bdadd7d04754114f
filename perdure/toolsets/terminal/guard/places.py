"""Where a word of a command leads, as far as the guard knows it."""

import os
import posixpath
import re
from pathlib import Path

from .rules import VITAL
from .words import UNKNOWN


def joined(folder: str, word: str) -> str:
    return word if word.startswith(UNKNOWN) else re.sub("^//", "/", posixpath.normpath(posixpath.join(folder, word)))


def is_vital(path: str) -> bool:
    path = re.sub(r"/\.?\*+$", "", path) or "/"
    return UNKNOWN not in path and (path == str(Path.home()) or bool(VITAL.fullmatch(path)))


def lies_in(workspace: str, folder: str, word: str) -> bool:
    """Links are followed."""
    path = posixpath.join(folder, word)
    return UNKNOWN not in path and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(workspace))
