"""Keeping keys out of history, the store, logs and the environment of commands."""

import os
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from .protocol.text import clean, preview

MASK = "[masked]"
SECRET_NAME = re.compile(
    r"(^|_)(API_?KEY|KEY|KEY_DATA|PAT|TOKEN|PASSWORD|PASSWD|HEADERS)$|SECRET|API_?KEY", re.IGNORECASE
)
_MIN_SECRET_CHARS = 8
_LOOKS_SECRET = re.compile(
    r"\b(?:sk|pk|rk|gsk|xai|ghp|gho|ghs|hf|xox[abp]|github_pat)[-_][A-Za-z0-9_-]{12,}"
    r"|\bAKIA[0-9A-Z]{16}|\bAIza[\w-]{30,}|\beyJ[\w-]{10,}\.[\w.-]{10,}"
    r"|(?P<lead>(?i:bearer +|(?:api[_-]?key|token|secret|password)[\"']? ?[=:] ?[\"']?))[^\s\"']{6,}"
    r"|(?P<user>://[^\s:/@]{1,64}:)[^\s@/]{1,256}(?=@)"
)


class Secrets:
    """The secrets in this worker's environment."""

    def __init__(self, key_names: Iterable[str] = (), passed_names: Iterable[str] = ()) -> None:
        names = {name for name in os.environ if SECRET_NAME.search(name)} - set(passed_names)
        self._names = {*names, *key_names, "PERDURE_STORE"}
        values = {os.environ.get(name, "").strip() for name in self._names - {"PERDURE_STORE"}}
        store = os.environ.get("PERDURE_STORE", "")
        values.add(store if urlsplit(store).password else "")
        self._values = sorted((value for value in values if len(value) >= _MIN_SECRET_CHARS), key=len, reverse=True)

    def scrub(self, text: str) -> str:
        """Make text fit to enter a run. Only this worker's own secrets are masked: a tool's data must stay exact."""
        for value in self._values:
            text = text.replace(value, MASK)
        return clean(text)

    def environment(self) -> dict[str, str]:
        """The environment for another program."""
        return {
            name: value
            for name, value in os.environ.items()
            if name not in self._names and not any(secret in value for secret in self._values)
        }


def mask(text: str) -> str:
    """Also mask whatever looks like a secret. For previews, where a false alarm costs nothing."""
    return _LOOKS_SECRET.sub(lambda found: (found["lead"] or found["user"] or "") + MASK, text)


def masked_preview(text: str, max_chars: int = 120) -> str:
    return preview(mask(text[: max_chars * 8]), max_chars)
