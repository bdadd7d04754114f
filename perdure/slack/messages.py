"""What a run says in Slack. What a model or a tool wrote is plain text there, so it pings nobody and hides no link."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from perdure.engine.notifications.wording import headline, inert
from perdure.links import web_link
from perdure.masking import mask
from perdure.protocol.captions import marked
from perdure.protocol.status import RunStatus, next_step
from perdure.protocol.text import command_line, preview, utc, visible
from perdure.protocol.values import Json
from perdure.protocol.waits import Pending, excerpts, needs_approval

APPROVE, DENY, REASON = "approve", "deny", "reason"
WHOLE_ANSWER = "whole-answer.md"
_MAX_CHARS = 8_000
"""Of an answer or a call's arguments, in one message."""
_SECTION_UNITS = 2_900
_SHORT_CHARS = 2_000
_MENTION = re.compile(r"<(?=[!@#])|@(?=here|channel|everyone)")


@dataclass
class Message:
    text: str
    """For a notification, which shows no blocks."""
    blocks: list[Json]


def saying(title: str, *texts: str, run_id: str = "") -> Message:
    """With a link to that run, if the console's address is known."""
    blocks = [_section(part) for text in (title, *texts) for part in _parts(text)]
    if link := run_id and web_link("runs", run_id):
        element = {"type": "mrkdwn", "text": f"<{link}|Open in the console>", "verbatim": True}
        blocks.append({"type": "context", "elements": [element]})
    return Message(inert(preview(title, 300)), blocks)


def opening(status: RunStatus) -> Message:
    return saying(marked(f"{status.agent} · {status.id}", status.rehearsal), status.task, run_id=status.id)


def shown(text: str) -> str:
    """As long as it will be in a message."""
    return visible(mask(text))


def is_cut(status: RunStatus) -> bool:
    return len(shown(status.answer or "")) > _MAX_CHARS


def ending(status: RunStatus) -> Message:
    follows = f"That is only the answer's start. All of it follows, in {WHOLE_ANSWER}." * is_cut(status)
    rest = "\n".join(filter(None, [follows, _short(status.detail), next_step(status)]))
    answer = shown(status.answer or "")[:_MAX_CHARS]
    return saying(marked(headline(status), status.rehearsal), answer, rest, run_id=status.id)


def waiting(status: RunStatus, reminder: int = 0) -> Message:
    title = marked(headline(status, reminder), status.rehearsal)
    if reminder:
        return saying(title, _deadline(status), run_id=status.id)
    if status.question:
        how = f"To answer, reply in this thread. {_deadline(status)}"
        return saying(title, _short(status.question, _MAX_CHARS), how, run_id=status.id)
    return saying(title, _short(status.detail), run_id=status.id)


def approval(status: RunStatus, call: Pending) -> Message:
    """Nobody can approve here what is not all shown here."""
    arguments = visible(json.dumps(call.arguments, ensure_ascii=False, indent=2))
    is_whole = len(arguments) <= _MAX_CHARS and mask(arguments) == arguments
    diff = shown(call.diff or "")
    elsewhere = (
        f"Not all of it is shown here, so approve it in the console, or see: {command_line('status', status.id)}"
    )
    message = saying(
        f"{status.id} waits for approval of {call.tool} ({call.call})",
        mask(arguments)[:_MAX_CHARS],
        diff * (len(arguments + diff) <= _MAX_CHARS),
        "\n".join([_short(needs_approval(call) + excerpts(call)), elsewhere * (not is_whole), _deadline(status)]),
        run_id=status.id,
    )
    value = json.dumps({"run": status.id, "call": call.call, "seen": call.wait_id})
    buttons = [_button(APPROVE, "primary", value)] * is_whole + [_button(DENY, "danger", value)]
    field = {"type": "plain_text_input", "action_id": REASON, "max_length": _SHORT_CHARS}
    message.blocks += [
        {"type": "input", "block_id": REASON, "optional": True, "label": _plain("Reason"), "element": field},
        {"type": "actions", "elements": buttons},
    ]
    return message


def without_buttons(blocks: list[Json], outcome: str) -> Message:
    told = saying(outcome)
    return Message(told.text, [*(each for each in blocks if each["type"] not in ("input", "actions")), *told.blocks])


def _deadline(status: RunStatus) -> str:
    return f"At {utc(status.deadline)}, {status.wait.at_deadline}." if status.deadline and status.wait else ""


def _short(text: str, max_chars: int = _SHORT_CHARS) -> str:
    """Unlike a `preview`, it keeps its lines."""
    text = shown(text)
    return text[:max_chars] + "…" * (len(text) > max_chars)


def _button(action: str, style: str, value: str) -> Json:
    return {"type": "button", "action_id": action, "text": _plain(action.capitalize()), "style": style, "value": value}


def _section(text: str) -> Json:
    return {"type": "section", "text": _plain(text), "expand": True}


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def _parts(text: str) -> Iterator[str]:
    """Each fits a section, also if Slack counts an emoji twice, and ends with a line where it can."""
    rest = _MENTION.sub("\\g<0>\u200b", visible(text)).strip()
    while rest:
        part = rest[:_SECTION_UNITS].encode("utf-16-le")[: 2 * _SECTION_UNITS].decode("utf-16-le", "ignore")
        if part != rest and (end := part.rfind("\n")) > len(part) // 2:
            part = part[: end + 1]
        yield from [part.rstrip("\n")] * bool(part.strip())
        rest = rest[len(part) :]
