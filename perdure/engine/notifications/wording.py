"""What a notice says to a person."""

import json

from perdure.masking import mask, masked_preview
from perdure.protocol.captions import plain_chat
from perdure.protocol.notices import Skips
from perdure.protocol.status import RunStatus, next_step
from perdure.protocol.text import command_line, count, first_of, sentence

_LEAST_ANSWER_CHARS = 200


def headline(status: RunStatus, reminder: int = 0) -> str:
    if status.waiting_for:
        return f"{status.id} {'still waits' if reminder else 'waits'} for {status.waiting_for.replace('_', ' ')}"
    return f"{status.id}: {status.status.replace('_', ' ')}{status.caveats}"


def about_run(status: RunStatus, reminder: int, max_chars: int) -> list[str]:
    calls = [call for call in status.pending if call.waiting_for in ("approval", "unknown_effect", "limit")]
    before = [
        headline(status, reminder),
        *(masked_preview(f"{c.call} {c.tool} {json.dumps(c.arguments, ensure_ascii=False)}", 200) for c in calls),
    ]
    names = ", ".join(first_of([each.name for each in status.files], 10))
    files = f"Files: {names}. To save them: {command_line('files', status.id, '-o .')}" * bool(names)
    after, answer = [status.detail, files, next_step(status)], mask(status.answer or "").strip()
    # This comes first, since a service may cut the text again.
    is_cut = f"This is only the answer's start. All of it is at the link, and in: {command_line('status', status.id)}"
    room = max_chars - len(inert("\n".join([*before, *after])))
    if answer and len(inert(answer)) > room:
        chars = max(_LEAST_ANSWER_CHARS, (room - len(is_cut)) * len(answer) // len(inert(answer)))
        return [*before, is_cut, answer[:chars] + "…" * (len(answer) > chars), *after]
    return [*before, answer, *after]


def about_skips(skips: Skips) -> list[str]:
    when = " to ".join(f"{at:%Y-%m-%d %H:%M:%S}" for at in sorted({skips.first, skips.last}))
    return [
        f"Schedule {skips.schedule} " + (f"skipped {count(skips.count, 'firing')}" if skips.count else "cannot fire"),
        f"{when} UTC: {sentence(skips.cause)} See: perdure schedule show {skips.schedule}",
    ]


def inert(text: str) -> str:
    """A chat fetches a link to show a preview, and a model's link could so carry data out."""
    return plain_chat(text).replace("://", ":\u200b//")
