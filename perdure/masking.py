"""Keeping keys out of history, the store, logs and the environment of commands."""

import json
import os
import re
from collections.abc import Callable, Iterable
from urllib.parse import quote, unquote

from .environment import is_harmless
from .protocol.text import clean, preview

MASK = "[masked]"
SECRET_NAME = re.compile(
    r"(^|_)(KEY|KEY_DATA|PAT|TOKEN|PASS|PASSPHRASE|HEADERS|AUTH|CREDENTIALS?|WEBHOOK(_URL)?|DSN)$"
    r"|_PWD$|(PASSWORD|PASSWD|AUTHTOKEN)$|SECRET|API_?KEY",
    re.IGNORECASE,
)
_MIN_SECRET_CHARS = 8
_MAX_WORD_CHARS = 15
_WORD = re.compile(r"[A-Z]?[a-z]+([-_ ][a-z]+)*|[A-Z]+(_[A-Z]+)*|\d{1,11}")
_URL_PASSWORD = re.compile(r"[\w+:]+://[^\s:/@]*:(?P<password>\S+)@")
_URL_LOGIN = re.compile(r"://[^\s/]+@|^[^\s:/@]+:[^\s/@]+@|://\S+\?\S+=")
"""Before the host, with or without a scheme, or in a query."""
_LOOKS_SECRET = re.compile(
    r"\b(?:sk|pk|rk|gsk|xai|ghp|gho|ghs|hf|xox[abp]|github_pat)[-_][A-Za-z0-9_-]{12,}"
    r"|\bperdure_[\w-]{43}(?![\w-])|\bAKIA[0-9A-Z]{16}|\bAIza[\w-]{30,}|\beyJ[\w-]{10,}\.[\w.-]{10,}"
    r"|(?P<lead>(?i:bearer +|(?:api[_-]?key|token|secret|password)[\"']? ?[=:] ?[\"']?))[^\s\"']{6,}"
    r"|(?P<user>://[^\s:/@]{1,64}:)[^\s@/]{1,256}(?=@)"
)


class Secrets:
    """The secrets in this worker's environment."""

    def __init__(self, key_names: Iterable[str] = (), passed_names: Iterable[str] = ()) -> None:
        self._passed = passed = set(passed_names) - set(key_names)
        self._names = {name for name in os.environ if SECRET_NAME.search(name)} - passed | {*key_names, "PERDURE_STORE"}
        withheld = {name: os.environ.get(name, "").strip() for name in self._names - {"PERDURE_STORE"}}
        withheld = {name: value for name, value in withheld.items() if len(value) >= _MIN_SECRET_CHARS}
        self.unmasked = sorted(name for name, value in withheld.items() if is_ordinary(value))
        """Variables whose values turn up in ordinary text, where masking them would do damage."""
        self._withheld = {value for name, value in withheld.items() if name not in self.unmasked}
        in_urls = {each for name, value in os.environ.items() if name not in passed for each in _url_secrets(value)}
        spellings = {spelling for value in self._withheld | in_urls for spelling in _spellings(value)}
        self._values = sorted(spellings, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        """Make text fit to enter a run. Only this worker's own secrets are masked: a tool's data must stay exact."""
        for value in self._values:
            text = text.replace(value, MASK)
        return clean(text)

    def are_in(self, data: bytes) -> bool:
        return any(os.fsencode(value) in data for value in self._values)

    def environment(self) -> dict[str, str]:
        """The environment for another program."""

        def is_passed(name: str, value: str) -> bool:
            is_plain = not (_URL_LOGIN.search(value) or _LOOKS_SECRET.search(value))
            is_wanted = name in self._passed or (is_harmless(name) and is_plain)
            return is_wanted and name not in self._names and not any(secret in value for secret in self._withheld)

        return {name: value for name, value in os.environ.items() if name == "PATH" or is_passed(name, value)}


def is_ordinary(value: str) -> bool:
    """Such as `postgres`, `not-needed`, `10000000` or the path of a key's file."""
    is_word = len(value) <= _MAX_WORD_CHARS and bool(_WORD.fullmatch(value))
    return is_word or (value.startswith(("/", "~/")) and os.path.exists(os.path.expanduser(value)))  # noqa: PTH110, PTH111


def _url_secrets(value: str) -> list[str]:
    """The password in a URL such as `DATABASE_URL`."""
    password = found["password"] if (found := _URL_PASSWORD.match(value)) else ""
    return [each for each in (password, unquote(password)) if len(each) >= _MIN_SECRET_CHARS and not is_ordinary(each)]


def _spellings(value: str) -> set[str]:
    """As it is, and as JSON, Python and URLs escape it."""
    escaped = {json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1]}
    return {value, *escaped, quote(value, safe="", errors="surrogateescape")}


def mask(text: str, placeholder: Callable[[str], str] = lambda _: MASK) -> str:
    """Also mask whatever looks like a secret. For previews, where a false alarm costs nothing."""

    def masked(found: re.Match[str]) -> str:
        lead = found["lead"] or found["user"] or ""
        return lead + placeholder(found[0].removeprefix(lead))

    return _LOOKS_SECRET.sub(masked, text)


def masked_preview(text: str, max_chars: int = 120) -> str:
    return preview(mask(text[: max_chars * 8]), max_chars)
