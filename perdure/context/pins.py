"""Pins: short constraints that stay in every request."""

import re

from perdure.models.messages import as_dict
from perdure.models.text_api import json_values
from perdure.protocol import prompts
from perdure.protocol.limits import MAX_AUTOMATIC_PINS
from perdure.protocol.text import preview
from perdure.protocol.transcript import Pin, Said

from .utility import NoUtilityReply, Utility

_MAX_CHARS = 240
_SENTENCE = re.compile(r"(?<=[.!?])\s+|(?<=[。！？；])|\n")
_CONSTRAINT = re.compile(
    r"\b(must|never|always|only|do not|don't|at most|at least|no more than|limit|budget|deadline|forbid\w*)\b"
    r"|必须|不要|不得|不能|禁止|最多|至少|预算|不超过",
    re.IGNORECASE,
)


def settle_pins(pins: list[Pin]) -> list[Pin]:
    """All of a person's pins, and the automatic ones that fit: what people said before what the model noted."""
    distinct: dict[str, Pin] = {}
    for pin in sorted(pins, key=lambda pin: pin.source != "person"):
        distinct.setdefault(pin.text.casefold(), pin)
    automatic = [pin for pin in distinct.values() if pin.source != "person"]
    kept = sorted(automatic, key=lambda pin: (pin.source == "extracted", pin.step))[-MAX_AUTOMATIC_PINS:]
    return sorted((p for p in distinct.values() if p.source == "person" or p in kept), key=lambda pin: pin.step)


async def extract_pins(said: list[Said], utility: Utility) -> list[Pin]:
    """The constraints in what people said. Should the model not deliver, their wording gives them away."""
    pins: list[Pin] = []
    for text in utility.chunks([f"Step {each.step}: {each.text}" for each in said]):
        if (found := await _ask_for_pins(text, [each.step for each in said], utility)) is None:
            sentences = [(sentence, each.step) for each in said for sentence in _SENTENCE.split(each.text)]
            return pins + [_pin(sentence, step) for sentence, step in sentences if _CONSTRAINT.search(sentence)]
        pins += found
    return pins


async def _ask_for_pins(text: str, steps: list[int], utility: Utility) -> list[Pin] | None:
    try:
        reply = await utility.ask(prompts.EXTRACT_PINS.format(most=MAX_AUTOMATIC_PINS), text)
    except NoUtilityReply:
        return None
    for items, _ in json_values(reply):
        if isinstance(items, list):
            found = [as_dict(item) or {"text": item} for item in items]
            return [
                _pin(item["text"], step if (step := item.get("step")) in steps else steps[-1])
                for item in found[:MAX_AUTOMATIC_PINS]
                if isinstance(item.get("text"), str) and item["text"].strip()
            ]
    return None


def _pin(text: str, step: int) -> Pin:
    return Pin(text=preview(text, _MAX_CHARS), step=int(step), source="extracted")
