"""Where a call uses a result that the rehearsal only made up, and putting the real one in its place.

A placeholder is unmistakable. What a `rehearse` hook gave may not be: a `1` could be its id or a quantity. So such a
value is replaced only where it is sure to be the hook's. Elsewhere a person is asked, if the real one differs.
"""

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from perdure.protocol.placeholders import PLACEHOLDER
from perdure.protocol.text import preview
from perdure.protocol.values import Json
from perdure.tools.targets.finding import scalars

from .noted import Noted, Rehearsed

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""
_WORD = re.compile(r"\w+(?:[-./@:]\w+)*")
_ODD = re.compile(r"\d|[A-Z]{5}|\w[-_./@:]\w")
_OF_AN_ID = re.compile(r"(^|_)(id|number|no|ref|reference|key|code|receipt)$")
_MIN_ODD_CHARS = 3
_MISSING = object()
_KEY = -1
"""After the place of a value, it stands for its key."""


@dataclass(frozen=True)
class StandIn:
    text: str
    source: Noted
    place: Place
    """Where it is in that call's result."""
    within: str = ""
    """The longer text that stands there, if it is only a word of that."""

    def real(self, result: Any) -> Any:
        for step in self.place:
            try:
                result = result[step]
            except (LookupError, TypeError):
                return _MISSING
        return _aligned(self.text, self.within, _as_text(result)) if self.within else result


@dataclass(frozen=True)
class Use:
    stand_in: StandIn
    place: Place
    """Where it is in the arguments."""
    is_sure: bool


@dataclass
class Filled:
    arguments: Json
    texts: dict[str, str] = field(default_factory=dict)
    """What took the place of each stand-in that cannot be mistaken for anything else."""
    doubts: list[str] = field(default_factory=list)
    """What a person must look at."""


def find_uses(rehearsed: Rehearsed) -> dict[str, list[Use]]:
    """By the key of each effect."""
    uses, held = dict[str, list[Use]](), dict[str, Noted]()
    known, made_up = list(rehearsed.given), dict[str, list[tuple[StandIn, bool]]]()
    for noted in rehearsed.calls:
        leaves = [*_leaves(noted.arguments), *_keys(noted.arguments)] if noted.is_effect else []
        uses[noted.key] = [use for place, value in leaves for use in _placeholders(place, str(value), held)]
        uses[noted.key] += [use for place, value in leaves for use in _made_up(noted, place, str(value), made_up)]
        known.append(_as_text([noted.arguments, noted.value if noted.kind == "read" else ""]))
        if noted.kind == "held":
            held[noted.key] = noted
            for each in _stand_ins_of(noted):
                earlier = made_up.setdefault(each.text, [])
                earlier.append((each, earlier[0][1] if earlier else not any(_is_in(each.text, t) for t in known)))
    return uses


def fill(noted: Noted, uses: list[Use], real: Mapping[str, Any], run_id: str) -> Filled:
    """`real` has the result of each call that has been applied, by its key."""
    filled, at = Filled(noted.arguments), dict[Place, dict[str, Any]]()
    for use in uses:
        stand_in, source = use.stand_in, use.stand_in.source
        value = stand_in.real(real[source.key]) if source.key in real else _MISSING
        if use.is_sure and value is not _MISSING:
            at.setdefault(use.place, {})[stand_in.text] = value
            filled.texts |= {stand_in.text: _as_text(value)} if _is_odd(stand_in.text) else {}
        elif use.is_sure or (source.key in real and _as_text(value) != stand_in.text):
            found = real.get(source.key) if value is _MISSING else value
            instead = "is not known" if found is None else f"turned out as {preview(json.dumps(found), 200)}"
            filled.doubts.append(
                f"{preview(json.dumps(stand_in.text), 100)} in {use.place[0]} may stand for the result of "
                f"{source.tool} ({source.name_in(run_id)}), which {instead}"
            )
    filled.arguments = _put(noted.arguments, at, ())
    return filled


def replaced(text: str, texts: Mapping[str, str]) -> str:
    pattern = "|".join(map(_as_whole, sorted(texts, key=len, reverse=True)))
    return re.sub(pattern, lambda found: texts[found[0]], text) if texts else text


def _placeholders(place: Place, text: str, held: Mapping[str, Noted]) -> Iterator[Use]:
    for found in PLACEHOLDER.finditer(text):
        if source := held.get(found["key"].lower()):
            fields = (int(name) if name.isdecimal() else name for name in re.findall(r"\w+", found["fields"]))
            yield Use(StandIn(found[0], source, tuple(fields)), place, is_sure=True)


def _made_up(noted: Noted, place: Place, text: str, made_up: dict[str, list[tuple[StandIn, bool]]]) -> Iterator[Use]:
    """`made_up` has the calls that gave each value, and whether it was new to the run."""
    found = [each for each in made_up if _is_in(each, text) or (_is_odd(each) and _is_in(each.lower(), text.lower()))]
    for value in (each for each in found if not any(each != other and each in other for other in found)):
        likeliest, is_new = _likeliest(noted, [each for each, _ in made_up[value]]), made_up[value][0][1]
        is_alone = len({each.source for each in likeliest}) == 1
        is_plain = (_is_odd(value) and value in text) or (value == text and _is_named_alike(place, likeliest[0].place))
        yield from (Use(each, place, is_new and is_alone and is_plain) for each in likeliest[: 1 if is_alone else None])


def _likeliest(noted: Noted, stand_ins: list[StandIn]) -> list[StandIn]:
    """A hook may give each call the same. Then it is that of the call which is about the same things."""
    text = _as_text(noted.arguments)
    shared = [sum(_is_in(str(value), text) for value in scalars(each.source.arguments)) for each in stand_ins]
    return [each for each, number in zip(stand_ins, shared, strict=True) if number == max(shared)]


def _stand_ins_of(noted: Noted) -> Iterator[StandIn]:
    for place, value in _leaves(noted.value):
        if not PLACEHOLDER.search(text := str(value)):
            yield StandIn(text, noted, place)
            words = dict.fromkeys(filter(_could_be_id, _WORD.findall(text)))
            yield from (StandIn(word, noted, place, text) for word in words if word != text)


def _aligned(word: str, made_up: str, real: str) -> Any:
    """What stands in the real text where the word does in the made-up one."""
    olds, news = _WORD.findall(made_up), _WORD.findall(real)
    if word in news:
        return word
    index = olds.index(word)
    for _, start, end, first, last in difflib.SequenceMatcher(None, olds, news, autojunk=False).get_opcodes():
        if start <= index < end and end - start == last - first == 1 and _could_be_id(news[first]):
            return news[first]
    return _MISSING


def _put(value: Any, at: dict[Place, dict[str, Any]], place: Place) -> Any:
    if isinstance(value, dict):
        names = {name: _as_text(_put(name, at, (*place, name, _KEY))) if place else name for name in value}
        return {names[name]: _put(item, at, (*place, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_put(item, at, (*place, index)) for index, item in enumerate(value)]
    if str(value) in (reals := at.get(place, {})):
        return reals[str(value)]
    return replaced(str(value), {text: _as_text(real) for text, real in reals.items()}) if reals else value


def _leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*place, step))
    else:
        yield from ((place, each) for each in scalars(value))


def _keys(value: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    """Those inside an argument."""
    for step, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from [((*place, step, _KEY), step)] if place and isinstance(step, str) else []
        yield from _keys(item, (*place, step))


def _could_be_id(word: str) -> bool:
    return _is_odd(word) or bool(re.search(r"\d", word))


def _is_odd(text: str) -> bool:
    """Whether it would hardly turn up by chance, as a plain word or a small number might."""
    is_amount = re.fullmatch(r"-?\d{1,5}(\.\d+)?", text)
    return len(text) >= _MIN_ODD_CHARS and not is_amount and bool(_ODD.search(text) or len(text.split()) > 2)


def _is_named_alike(argument: Place, in_result: Place) -> bool:
    """As `order_id` and `id` are."""
    names = [[str(step).lower() for step in place if isinstance(step, str)] for place in (argument, in_result)]
    return all(names) and bool(_OF_AN_ID.search(names[1][-1])) and f"_{names[0][-1]}".endswith(f"_{names[1][-1]}")


def _is_in(value: str, text: str) -> bool:
    return value in text and bool(re.search(_as_whole(value), text))


def _as_whole(text: str) -> str:
    if PLACEHOLDER.fullmatch(text):
        return re.escape(text)
    if _is_odd(text):  # It may be a part of a file's name.
        return rf"(?<![^\W_]){re.escape(text)}(?![^\W_]|[-.]\d)"
    return rf"(?<!\w)(?<!\w[-.]){re.escape(text)}(?!\w|-\w|\.\d)"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=lambda _: None)
