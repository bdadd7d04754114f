"""What an undo did, read from its result and put into words."""

import json
from contextlib import suppress

from perdure.protocol.text import first_of
from perdure.snapshots.restore import Undone


def undone_in(result: str) -> Undone | None:
    """`None` if the undo failed, or this is not the whole of its result."""
    with suppress(ValueError, TypeError):
        return Undone(**json.JSONDecoder().raw_decode(result)[0])
    return None


def describe_undone(undone: Undone) -> str:
    """What was not put back comes first, since a line may be cut short."""
    kept = [f"{path} ({why})" for path, why in undone.kept.items()]
    parts = {"Not put back": kept, "Put back": undone.restored, "Deleted": undone.deleted}
    lines = [f"{title}: {', '.join(first_of(paths))}." for title, paths in parts.items() if paths]
    return "\n".join([*(lines or ["No file was changed."]), *undone.notes])
