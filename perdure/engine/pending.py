"""What a person is shown of a call that waits for them."""

from pathlib import Path

from perdure.masking import Secrets
from perdure.protocol.state import Call
from perdure.protocol.text import map_text, preview
from perdure.protocol.waits import Pending
from perdure.snapshots.unified import hunks
from perdure.store.objects import Transcripts
from perdure.tools.gate import arguments_of
from perdure.tools.tool import Tool
from perdure.toolsets.files import proposed_change

_MAX_COMPARED_CHARS = 2_000_000


def fill_in(
    pending: Pending, call: Call, tool: Tool | None, transcripts: Transcripts, workspace: Path, secrets: Secrets
) -> None:
    """Whoever approves a call must see all of it, and the workflow holds only a preview."""
    pending.arguments = arguments_of(call, transcripts)
    if tool and pending.waiting_for == "approval":
        pending.arguments = map_text(tool.with_defaults(pending.arguments), secrets.scrub)
    change = proposed_change(call.tool, pending.arguments, workspace) if pending.waiting_for == "approval" else None
    if change and sum(map(len, change)) <= _MAX_COMPARED_CHARS:
        path = preview(pending.arguments["path"], 1000)
        pending.diff = secrets.scrub(hunks(*change, f"a/{path}", f"b/{path}")) or None
