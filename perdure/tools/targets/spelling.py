"""When two texts name the same thing: a value's normal form, and the ways in which prose may write it."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

import regex

from .addresses import ACCOUNT, FILE_TYPES, WORD, addresses_in, as_address, squeezed

Scalar = str | int | float

_START, _END = rf"(?<!{WORD}|{WORD}[-.@+])", rf"(?!{WORD}|[-.@+/]{WORD})"
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,30})(?:\.\d{1,30})?", re.ASCII)
_DIGITS = re.compile(r"(?<!\d)(?:\d[ ()./-]{0,2}){6,40}\d(?!\d)", re.ASCII)
_TOKEN = re.compile(r"\b(?=\w{0,99}\d)[a-zA-Z\d]{24,100}\b", re.ASCII)
"""Such as a wallet's address."""
_TRUNK = re.compile(r"(?<=\+\d)(\d{0,2} ?)\(0\)")
_FULL_WIDTH = {ord(each) + 0xFEE0: each for each in map(chr, range(0x21, 0x7F)) if each.isalnum() or each == "+"}
_LOOKALIKES = _FULL_WIDTH | {ord("’"): "'", ord("‘"): "'"}
_MIN_NATIONAL_DIGITS = 8


def folded(text: str) -> str:
    """Without what editors and keyboards add. No `/`, `@` or dot is made, since that could change a URL's host."""
    if not text.isascii():
        text = regex.sub(r"\p{Cf}", "", unicodedata.normalize("NFC", text).translate(_LOOKALIKES))
        text = regex.sub(r"(?<=\d)\p{Pd}(?=\d)", "-", regex.sub(r"\p{Zs}", " ", text))
    return _TRUNK.sub(r"\1", text)


def key_of(value: Scalar) -> str:
    """The normal form. Two values with one key name the same thing."""
    text = " ".join(folded(str(value)).split())
    if _NUMBER.fullmatch(text):
        return text.rstrip("0").rstrip(".") if "." in text else text
    if address := as_address(text):
        return address.key
    is_account = ACCOUNT.fullmatch(re.sub("[ -]", "", text.lower())) or _DIGITS.fullmatch(text.lstrip("+("))
    return squeezed(text) if is_account else text.lower().lstrip("#@")


def keys_in(value: Scalar) -> set[str]:
    """Its own, and those of all in it that could be an address."""
    text = folded(str(value))
    inner = [*(each.key for each in addresses_in(text)), *map(squeezed, _DIGITS.findall(text) + _TOKEN.findall(text))]
    return {key_of(value), *inner}


def is_long_number(key: str) -> bool:
    return key.isdigit() and bool(_DIGITS.fullmatch(key))


def could_be_address(key: str) -> bool:
    """Whether it may reach someone who is on no list of the owner's."""
    return is_long_number(key) or bool(as_address(key) or ACCOUNT.fullmatch(key) or _TOKEN.fullmatch(key))


def national_forms(value: Scalar) -> list[str]:
    """How a phone number that starts with `+` may be written in its own country."""
    if not (address := as_address(folded(str(value)))) or address.form != "phone":
        return []
    rests = (rest for code in (1, 2, 3) if len(rest := address.key[code:]) >= _MIN_NATIONAL_DIGITS)
    return [trunk + rest for rest in rests for trunk in ("", "0")]


@lru_cache(256)
def as_whole(value: Scalar) -> "regex.Pattern[str]":
    """Finds the value in folded prose, however it is written, unless it is part of a longer one.

    450 is in "$450.00", and not in "4500" or "A-450".
    """
    text, key = folded(str(value)).strip(), key_of(value)
    is_number = re.fullmatch(r"[1-9][0-9]{0,30}", text) if isinstance(value, str) else Decimal(text).is_finite()
    forms = [_number(Decimal(text))] if is_number else []
    address, end = as_address(text), _END
    if address and address.form == "host":
        lead = r"(?:www\.|(?<=//))" if key.rpartition(".")[2] in FILE_TYPES else r"(?:www\.)?"
        forms, end = [rf"(?<!{WORD}/){lead}{regex.escape(key)}"], rf"(?!{WORD}|[-.@]{WORD})"
    elif ACCOUNT.fullmatch(key) or (is_long_number(key) and isinstance(value, str)):
        forms += [r"[\s().*-]{0,12}".join(key), regex.escape(text)]
    elif not is_number:
        forms.append(r"\s+".join(map(regex.escape, (key if address else text.lstrip("#@") or text).split())))
    return regex.compile(f"{_START}(?i-f:{'|'.join(forms)}){end}", regex.VERSION1, cache_pattern=False)


def _number(value: Decimal) -> str:
    whole, _, fraction = f"{value.copy_abs():,f}".partition(".")
    fraction = fraction.rstrip("0")
    sign = "[-−]" if value < 0 else r"(?<![-−.]|[-−]\p{Sc})"
    not_thousands = rf"(?<!{_START}\d{{1,3}}(?:,\d{{3}})*,)" if len(whole.partition(",")[0]) == 3 else ""
    grouped = rf"{not_thousands}{whole}(?!,\d{{3}}(?!\d))"
    digits = f"(?:{grouped}|{whole.replace(',', '')})" if "," in whole else grouped
    number = sign + digits + (rf"\.{fraction}0*" if fraction else r"(?:\.0+)?")
    return rf"(?<!\d:){number}(?!:\d)"  # Nor is it a part of a time.
