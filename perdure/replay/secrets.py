"""Masking a case for a repository. Each secret gets a number, so that one which goes from call to call still fits."""

import re
from collections.abc import Callable
from typing import Any

from perdure.masking import MASK, Secrets, is_ordinary, mask
from perdure.protocol.values import Json

_PLACEHOLDER = re.compile(r"\[masked-\d+\]")
_ANY_SECRET = r"(?!\[masked)[^\s\"']+"
_SECRET_FIELD = re.compile(
    r"(api[_-]?key|private[_-]?key|token|secret([_-]?(access[_-]?)?key)?|pass(word|wd|phrase))$", re.IGNORECASE
)
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----)[\w\s\\+/=]{40,}")
_MIN_SECRET_CHARS = 6


def masked(case: Json, own: Secrets) -> Json:
    """A secret may give itself away in one place, as after `password=`, and stand bare in another."""
    numbers: dict[str, str] = {}

    def placeholder(found: str) -> str:
        secret = found if _PLACEHOLDER.match(found) else found.rstrip(".,;)]}")
        if found.startswith(MASK[:-1]) or secret in ("false", "true", "null", ""):
            return found
        return numbers.setdefault(secret, f"[masked-{len(numbers) + 1}]") + found[len(secret) :]

    def where_it_shows(name: str, text: str) -> str:
        if _SECRET_FIELD.search(name) and len(text) >= _MIN_SECRET_CHARS and MASK not in (text := own.scrub(text)):
            return numbers.setdefault(text, f"[masked-{len(numbers) + 1}]")
        return mask(_PRIVATE_KEY.sub(lambda found: placeholder(found[0]), own.scrub(text)), placeholder)

    shown: Json = _map_texts(case, where_it_shows)
    if secrets := sorted((each for each in numbers if not is_ordinary(each)), key=len, reverse=True):
        anywhere = re.compile("|".join(map(re.escape, secrets)))
        shown = _map_texts(shown, lambda _, text: anywhere.sub(lambda found: numbers[found[0]], text))
    return shown


def _map_texts(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """`change` also gets the name of the text's field. An image is left alone."""
    if isinstance(value, dict):
        if str(value.get("media_type")).startswith("image/") and "width" in value:
            return value
        return {change("", key): _map_texts(item, change, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change, name) for item in value]
    return change(name, value) if isinstance(value, str) else value


def fits_masked(recorded: str, made: str) -> bool:
    """A model may have the real value from elsewhere, such as its instructions."""
    if recorded == made or len(parts := _PLACEHOLDER.split(recorded)) == 1:
        return recorded == made
    holes = [f"(?:{re.escape(each)}|{_ANY_SECRET})" for each in _PLACEHOLDER.findall(recorded)]
    pattern = "".join(re.escape(part) + hole for part, hole in zip(parts, [*holes, ""], strict=True))
    return bool(re.fullmatch(pattern, made))
