"""Finding what says whom or where by its form alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import regex

Form = Literal["email", "host", "account", "phone"]

WORD = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]]"
"""A character that would make a value part of a longer one. In those scripts a word may touch the next."""
_NAME = rf"(?:[\w%!$&*+=~-]{{1,63}}[.。．｡]){{1,20}}[{WORD}-]{{1,63}}"
_ADDRESS = regex.compile(
    rf"""(?-f)(?:\b[a-z][a-z\d+]{{1,15}}://|\bhttps?:[/\\]*)(?:[^\s/\\?\#]{{0,500}}@)?(?P<url>{_NAME}|\[[\da-f:.]+\]|[\w-]+)
    |(?<![{WORD}.+%-])(?P<email>{WORD}[{WORD}.+%'=-]{{0,127}}@{_NAME})
    |(?<!{WORD}|{WORD}[-./@])(?P<host>(?:[{WORD}-]{{1,63}}\.){{1,20}}(?-i:[a-z]{{2,24}}|[A-Z]{{2,24}}|Com|Org)
        |\d{{1,3}}(?:\.\d{{1,3}}){{3}})(?![{WORD}@-]|\.{WORD})
    |(?<!{WORD})(?!RF)(?P<account>[a-z]{{2}}\d\d(?:[a-z\d]{{11,30}}|(?:[\s-][a-z\d]{{4}}){{2,7}}(?:[\s-][a-z\d]{{1,3}})?))
        (?!{WORD})
    |(?<![{WORD}+:])(?P<phone>\+[1-9](?:[\ ().-]{{0,2}}\d){{7,14}})(?!{WORD})""",
    regex.IGNORECASE | regex.VERBOSE | regex.VERSION1,
)
"""`RF` starts a payment's reference, which has the form of an IBAN."""
_COMMON_DOMAINS = frozenset(
    "com net org edu gov info biz io co ai app dev xyz top site online cloud link tech shop store club example "
    "ru su cn uk de fr eu nl ch us ca au br jp kr ua ir tk tv ly gg".split()
)
"""Without a scheme or a path, a name counts only with one of these. Otherwise every `os.path` would."""
_NO_FOLDERS = frozenset("py md js ts go cs rb txt pdf csv json html".split())
FILE_TYPES = _NO_FOLDERS | frozenset("sh rs pl so cc ps mk zip mov".split())
"""Some of these are also domains, which a stranger can register."""
_CODE = re.compile(r"(self|this|logger|logging|log|console)\.\w+(\.\w+)?$")
_MAX_CHARS = 8000
_NAMED = re.compile(r'(?:"?[^\s<>@]+"?\s+){0,3}<([^<>]+)>')
_VERSION = re.compile(r"@v?\d+(\.\d+){1,2}$")
ACCOUNT = re.compile(r"[a-z]{2}\d\d(?=(?:\D*\d){7})[a-z\d]{11,30}", re.ASCII)
_PLAIN_URL = re.compile(r"(?:[\w+]+://)?(?:[\w.%:~-]*@)?(?P<host>[\w.-]+|\[[\w:.]+\])(?::\d+)?(?:[/?#]\S*)?")


@dataclass(frozen=True)
class Address:
    text: str
    key: str
    """Its normal form. That of a URL is its host."""
    form: Form


def addresses_in(text: str) -> Iterator[Address]:
    """An address inside a URL, as in its query, is found too."""
    for found in _ADDRESS.finditer(text, concurrent=True):
        if address := _address(found):
            yield address


def as_address(text: str) -> Address | None:
    """If that is all that the text is. `Ana Ruiz <ana@example.com>` counts, and a URL that reads two ways does not."""
    return _as_address(text) if len(text) <= _MAX_CHARS else None


@lru_cache(1024)
def _as_address(text: str) -> Address | None:
    text = named[1] if (named := _NAMED.fullmatch(text := text.strip())) else text.removeprefix("mailto:")
    if not (found := _ADDRESS.match(text)) or not (address := _address(found)):
        return None
    url = address.form == "host" and _PLAIN_URL.fullmatch(text)
    is_whole = url["host"].lower().removeprefix("www.").rstrip(".") == address.key if url else address.text == text
    return Address(text, address.key, address.form) if is_whole else None


def _address(found: "regex.Match[str]") -> Address | None:
    text, rest = found[0], found.string[found.end() : found.end() + 2]
    if found["email"]:
        return None if _VERSION.search(text) else Address(text, text.lower(), "email")
    if found["phone"]:
        return Address(text, squeezed(text), "phone")
    if found["account"]:
        return _account(text)
    host = (found["url"] or found["host"]).lower()
    ending, goes_on = host.rpartition(".")[2], re.match(r"/|[:?]\w", rest)
    is_code = rest.startswith(("(", "=", "[")) or _CODE.match(host)
    is_plain = (
        ending not in (_NO_FOLDERS if rest[:1] == "/" else FILE_TYPES)
        if goes_on
        else ending in _COMMON_DOMAINS and not is_code
    )
    return Address(text, host.removeprefix("www."), "host") if found["url"] or host[:4] == "www." or is_plain else None


def _account(text: str) -> Address | None:
    """The check digits tell a lower-case IBAN from a hash, and where a spaced one ends. A false one counts too."""
    shorter = [text[: gap.start()] for gap in re.finditer(r"[\s-]", text)]
    for candidate in (text, *reversed(shorter)):
        if ACCOUNT.fullmatch(key := squeezed(candidate)) and _has_right_check_digits(key):
            return Address(candidate, key, "account")
    return Address(text, key, "account") if text.isupper() and ACCOUNT.fullmatch(key := squeezed(text)) else None


def _has_right_check_digits(iban: str) -> bool:
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1


def squeezed(text: str) -> str:
    """Only its letters and digits, in lower case."""
    return re.sub(r"[\W_]+", "", text.lower())
