"""When two calls of a tool are the same: all their arguments are equal, but for the wording of free text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import regex

from perdure.protocol.values import Json
from perdure.tools.targets import names
from perdure.tools.targets.addresses import addresses_in
from perdure.tools.targets.finding import leaves, scalars
from perdure.tools.targets.spelling import folded
from perdure.tools.tool import Tool

from .secrets import fits_masked

_PROSE = frozenset(
    "answer body caption comment explanation feedback justification memo message msg note question rationale reason "
    "remark reply subject summary".split()
)
_PROSE_UNLESS_OF_A_PARTY = frozenset("content description html markdown text title".split())
"""As in `account_title`."""
_PARTIES = names.PARTIES - {"email", "mail", "chat"}
_PROSE_FILES = (".md", ".txt", ".rst")
_PARTICLES = "of|and|the|for|de|del|der|den|des|di|da|do|dos|du|la|le|el|al|van|von|und|et|bin|ibn|plc|ltd|inc|llc"
_SENTENCE = regex.compile(
    rf"\s(?!(?:{_PARTICLES})\b)[\p{{Ll}}\p{{Lo}}]\p{{L}}|^\p{{Ll}}{{2,}}\s+\S"
    r"|[\p{Han}\p{Hiragana}\p{Katakana}]{4}[。！？、，]|\p{Thai}{20}"
)
"""A name has no word in lower case but for its particles, and a keyword has no second word."""
_LINK = re.compile(
    r"\b(?:[a-z][a-z\d+]{1,15}://|www\.)[^\s<>\"')\]]+|\b[\w.-]{1,253}\.[a-z]{2,24}/[^\s<>\"')\]]+", re.IGNORECASE
)
_TOKEN = re.compile(r"[$€£¥/~]?[A-Za-z\d_](?:[\w.,:/\\'-]*\w)?%?", re.ASCII)
_IS_FIGURE = re.compile(r"\d|_|^[/~]|[/\\].*[./\\]|\w\w\.[a-z]{2,4}$")


@dataclass(frozen=True)
class Mismatch:
    path: tuple[str, ...]
    is_wording: bool


def mismatches(tool: Tool, recorded: Json, made: Json) -> list[Mismatch]:
    """Where the arguments differ. `tool` is the present one, whose defaults stand for what either call omits."""
    recorded, made = tool.with_defaults(recorded), tool.with_defaults(made)
    if recorded.keys() != made.keys():
        recorded, made = _with_made_defaults(tool, recorded, made)
    may_be_prose = all(
        PurePath(str(value)).suffix.lower() in _PROSE_FILES
        for path, value in leaves(made)
        if names.noun(path[-1]) in names.PATHS and "content" in made
    )
    return [
        Mismatch(path, may_be_prose and _is_reworded(tool, path, old, new))
        for path, old, new in _unequal(recorded, made)
    ]


def _with_made_defaults(tool: Tool, recorded: Json, made: Json) -> tuple[Json, Json]:
    """A call that was approved has what its `default_factory` gave. If that is new each time, any value will do."""
    try:
        old, new, again = (Tool.with_made_defaults(tool, each) for each in (recorded, made, made))
    except Exception:  # The tool's types may have changed, and a user's validator may raise anything.
        return recorded, made
    return old, new | {name: old.get(name) for name in new if new[name] != again.get(name)}


def _unequal(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            if name in old and name in new:
                yield from _unequal(old[name], new[name], (*path, name))
            else:
                yield (*path, name), old.get(name), new.get(name)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _unequal(pair[0], pair[1], path)
    elif isinstance(old, str) and isinstance(new, str):
        yield from [] if fits_masked(old, new) else [(path, old, new)]
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield path, old, new


def _is_reworded(tool: Tool, path: tuple[str, ...], old: Any, new: Any) -> bool:
    if not _is_named_as_prose(path) or path[0] in tool.sources:
        return False
    texts = [each for each in (old, new) if each not in (None, "")]
    if len(texts) < 2 and path[0] in tool.schema.get("required", ()):
        return False
    choices = set(_choices(tool.schema))
    if not all(isinstance(each, str) and each not in choices and _is_prose(each) for each in texts):
        return False
    old, new = folded(old or ""), folded(new or "")
    return _addresses(old) == _addresses(new) and _figures(new) <= _figures(old)


def _is_named_as_prose(path: tuple[str, ...]) -> bool:
    """By its last word, so that `message_id` and `content_type` are not."""
    last, words = "".join(names.split(path[-1])[-1:]), {word for name in path for word in names.split(name)}
    return last in _PROSE or (last in _PROSE_UNLESS_OF_A_PARTY and _PARTIES.isdisjoint(words))


def _is_prose(text: str) -> bool:
    return bool(_SENTENCE.search(text)) and not re.match(r'\s*(\{\s*"|\[\s*["{\[]|<\?xml)', text)


def _choices(node: Any) -> Iterator[Any]:
    for name, inner in node.items() if isinstance(node, dict) else enumerate(node if isinstance(node, list) else ()):
        yield from scalars(inner) if name in ("enum", "const") else _choices(inner)


def _addresses(text: str) -> set[str]:
    """A link counts whole, and not only by its host."""
    return {each.key for each in addresses_in(text)} | {link.rstrip(".,;:!?/") for link in _LINK.findall(text)}


def _figures(text: str) -> set[str]:
    """Amounts, dates, ids and paths. `$1,200.00` is `$1200`."""
    found = (each for each in _TOKEN.findall(text) if _IS_FIGURE.search(each))
    return {re.sub(r"(?<=\d),(?=\d{3}\b)|(?<=\d)\.00$|'s$", "", each) for each in found}
