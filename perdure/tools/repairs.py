"""Repairs to a call's name and arguments, only where they cannot change what the model meant."""

import difflib
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from jellyfish import damerau_levenshtein_distance

from perdure.models import vendors
from perdure.protocol.limits import MAX_ARGUMENT_DEPTH
from perdure.protocol.values import Json

from .tool import Tool

_WRITING_VERB = re.compile(
    r"(set|put|add|del|rm|mv|cut|pay|send|edit|drop|kill|lock|post|save|reset|un)[a-z]*", re.ASCII
)
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,\s*(?=[}\]])', re.DOTALL)
_MAX_COPIES = 4


class BrokenArguments(Exception):
    pass


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", vendors.NAME_DEBRIS.sub("", name.strip())).lower()


def find_tool(name: str, tools: Mapping[str, Tool], fits: Callable[[Tool], bool]) -> Tool | None:
    """Any tool by a name that differs in case, separators or debris. Only a read by a misspelt one."""
    if name in tools:
        return tools[name]
    bare = _bare(name[:200])
    ranked = sorted((damerau_levenshtein_distance(bare, _bare(known)), known) for known in tools)
    distance, nearest = ranked[0]
    if not distance:
        return tools[nearest] if len(ranked) == 1 or ranked[1][0] else None
    is_close = distance <= min(2, len(bare) // 5)
    is_unique = len(ranked) == 1 or ranked[1][0] > distance + 1
    # One letter parts `set_user` from `get_user`, and that is no misspelling.
    other_verb = _WRITING_VERB.match(bare) and bare[:3] != _bare(nearest)[:3]
    tool = tools[nearest]
    return tool if is_close and is_unique and not other_verb and tool.effect == "read" and fits(tool) else None


def nearest_names(name: str, tools: Mapping[str, Tool]) -> list[str]:
    return difflib.get_close_matches(name[:200], tools, 3, cutoff=0)


def parse_arguments(raw: Any, repairs: list[str], *, maybe_cut: bool = False) -> Json:
    """Nothing is ever completed: half a path must not become a whole one."""
    if raw is None or (isinstance(raw, str) and raw.strip() in ("", "null")):
        if maybe_cut:
            raise BrokenArguments("were cut off")
        repairs.append("empty arguments became {}")
        return {}
    value = _decode(raw, repairs, maybe_cut) if isinstance(raw, str) else raw
    if isinstance(value, str):
        repairs.append("arguments were encoded twice")
        value = _decode(value, repairs, maybe_cut)
    if not isinstance(value, dict):
        raise BrokenArguments("were not a JSON object")
    check_value(value)
    return value


def _decode(text: str, repairs: list[str], maybe_cut: bool) -> Any:
    text = text.strip().removeprefix("\ufeff")
    if fenced := re.fullmatch(r"```\w*\s*(.*?)\s*```", text, re.DOTALL):
        repairs.append("a code fence was removed")
        text = fenced[1]
    decoder = json.JSONDecoder(strict=False)
    try:
        try:
            value, end = decoder.raw_decode(text)
        except ValueError:
            text = _STRING_OR_TRAILING_COMMA.sub(lambda found: found[1] or "", text)
            value, end = decoder.raw_decode(text)
            repairs.append("a trailing comma was removed")
    except (ValueError, RecursionError) as error:
        raise BrokenArguments("were cut off" if maybe_cut else f"were not valid JSON ({error})") from None
    return _only_value(value, text[end:].strip(), repairs, maybe_cut)


def _only_value(value: Any, rest: str, repairs: list[str], maybe_cut: bool) -> Any:
    """Some servers stream an empty object beside the arguments, or the arguments again."""
    for _ in range(_MAX_COPIES):
        if not rest:
            return value
        try:
            other, end = json.JSONDecoder(strict=False).raw_decode(rest)
        except (ValueError, RecursionError):
            break
        if json.dumps(other, sort_keys=True) == json.dumps(value, sort_keys=True):
            repairs.append("arguments were sent twice")
        elif {} in (value, other) and isinstance(value, dict) and isinstance(other, dict):
            repairs.append("an empty object beside the arguments was removed")
        else:
            break
        value, rest = value or other, rest[end:].lstrip()
    raise BrokenArguments("were cut off" if maybe_cut else "held more than one JSON object")


def check_value(value: Any, depth: int = 0) -> None:
    if depth > MAX_ARGUMENT_DEPTH:
        raise BrokenArguments(f"were nested more than {MAX_ARGUMENT_DEPTH} deep")
    if isinstance(value, float) and not math.isfinite(value):
        raise BrokenArguments("held a number that is not finite")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        check_value(item, depth + 1)
