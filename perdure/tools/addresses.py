"""Finding what says whom or where by its form alone, and the normal form in which values are compared."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Literal

import regex

Scalar = str | int | float
Form = Literal["email", "host", "account", "phone"]

_WORD = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]]"
"""A character that would make a value part of a longer one. In those scripts a word may touch the next."""
_START, _END = rf"(?<!{_WORD}|{_WORD}[-.@+])", rf"(?!{_WORD}|[-.@+/]{_WORD})"
_NAME = rf"(?:[\w%!$&*+=~-]{{1,63}}[.。．｡]){{1,20}}[{_WORD}-]{{1,63}}"
_ADDRESS = regex.compile(
    rf"""(?:\b[a-z][a-z\d+]{{1,15}}://|\bhttps?:[/\\]*)(?:[^\s/\\?\#]{{0,500}}@)?(?P<url>{_NAME}|\[[\da-f:.]+\]|[\w-]+)
    |(?<![{_WORD}.+%-])(?P<email>{_WORD}[{_WORD}.+%'=-]{{0,127}}@{_NAME})
    |(?<!{_WORD}|{_WORD}[-./@])(?P<host>(?:[{_WORD}-]{{1,63}}\.){{1,20}}(?-i:[a-z]{{2,24}}|[A-Z]{{2,24}})
        |\d{{1,3}}(?:\.\d{{1,3}}){{3}})(?![{_WORD}@-]|\.{_WORD})
    |(?<!{_WORD})(?!RF)(?P<account>[a-z]{{2}}\d\d(?:[a-z\d]{{11,30}}|(?:[\s-][a-z\d]{{4}}){{2,7}}(?:[\s-][a-z\d]{{1,3}})?))
        (?!{_WORD})
    |(?<![{_WORD}+:])(?P<phone>\+[1-9](?:[\ ().-]{{0,2}}\d){{7,14}})(?!{_WORD})""",
    regex.IGNORECASE | regex.VERBOSE | regex.VERSION1,
)
"""`RF` starts a payment's reference, which has the form of an IBAN."""
_COMMON_DOMAINS = frozenset(
    "com net org edu gov info biz io co ai app dev xyz top site online cloud link tech shop store club example "
    "ru su cn uk de fr eu nl ch us ca au br jp kr ua ir tk tv ly gg".split()
)
"""Without a scheme or a path, a name counts only with one of these. Otherwise every `os.path` would."""
_FILE_TYPES = frozenset("py md sh rs js ts go cs rb pl so cc ps mk zip mov txt pdf csv json html".split())
"""Some of these are also domains, which a stranger can register."""
_NAMED = re.compile(r'(?:"?[^\s<>@]+"?\s+){0,3}<([^<>]+)>')
_VERSION = re.compile(r"@v?\d+(\.\d+){1,2}$")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,30})(?:\.\d{1,30})?", re.ASCII)
_DIGITS = re.compile(r"(?<!\d)(?:\d[ ()./-]{0,2}){6,40}\d(?!\d)", re.ASCII)
_ACCOUNT = re.compile(r"[a-z]{2}\d\d(?=(?:\D*\d){7})[a-z\d]{11,30}", re.ASCII)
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
    is_plain = ending in _COMMON_DOMAINS or (goes_on and ending not in _FILE_TYPES)
    return Address(text, host.removeprefix("www."), "host") if found["url"] or host[:4] == "www." or is_plain else None


def _account(text: str) -> Address | None:
    """The check digits tell a lower-case IBAN from a hash, and where a spaced one ends. A false one counts too."""
    shorter = [text[: gap.start()] for gap in re.finditer(r"[\s-]", text)]
    for candidate in (text, *reversed(shorter)):
        if _ACCOUNT.fullmatch(key := squeezed(candidate)) and _has_right_check_digits(key):
            return Address(candidate, key, "account")
    return Address(text, key, "account") if text.isupper() and _ACCOUNT.fullmatch(key := squeezed(text)) else None


def _has_right_check_digits(iban: str) -> bool:
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1


def squeezed(text: str) -> str:
    """Only its letters and digits, in lower case."""
    return re.sub(r"[\W_]+", "", text.lower())


def key_of(value: Scalar) -> str:
    """The normal form. Two values with one key name the same thing."""
    text = " ".join(str(value).split())
    if address := as_address(text):
        return address.key
    if _NUMBER.fullmatch(text):
        return text.rstrip("0").rstrip(".") if "." in text else text
    is_account = _ACCOUNT.fullmatch(re.sub("[ -]", "", text.lower())) or _DIGITS.fullmatch(text.lstrip("+("))
    return squeezed(text) if is_account else text.lower().lstrip("#@")


def is_address(value: Scalar) -> bool:
    """Whether it can reach someone without being on any list of the owner's. A long number may."""
    return bool(as_address(str(value)) or _ACCOUNT.fullmatch(key := key_of(value)) or _DIGITS.fullmatch(key))


def keys_in(value: Scalar) -> set[str]:
    """Its own, and those of the addresses and long numbers in it."""
    text = str(value)
    return {key_of(value), *(each.key for each in addresses_in(text)), *map(squeezed, _DIGITS.findall(text))}


@lru_cache(256)
def as_whole(value: Scalar) -> "regex.Pattern[str]":
    """Finds the value in prose, however it is written, unless it is part of a longer one.

    450 is in "$450.00", and not in "4500" or "A-450".
    """
    text, key = str(value).strip(), key_of(value)
    is_number = re.fullmatch(r"[1-9][0-9]{0,30}", text) if isinstance(value, str) else Decimal(text).is_finite()
    forms = [_number(Decimal(text))] if is_number else []
    address, end = as_address(text), _END
    if address and address.form == "host":
        lead = r"(?:www\.|(?<=//))" if key.rpartition(".")[2] in _FILE_TYPES else r"(?:www\.)?"
        forms, end = [rf"(?<!{_WORD}/){lead}{regex.escape(key)}"], rf"(?!{_WORD}|[-.@]{_WORD})"
    elif _ACCOUNT.fullmatch(key) or (_DIGITS.fullmatch(key) and key.isdigit()):
        forms.append(r"[\s()-]{0,2}".join(key))
        forms += [regex.escape(text)]
    elif not is_number:
        forms.append(r"\s+".join(map(regex.escape, (key if address else text.lstrip("#@") or text).split())))
    return regex.compile(f"{_START}(?:{'|'.join(forms)}){end}", regex.IGNORECASE | regex.VERSION1, cache_pattern=False)


def _number(value: Decimal) -> str:
    whole, _, fraction = f"{value.copy_abs():,f}".partition(".")
    fraction = fraction.rstrip("0")
    sign = "[-−]" if value < 0 else r"(?<![-−.]|[-−]\p{Sc})"
    not_thousands = rf"(?<!{_START}\d{{1,3}}(?:,\d{{3}})*,)" if len(whole.partition(",")[0]) == 3 else ""
    grouped = rf"{not_thousands}{whole}(?!,\d{{3}}(?!\d))"
    digits = f"(?:{grouped}|{whole.replace(',', '')})" if "," in whole else grouped
    number = sign + digits + (rf"\.{fraction}0*" if fraction else r"(?:\.0+)?")
    return rf"(?<!\d:){number}(?!:\d)"  # Nor is it a part of a time.
