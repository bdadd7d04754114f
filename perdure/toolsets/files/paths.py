"""Where a path leads, and what kind of file is there."""

import os
from pathlib import Path

from perdure.errors import ToolError
from perdure.toolsets.documents import is_document, is_pdf

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"}


def inside(workspace: Path, path: str) -> Path:
    target = (workspace / path).resolve()
    if not target.is_relative_to(workspace):
        hint = f" Did you mean {meant}?" if (meant := unrooted(workspace, path)) != path else ""
        raise ToolError(f"{path} is outside the workspace.{hint}")
    return target


def unrooted(workspace: Path, path: str) -> str:
    """A model may take the workspace for the root. That is plain if only the workspace has such a path."""
    meant = path.lstrip("/")
    return meant if not os.path.lexists(path) and os.path.lexists(workspace / meant) else path


def is_image(file: Path) -> bool:
    return file.suffix.lower() in _IMAGE_SUFFIXES


def reads_as_document(file: Path) -> bool:
    return is_document(file.name) or is_pdf(file)
