"""What stands for a result in a rehearsal until its call is really made, such as `pending-3fa85f64[receipt]`."""

import re
from typing import Any

from .text import texts_in
from .values import digest

PLACEHOLDER = re.compile(r"pending-(?P<key>[0-9a-f]{8})(?P<fields>(?:\[\w+\])*)", re.IGNORECASE)


def noted_key(uid: str, call_id: str) -> str:
    """Names a rehearsed call within its family."""
    return digest(uid, call_id, chars=8)


def placeholder(key: str, field: str = "") -> str:
    return f"pending-{key}" + (field and f"[{field}]")


def holds_placeholder(value: Any) -> bool:
    return any(map(PLACEHOLDER.search, texts_in(value)))
