"""What a run has seen of a file, so that `write_file` never replaces what the model does not know is there.

Each call leaves a `Sight` in its result. The transcript is thus the only state: any worker finds it, and a fork has
just what came before its step.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from perdure.protocol.text import clean
from perdure.protocol.transcript import Compaction, Reply, Result
from perdure.protocol.values import Value
from perdure.tools.tool import ToolContext

ABSENT = "absent"


class Sight(Value):
    how: Literal["read", "wrote", "edited"] = "read"
    version: str
    """The file's content after the call."""
    before: str = ""
    """The version that an edit started from."""
    lines: tuple[int, int] | None = None
    """The first and the last line that a read showed, if it showed them as they are."""
    line_count: int = 0
    encoding: str = ""
    """The one that the call named."""


def version_of(data: bytes | None) -> str:
    return ABSENT if data is None else hashlib.sha256(data).hexdigest()


def record(context: ToolContext, file: Path, sight: Sight) -> None:
    context.internals.seen[_key(context, file)] = sight.model_dump_json(exclude_defaults=True)


def named_encoding(context: ToolContext, file: Path) -> str:
    """What the last read or write of the file took its encoding to be, if it did not leave that to a guess."""
    return next((sight.encoding for sight in _sights_back(context, file) if sight.how != "edited"), "")


def why_unseen(context: ToolContext, file: Path, version: str) -> str:
    """Why the caller may not replace this version of the file. One that it has never read is free to replace."""
    spans: dict[str, list[tuple[int, int]]] = {}
    current, was_read = version, False
    for sight in _sights_back(context, file):
        was_read |= sight.how == "read"
        if sight.version != version:
            continue
        if sight.how == "wrote":
            return ""
        if sight.how == "edited":
            version = sight.before  # Whoever knew that one knows this one.
            continue
        spans.setdefault(version, []).extend([sight.lines] if sight.lines else [])
        if sight.lines and _first_gap(spans[version]) > sight.line_count:
            return ""
    if not was_read:
        return ""
    if not spans:
        return "has changed since you read it, by a command or by someone else. Read it again"
    return f"holds more than you have in view. Read it from offset={_first_gap(spans.get(current, []))} to its end"


def _first_gap(spans: list[tuple[int, int]]) -> int:
    gap = 1
    for first, last in sorted(spans):
        if first <= gap:
            gap = max(gap, last + 1)
    return gap


def _sights_back(context: ToolContext, file: Path) -> Iterator[Sight]:
    """What the caller, the model or one of its scripts, has to go by, the latest first."""
    run, key = context.internals.run, _key(context, file)
    if not run:  # The tool was called as a plain function.
        return
    script, is_this_step = context.internals.call.script_id, True
    unshortened: set[str] | None = None
    for entry in run.transcripts.entries_back(run.head):
        is_this_step &= not isinstance(entry, Reply)
        if isinstance(entry, Compaction) and unshortened is None:
            unshortened = {kept.call for kept in entry.kept if isinstance(kept, Result) and kept.keep_chars is None}
        if not isinstance(entry, Result) or not entry.ok or key not in entry.seen:
            continue
        sight = Sight.model_validate_json(entry.seen[key])
        by_script = entry.call.rpartition(".")[0] if entry.call.count(".") > 1 else ""
        if sight.how != "read":
            # The model never sees what a script wrote, but it may run the script again.
            if sight.how == "edited" or script or not by_script:
                yield sight
        elif by_script:
            if by_script == script:
                yield sight
        elif not is_this_step:  # The write was worded before a read in the same reply came back.
            is_in_view = not entry.whole and (unshortened is None or entry.call in unshortened)
            yield sight if is_in_view else sight.model_copy(update={"lines": None})


def _key(context: ToolContext, file: Path) -> str:
    return clean(file.relative_to(context.workspace).as_posix())
