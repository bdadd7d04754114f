"""A delivered file, as a response."""

from urllib.parse import quote

from fastapi import Response

BYTES = "application/octet-stream"


def download(name: str, content: bytes) -> Response:
    """A model wrote it, so no browser may show it as a page of ours."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(content, media_type=BYTES, headers={"Content-Disposition": disposition})
