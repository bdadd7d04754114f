"""Where a person finds a run on the web."""

import os
from urllib.parse import quote


def web_link(*path: str) -> str | None:
    """A page of the console, such as `web_link("runs", run_id)`, if `PERDURE_WEB_URL` says where that is."""
    base = os.environ.get("PERDURE_WEB_URL", "").strip().rstrip("/")
    return "/".join([base, *(quote(part, safe="") for part in path)]) if base else None
