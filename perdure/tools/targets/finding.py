"""Which values of a call say whom or where: by their form, by their parameter's name, or by `grounded`."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal
from urllib.parse import unquote

from perdure.protocol.values import Json

from . import names
from .addresses import Address, addresses_in, as_address
from .spelling import Scalar, folded, key_of

Role = Literal["party", "id", "mention"]
"""Whom the call is for, what it acts on, or an address inside a longer text."""
Leaf = tuple[tuple[str, ...], Scalar]
"""A text or a number in a JSON value, after the keys that lead to it."""

_MAX_NAME_WORDS = 6
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d\S*)?|\d\d?:\d\d(?::\d\d)?")


@dataclass(frozen=True)
class Target:
    argument: str
    """Empty for a call that needs a person's target and names none."""
    value: Scalar
    role: Role
    needs_person: bool = False
    """Whether a record is not enough."""
    is_own_id: bool = False
    """Whether its parameter says that it is an id in the owner's own system."""
    aliases: tuple[str, ...] = ()
    """Other words by which it may have been given."""

    @cached_property
    def key(self) -> str:
        return key_of(self.value)


def no_targets(*_: object) -> list[Target]:
    """For a tool that works inside the workspace, or within Perdure."""
    return []


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[Leaf]:
    """Truth values, `null` and blanks are left out."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, (*path, name))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, path)
    elif isinstance(value, Scalar) and not isinstance(value, bool) and str(value).strip():
        yield path, value


def scalars(value: Any) -> Iterator[Scalar]:
    return (each for _, each in leaves(value))


def targets_of_read(arguments: Json) -> Iterator[Target]:
    """A read can carry data out only to a host that it is given."""
    for path, value in leaves(arguments):
        noun, address = names.noun(path[-1]), as_address(text := folded(str(value)))
        has_path = address and address.form == "host" and "/" in text and noun not in names.PATHS
        is_url = has_path or re.match(r"(?i)\s*(https?|wss?|ftp)://", text)
        if isinstance(value, str) and (is_url or noun in names.PLACES):
            yield Target(path[0], value, "party")
            yield from (Target(path[0], each.text, "party") for each in _mentions(text) if each.form == "host")


def targets_of_effect(tool: str, arguments: Json, grounded: Container[str], required: Container[str]) -> list[Target]:
    values = list(leaves(arguments))
    found = [each for path, value in values for each in _targets(path, value, path[0] in grounded)]
    # As in `shares={"ana@example.com": 50}`.
    found += [Target(path[0], name, "party") for path, _ in values for name in path[1:] if as_address(name)]
    if not (parties := [each for each in found if each.role == "party"]):
        found += [
            Target(path[0], value, "id", is_own_id=True) for path, value in values if _is_object(tool, path, value)
        ]
    if names.deletes([tool, *(str(value) for path, value in values if names.noun(path[-1]) in names.VERBS)]):
        strict = [*parties, *_paths(parties), *_subjects(values, found, required)]
    elif names.grants([tool, *(path[-1] for path, _ in values)], has_party=bool(parties)):
        secrets = [Target(path[0], value, "id") for path, value in values if names.SECRETS & {*names.split(path[-1])}]
        strict = [*(parties or _subjects(values, found, required)), *secrets]
    else:
        return found
    return [*(replace(each, needs_person=True) for each in strict or [Target("", tool, "id")]), *found]


def _targets(path: tuple[str, ...], value: Scalar, is_grounded: bool) -> list[Target]:
    argument, text, words = path[0], folded(str(value)), names.split(path[-1])
    is_id = not names.IDS.isdisjoint(words[-1:]) and names.noun(path[-1]) not in names.MADE_UP_IDS
    role: Role | None = "party" if names.noun(*path[-2:]) in names.PARTIES else None
    role = role or ("id" if is_id or words == ("number",) else None)
    pieces, wholes = list(filter(str.strip, re.split(r"[,;\n]", text))), list[Target]()
    if as_address(text):
        wholes = [Target(argument, value, "party")]
    elif pieces and all(map(as_address, pieces)):
        wholes = [Target(argument, piece.strip(), "party") for piece in pieces]
    elif is_grounded or (role and not _MOMENT.fullmatch(text)):
        wholes = [Target(argument, value, role or "id", is_own_id=is_id)]
    keys = {each.key for each in wholes}
    return wholes + [Target(argument, each.text, role or "mention") for each in _mentions(text) if each.key not in keys]


def _is_object(tool: str, path: tuple[str, ...], value: Scalar) -> bool:
    """Whether it names what the tool acts on, as `order` does for `cancel_order` but not for `get_order`."""
    noun, words = names.noun(path[0]), names.split(tool)
    is_name = len(path) == 1 and len(str(value).split()) <= _MAX_NAME_WORDS and noun not in names.CONTENTS
    return is_name and noun in words[1:] and names.MAKING_OR_LOOKING.isdisjoint(words)


def _subjects(values: list[Leaf], found: list[Target], required: Container[str]) -> list[Target]:
    """What is deleted may be named by any argument that the tool cannot do without."""
    named = [(path, value) for path, value in values if names.noun(path[-1]) not in names.REMARKS | names.VERBS]
    ids = [each for each in found if each.role == "id"]
    needed = [Target(path[0], value, "id") for path, value in named if path[0] in required]
    return ids + needed or [Target(path[0], value, "id") for path, value in named]


def _paths(parties: list[Target]) -> Iterator[Target]:
    """A URL's host does not say what is deleted there."""
    for each in parties:
        address = as_address(str(each.value))
        if address and address.form == "host" and (path := re.search(r"(?<![:/])[/?](.+)", address.text)):
            yield Target(each.argument, path[1], "id")


def _mentions(text: str) -> Iterator[Address]:
    """Whoever follows a link undoes its percent signs."""
    return addresses_in(folded(unquote(text)))
