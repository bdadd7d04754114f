"""What a scheduled run is told of the last one that completed."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

from perdure.errors import PerdureError
from perdure.protocol import prompts
from perdure.protocol.limits import MAX_ATTACHMENTS, MAX_FIRINGS_KEPT
from perdure.protocol.state import RunInput
from perdure.protocol.status import RunStatus, describe_not_done
from perdure.protocol.transcript import Attachment, Entry, Said
from perdure.store import Store
from perdure.store.milestones import read_milestones
from perdure.store.objects import Transcripts
from perdure.store.runs import RunRow
from perdure.toolsets.attachments import keep_attachments, read_files

from .fire import uid_of_run

_ANSWER_CHARS = 3000


def last_firing(store: Store, row: RunRow, given: RunInput) -> list[Entry]:
    if not (last := _last_completed(store, row, given)):
        return []
    endings = (each.status for each in read_milestones(store.database, last.uid, 0))
    # The first answer is to the schedule's task. Later ones answer follow-ups.
    status = next((each for each in endings if each.status == "completed"), last.status)
    own = store.objects.transcripts(row.family)
    day, answer = datetime.fromtimestamp(last.created_at, ZoneInfo(given.tz) if given.tz else UTC), status.answer or ""
    attachments, unread = _files_of(last.status, store.objects.transcripts(last.family), own)
    if len(answer) > _ANSWER_CHARS:
        attachments.insert(0, Attachment(name="answer", ref=own.put_text(answer)))
    unread += [each.name for each in attachments[MAX_ATTACHMENTS:]]
    lines = [
        prompts.LAST_FIRING.format(time=f"{day:%Y-%m-%d %H:%M %Z}", answer=prompts.shortened(answer, _ANSWER_CHARS)),
        prompts.UNVERIFIED_THEN * (status.verified is False),
        describe_not_done(status),
        prompts.NOT_ATTACHED.format(names=", ".join(unread)) * bool(unread),
    ]
    # With its date, a name cannot be taken for that of a file which this run writes.
    dated = [each.model_copy(update={"name": f"{day:%Y-%m-%d}/{each.name}"}) for each in attachments[:MAX_ATTACHMENTS]]
    return [Said(text="\n".join(filter(None, lines)), source="perdure", lasting="firing", attachments=dated)]


def _last_completed(store: Store, row: RunRow, given: RunInput) -> RunRow | None:
    """An edit may have turned the schedule to another agent or customer, or from rehearsing to the real thing."""
    for firing in store.schedules.firings(given.schedule, MAX_FIRINGS_KEPT):
        if firing.run and (each := store.runs.find(firing.run)) and each.uid == uid_of_run(given.schedule, each.id):
            is_alike = (each.mode, each.lead, each.status.labels) == (row.mode, row.lead, row.status.labels)
            if is_alike and each.status.status == "completed":
                return each
    return None


def _files_of(status: RunStatus, theirs: Transcripts, own: Transcripts) -> tuple[list[Attachment], list[str]]:
    """With the names of those that a model cannot read."""
    attachments, unread = list[Attachment](), {each.name for each in status.files}
    with TemporaryDirectory() as folder:
        for file in status.files:
            with suppress(PerdureError):
                (path := Path(folder, file.name)).write_bytes(theirs.file(file.ref))
                attachments += keep_attachments(own, read_files([path]))
                unread.remove(file.name)
    return attachments, sorted(unread)
