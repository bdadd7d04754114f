"""Masking what a replay saves or shows. A secret gets a number, so one that goes from call to call still fits."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from perdure.masking import MASK, Secrets, is_ordinary, mask
from perdure.protocol.values import Json, digest

from .cases import Case

_PLACEHOLDER = re.compile(r"\[masked-(?P<number>\d{1,9})(?:-(?P<check>[\da-f]{4}))?\]")
_SECRET_NAME = r"(?:api[_-]?key|private[_-]?key|token|secret(?:[_-]?(?:access[_-]?)?key)?|pass(?:word|wd|phrase))"
_SECRET_FIELD = re.compile(rf"{_SECRET_NAME}$", re.IGNORECASE)
_MIN_SECRET_CHARS = 6
_QUOTED = re.compile(
    rf"""(?P<lead>{_SECRET_NAME}["']?\s*[:=]\s*(?P<quote>["']))"""
    rf"(?P<secret>(?:\\.|(?!(?P=quote))[^\\\n]){{{_MIN_SECRET_CHARS},}})(?=(?P=quote))",
    re.IGNORECASE,
)
"""A field in a text, such as a file of JSON or TOML."""
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----)[\w\s\\+/=]{40,}")


def masked(value: Json, own: Secrets) -> Json:
    return _Masking(value, own).shown


def masked_case(case: Case, own: Secrets) -> Json:
    """A value that the model brought along itself, as from its instructions, gets a check to know it again by.

    One that it was told has none: a replay tells it the number, and a check would help to guess a weak password.
    """
    masking = _Masking(case.model_dump(exclude_defaults=True), own)
    brought = set(_first_in_arguments(masking.shown))
    checked = {name: f"{name[:-1]}-{_check(secret)}]" for secret, name in masking.names.items() if name in brought}
    shown: Json = _map_texts(
        masking.shown, lambda _, text: _PLACEHOLDER.sub(lambda found: checked.get(found[0], found[0]), text)
    )
    return shown


def fits_masked(recorded: str, made: str) -> bool:
    """A masked place stands for itself, and for a value that passes its check."""
    if recorded == made or not (places := [each for each in _PLACEHOLDER.finditer(recorded) if each["check"]]):
        return recorded == made
    starts, ends = [0, *(each.end() for each in places)], [*(each.start() for each in places), len(recorded)]
    hole = "(.+)" if places[0][0] == recorded else r"([^\s\"']+)"
    pattern = hole.join(re.escape(recorded[start:end]) for start, end in zip(starts, ends, strict=True))
    if not (found := re.fullmatch(pattern, made, re.DOTALL)):
        return False
    pairs = zip(places, found.groups(), strict=True)
    return all(value == place[0] or _check(value) == place["check"] for place, value in pairs)


def _check(secret: str) -> str:
    return digest(secret, chars=4)


def _first_in_arguments(case: Json) -> Iterator[str]:
    seen = _placeholders({name: part for name, part in case.items() if name not in ("calls", "answer")})
    for call in case["calls"]:
        yield from _placeholders(call["arguments"]) - seen
        seen |= _placeholders(call)


def _placeholders(value: Json) -> set[str]:
    return {each[0] for each in _PLACEHOLDER.finditer(str(value))}


class _Masking:
    """A secret may give itself away in one place, as after `password=`, and stand bare in another."""

    def __init__(self, value: Json, own: Secrets) -> None:
        self._own, self.names = own, dict[str, str]()
        self._taken = max((int(each["number"]) for each in _PLACEHOLDER.finditer(str(value))), default=0)
        self.shown: Json = _map_texts(value, self._where_it_shows)
        if secrets := sorted((each for each in self.names if not is_ordinary(each)), key=len, reverse=True):
            anywhere = re.compile("|".join(map(re.escape, secrets)))
            self.shown = _map_texts(self.shown, lambda _, text: anywhere.sub(lambda found: self.names[found[0]], text))

    def _where_it_shows(self, field: str, text: str) -> str:
        text = self._own.scrub(text)
        if _SECRET_FIELD.search(field) and len(text) >= _MIN_SECRET_CHARS and MASK[:-1] not in text:
            return self._name(text)
        text = _PRIVATE_KEY.sub(lambda found: self._name(found[0]), text)
        text = _QUOTED.sub(lambda found: found["lead"] + self._name(found["secret"]), text)
        return mask(text, self._in_a_sentence)

    def _in_a_sentence(self, found: str) -> str:
        secret = found.rstrip(".,;)]}")
        return self._name(secret) + found[len(secret) :]

    def _name(self, secret: str) -> str:
        if secret.startswith(MASK[:-1]) or secret in ("false", "true", "null", ""):
            return secret
        return self.names.setdefault(secret, f"[masked-{self._taken + len(self.names) + 1}]")


def _map_texts(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """`change` also gets the name of the text's field. An image is left alone."""
    if isinstance(value, dict):
        if str(value.get("media_type")).startswith("image/") and "width" in value:
            return value
        return {change("", key): _map_texts(item, change, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change, name) for item in value]
    return change(name, value) if isinstance(value, str) else value
