"""Which values of a call say whom or where: by their form, by their parameter's name, or by `grounded`."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal
from urllib.parse import unquote

import regex

from perdure.protocol.values import Json

from .addresses import Address, Scalar, addresses_in, as_address, is_address, key_of

Role = Literal["party", "id", "mention"]
"""Whom the call is for, what it acts on, or an address inside a longer text."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PLACES = _words("url uri link href endpoint host hostname webhook site website callback")
_PARTIES = _PLACES | _words(
    "to cc bcc recipient receiver addressee payee beneficiary creditor destination dest target domain server "
    "account acct iban bic swift routing wallet card address addr email mail phone telephone mobile tel fax msisdn "
    "user username login handle member participant attendee invitee guest assignee reviewer collaborator subscriber "
    "owner customer client vendor supplier merchant employee contact person people principal grantee "
    "who whom counterparty buyer seller partner tenant patient dst "
    "channel chat room group team org organization organisation repo repository remote bucket"
)
_IDS = _words("id uid uuid guid arn")
_NAMES = _IDS | _words("name number num no nr code list")
"""What follows the noun in `account_number` or `user_id`."""
_REMARKS = _words("reason comment note message description explanation")
_SEARCHES = _words("q query search term keyword pattern filter text input prompt")
_CONTENTS = _REMARKS | _SEARCHES | _words("amount status state title content summary answer reply result command sql")
_MAKING = _words("create add new make write save set put log record post send submit generate insert append")
_LOOKING = _words("get list find search read fetch show check look lookup")
_MAX_NAME_WORDS = 6
_DELETING = _words("delete del remove rm erase destroy purge drop wipe trash unlink truncate terminate")
_SECRETS = _words("password passwd passphrase passcode")
_RIGHTS = _words("permission privilege acl")
_GRANTING = _SECRETS | _RIGHTS | _words("grant revoke role access admin credential")
_URL = re.compile(r"(https?|wss?|ftp)://\S+", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d\S*)?")


@dataclass(frozen=True)
class Target:
    argument: str
    """Empty for a call that needs a person's target and names none."""
    value: Scalar
    role: Role
    needs_person: bool = False
    """Whether a record is not enough."""
    aliases: tuple[str, ...] = ()
    """Other words by which a person may have given it."""

    @cached_property
    def key(self) -> str:
        return key_of(self.value)


def no_targets(*_: object) -> list[Target]:
    """For a tool that works inside the workspace, or within Perdure."""
    return []


def scalars(value: Any) -> Iterator[Scalar]:
    """The texts and numbers in a JSON value, apart from blanks."""
    return (each for _, each in leaves(value))


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Scalar]]:
    """The same, each with the keys that lead to it."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, (*path, name))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, path)
    elif isinstance(value, Scalar) and not isinstance(value, bool) and str(value).strip():
        yield path, value


def looked_up(arguments: Json) -> set[str]:
    """The keys of the names and ids that a call asks about. A search, or a check of an address, takes anything."""
    given = (value for path, value in leaves(arguments) if _noun(path[-1]) not in _SEARCHES)
    return {key_of(value) for value in given if not is_address(value)}


def targets_of_read(arguments: Json) -> Iterator[Target]:
    """A read can carry data out only to a host that it is given."""
    for path, value in leaves(arguments):
        if isinstance(value, str) and (_noun(path[-1]) in _PLACES or _URL.fullmatch(value.strip())):
            yield Target(path[0], value, "party")
            yield from (Target(path[0], each.text, "party") for each in _mentions(value) if each.form == "host")


def targets_of_effect(tool: str, arguments: Json, grounded: Container[str]) -> list[Target]:
    values, words = list(leaves(arguments)), set(_split(tool))
    found = [each for path, value in values for each in _targets(path, value, path[0] in grounded)]
    found += [Target(path[0], each.text, "party") for path, _ in values for each in _in_keys(path)]
    if not (has_party := any(each.role == "party" for each in found)):
        found += [Target(path[0], value, "id") for path, value in values if _is_object(tool, path, value)]
    given = {word for path, _ in values for word in _split(path[-1])}
    if not (words & (_DELETING | _GRANTING) or given & (_SECRETS | _RIGHTS)):
        return found
    # What is deleted may be named by any argument. A right is about whom it goes to, if the call says that.
    is_about_whom = has_party and not words & _DELETING
    strict = [each for each in found if each.role == "party"] + [
        Target(path[0], value, "id")
        for path, value in values
        if (_SECRETS.intersection(_split(path[-1])) if is_about_whom else _noun(path[-1]) not in _REMARKS)
    ]
    return [*(replace(each, needs_person=True) for each in strict or [Target("", tool, "id")]), *found]


def _targets(path: tuple[str, ...], value: Scalar, is_id: bool) -> list[Target]:
    argument, text, role = path[0], str(value), _role(path)
    pieces = list(filter(str.strip, re.split(r"[,;\n]", text)))
    wholes: list[Target] = []
    if as_address(text):
        wholes = [Target(argument, value, "party")]
    elif pieces and all(map(as_address, pieces)):
        wholes = [Target(argument, piece.strip(), "party") for piece in pieces]
    elif is_id or (role and not _DATE.fullmatch(text)):
        wholes = [Target(argument, value, role or "id")]
    keys = {each.key for each in wholes}
    return wholes + [Target(argument, each.text, role or "mention") for each in _mentions(text) if each.key not in keys]


def _is_object(tool: str, path: tuple[str, ...], value: Scalar) -> bool:
    """Whether it names what the tool acts on, as `order` does for `cancel_order` but not for `get_order`."""
    is_name = len(path) == 1 and len(str(value).split()) <= _MAX_NAME_WORDS and _noun(path[0]) not in _CONTENTS
    return is_name and _noun(path[0]) in _split(tool)[1:] and (_MAKING | _LOOKING).isdisjoint(_split(tool))


def _in_keys(path: tuple[str, ...]) -> Iterator[Address]:
    """As in `shares={"ana@example.com": 50}`."""
    return filter(None, map(as_address, path[1:]))


def _mentions(text: str) -> Iterator[Address]:
    """A reader undoes percent signs, and sees nothing of a zero-width space."""
    return addresses_in(regex.sub(r"\p{Cf}", "", unquote(text)))


def _role(path: tuple[str, ...]) -> Role | None:
    """`recipient.name` says whom, and so does `to_account_id`."""
    words = [word for name in path[-2:] for word in _split(name)]
    if _noun(*path[-2:]) in _PARTIES:
        return "party"
    return "id" if words and (words[-1] in _IDS or words == ["number"]) else None


def _noun(*names: str) -> str:
    return next((word for name in names[::-1] for word in _split(name)[::-1] if word not in _NAMES), "")


def _split(name: str) -> list[str]:
    """The words of a name in any style, each in the singular."""
    words = re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+", name)
    return [re.sub(r"(?<=ss)es$|(?<=[^su])s$", "", re.sub("ies$", "y", word.lower())) for word in words]
