"""Where a path leads, and what kind of file is there."""

from pathlib import Path

from perdure.errors import ToolError
from perdure.toolsets.documents import is_document, is_pdf

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"}


def inside(workspace: Path, path: str) -> Path:
    target = (workspace / path).resolve()
    if not target.is_relative_to(workspace):
        raise ToolError(f"{path} is outside the workspace.")
    return target


def is_image(file: Path) -> bool:
    return file.suffix.lower() in _IMAGE_SUFFIXES


def reads_as_document(file: Path) -> bool:
    return is_document(file.name) or is_pdf(file)
