"""Where a path leads, and what kind of file is there."""

import os
from contextlib import suppress
from pathlib import Path

from perdure.errors import ToolError
from perdure.toolsets.text_file import as_typed

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"}
_MOST_NAMES = 20


def inside(workspace: Path, path: str) -> Path:
    target = _as_saved(workspace, path).resolve()
    if not target.is_relative_to(workspace):
        raise ToolError(f"{path} is outside the workspace. {_advice(workspace, Path(path))}")
    return target


def _as_saved(folder: Path, path: str) -> Path:
    """A name that is not there as typed may be there in a form that looks the same, as with its accents apart."""
    if os.path.lexists(folder / path):
        return folder / path
    for name in Path(path).parts:
        alike: list[str] = []
        with suppress(OSError, ValueError):
            if not os.path.lexists(folder / name):
                alike = [each.name for each in folder.iterdir() if as_typed(each.name) == as_typed(name)]
        folder /= alike[0] if len(alike) == 1 else name
    return folder


def _advice(workspace: Path, path: Path) -> str:
    """A model may make up the folders before a name that it was given."""
    names = [part for part in path.parts if part not in ("/", "..")][-_MOST_NAMES:]
    endings = (Path(*names[start:]) for start in range(len(names)))
    meant = next((ending for ending in endings if os.path.lexists(workspace / ending)), None)
    if meant and (workspace / meant).resolve().is_relative_to(workspace):
        return f"Did you mean {meant}?"
    return "Use a relative path, with no leading /." if path.is_absolute() else "Only paths inside it can be used."


def unrooted(workspace: Path, path: str) -> str:
    """A model may take the workspace for / or /workspace. That is plain if only the workspace has such a path."""
    meant = path.removeprefix("/workspace/").lstrip("/")
    return meant if not os.path.lexists(path) and os.path.lexists(_as_saved(workspace, meant)) else path


def is_image(file: Path) -> bool:
    return file.suffix.lower() in _IMAGE_SUFFIXES
