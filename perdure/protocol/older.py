"""Formats 1 and 2 kept some facts only as sentences. They are turned into fields here, on reading, and nowhere else.

The sentences are those that the releases wrote, so they stay as they are when `prompts.py` changes.
"""

import ast
import re
from typing import Any

_FAILURES = {
    "It is not known whether this call took effect.": "unknown",
    "It may have taken effect all the same.": "unknown",
    "The calls that it had made stand.": "partly_done",
    "Interrupted before it finished.": "interrupted",
}
_REPEATS = {"This call was in the reply twice.": "twin", "This is the result of the same call a moment ago.": "reused"}
_ABOUT_A_CALL = re.compile(r"(?P<call>p?[\d.]+) (?P<tool>[^\s,:]+)[,:]? ?(?P<remark>.*)", re.DOTALL)
_EDITED = re.compile(r"changed the arguments to (\{.*) before it ran\.")


def edit_in(note: str) -> dict[str, Any] | None:
    """The arguments that a result's note says a person gave its call. Empty if it has only their start."""
    if not (found := _EDITED.search(note)):
        return None
    try:
        return dict(ast.literal_eval(found[1]))
    except (SyntaxError, TypeError, ValueError):
        return {}


def result_fields(stored: Any) -> Any:
    if not isinstance(stored, dict) or "outcome" in stored:
        return stored
    text, note = stored.get("text", ""), stored.get("note", "")
    if stored.get("ok", True):
        outcome = "empty" if "Nothing was found." in note else "done" if stored.get("ran", True) else "duplicate"
    elif stored.get("ran", True):
        outcome = next((each for sentence, each in _FAILURES.items() if sentence in text + note), "failed")
    else:
        outcome = "denied" if "denied this call, so it did not run." in text else "not_run"
    repeat = next((each for sentence, each in _REPEATS.items() if sentence in note), "")
    return {"outcome": outcome, "repeat": repeat} | stored


def happening_fields(stored: Any) -> Any:
    is_answer = isinstance(stored, dict) and stored.get("what") in ("approve", "deny", "resolve", "not approved")
    about = _ABOUT_A_CALL.fullmatch(stored.get("text", "")) if is_answer and not stored.get("call") else None
    return stored | about.groupdict() if about else stored


def receipt_fields(stored: Any) -> Any:
    if not isinstance(stored, str):
        return stored
    outcome, _, cause = stored.partition(": ")
    return {"outcome": outcome.replace(" ", "_"), "cause": cause}


def is_new_in_format_3(kind: str, fields: set[str]) -> bool:
    """Whether a signal with these fields is one that formats 1 and 2 refused."""
    return bool(fields & {"roles", "seen", "holes", "only"}) or (kind == "approve" and "text" in fields)
