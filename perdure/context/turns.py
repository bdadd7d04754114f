"""A turn is one request and the work on it. The task starts the first, and each follow-up another."""

from perdure.protocol import prompts
from perdure.protocol.text import preview
from perdure.protocol.transcript import Entry, Happening, Reply, Result, Said, ToolCall

TASK_CHARS = 600
"""How much of the task a note restates."""


def is_from_person(entry: Entry) -> bool:
    return isinstance(entry, Said) and entry.source != "perdure"


def is_answer(entry: Entry) -> bool:
    return isinstance(entry, Reply) and entry.use == "step" and not entry.calls


def is_nudge(entry: Entry) -> bool:
    """The answer before this entry was unfinished, and went back."""
    return isinstance(entry, Happening) and entry.what == "nudge"


def may_redo(call: ToolCall, result: Result) -> bool:
    """Whether the call failed, is known to have done nothing, and was forbidden by no person and no guard."""
    if call.refusal:
        return call.refusal in ("arguments", "ungrounded")
    return result.outcome in ("failed", "interrupted")


def requests(entries: list[Entry]) -> list[Said]:
    """The message that starts each turn. The last is the task at hand."""
    return [entry for entry in entries if isinstance(entry, Said) and (entry.source == "task" or entry.follow_up)]


def current_turn(entries: list[Entry]) -> list[Entry]:
    starts = (index for index, entry in enumerate(entries) if isinstance(entry, Said) and entry.follow_up)
    return entries[max(starts, default=0) :]


def question_of(said: list[str], max_chars: int) -> str:
    """A request and the messages that amended it, on one line. A long one leaves room for the others."""
    said = said[:1] + said[1:][-4:]
    share = max_chars // max(1, len(said))
    spare = sum(share - len(text) for text in said if len(text) < share)
    share += spare // max(1, sum(len(text) > share for text in said))
    return " ".join(preview(text, share) for text in said)


def said_in_turn(entries: list[Entry]) -> list[str]:
    return [entry.text for entry in current_turn(entries) if isinstance(entry, Said) and is_from_person(entry)]


def cue(entries: list[Entry], call: ToolCall, result: Result) -> str:
    """What to do after this result. Nothing urges a model past a denial, or a call that may have happened."""
    if result.ok:
        return prompts.CUE_NEXT.format(task=question_of(said_in_turn(entries), TASK_CHARS))
    return prompts.CUE_MEND * may_redo(call, result)
