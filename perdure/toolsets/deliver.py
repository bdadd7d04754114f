"""The set `deliver`: `deliver_file`, which keeps a file with the run for whoever reads its answer."""

from pathlib import PurePath

from perdure.errors import ToolError
from perdure.masking import Secrets
from perdure.protocol.limits import MAX_DELIVERED_FILES, MAX_FILE_NAME_BYTES
from perdure.protocol.text import count
from perdure.protocol.transcript import DeliveredFile, Result, with_files
from perdure.protocol.values import Ref
from perdure.store.objects import Transcripts
from perdure.tools.results import Output
from perdure.tools.targets import no_targets
from perdure.tools.tool import Tool, ToolContext, from_function

from .files.paths import inside, unrooted
from .text_file import read_bytes


def deliver_tools(secrets: Secrets) -> list[Tool]:
    def deliver_file(context: ToolContext, path: str) -> Output:
        """Give the user a finished file from the workspace, along with your answer. They see no other file."""
        run, name = context.internals.run, PurePath(path).name
        data = read_bytes(inside(context.workspace, unrooted(context.workspace, path)))
        if not name.isprintable() or "\\" in name or name[0] == "." or len(name.encode()) > MAX_FILE_NAME_BYTES:
            raise ToolError("Give the file a short, plain name first, with no dot at its start.")
        if not data:
            raise ToolError(f"{name} is empty.")
        if secrets.are_in(data):
            raise ToolError(f"{name} holds one of this worker's secrets, so it was not delivered.")
        earlier = {each.name: each for each in files_at(run.transcripts, run.head)}
        if name not in earlier and len(earlier) >= MAX_DELIVERED_FILES:
            raise ToolError(f"A run delivers at most {MAX_DELIVERED_FILES} files. Put the rest in one archive.")
        file = DeliveredFile(name=name, size_bytes=len(data), ref=run.transcripts.put_file(data))
        told = f"Delivered {name} ({count(len(data), 'byte')}){', in place of the earlier one' * (name in earlier)}."
        return Output(told, progress_key=f"{name} {file.ref}", files=[file])

    return [from_function(deliver_file, "read", reuse=False, targets=no_targets, untrusted=True)]


def files_at(transcripts: Transcripts, head: Ref) -> list[DeliveredFile]:
    """All that a run had delivered by then."""
    return with_files([], [f for each in transcripts.entries(head) if isinstance(each, Result) for f in each.files])
