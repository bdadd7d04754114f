"""What stands for a result in a rehearsal until its call is really made, such as `pending-3fa85f64[receipt]`."""

import re
from typing import Any

from .text import texts_in

PLACEHOLDER = re.compile(r"pending-(?P<key>[0-9a-f]{8})(?P<fields>(?:\[\w+\])*)", re.IGNORECASE)


def noted_key(call_key: str) -> str:
    """Names a rehearsed call, with its tool and its arguments, within its family."""
    return call_key[:8]


def placeholder(key: str, field: str = "") -> str:
    return f"pending-{key}" + (field and f"[{field}]")


def holds_placeholder(value: Any) -> bool:
    return any(map(PLACEHOLDER.search, texts_in(value)))
