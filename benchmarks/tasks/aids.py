"""Perdure's defaults without one of its aids. The worker is in this process, so each is taken out by a patch."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

_NOTHING = re.compile("(?!)")


def _replaced(name: str, value: Any) -> Callable[[], AbstractContextManager[Any]]:
    return lambda: patch(f"perdure.{name}", value)


AIDS = {
    "rails": _replaced("models.vendors.NEEDS_RAILS", _NOTHING),
    "cues": _replaced("context.view.cue", lambda *_: ""),
    "repeats": _replaced("engine.asking.nudges.is_repeat", lambda *_: False),
    "guesses": _replaced("tools.origins.guard.refusal_of_guess", lambda *_: ""),
    "nudges": _replaced("engine.asking.nudges.look", lambda *_: None),
    "hiding": _replaced("context.view.Context.hides_text", True),
    "advice": _replaced("protocol.prompts.TOOL_USE", ""),
}
