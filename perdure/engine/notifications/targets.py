"""Where notices go: a webhook, or a service that Apprise knows. No error or log line has a part of a URL."""

import asyncio
import html
import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from mimetypes import guess_type
from string import Template
from typing import Protocol

import httpx2

from perdure.agent.notify import NotifySettings
from perdure.extras import require
from perdure.models.faults import stated_delay
from perdure.protocol.values import Json, checking
from perdure.signing import standard_key, standard_signature

_SECONDS = 10
_MAX_DELAY_SECONDS = 3600
_GOOGLE_CHAT = re.compile(r"/v1/spaces/[^/]+/messages")
_DISCORD = re.compile(r"/api(/v\d+)?/webhooks/\d{15,}/[^/]+/?")
_DISCORD_CHARS = 2000
_CHAT_CHARS = 4000
_ATTACHED_BYTES = 10_000_000
_SUPPRESS_EMBEDS = 1 << 2
_LOGGERS_OF_URLS = ("httpx2", "apprise", "urllib3.connectionpool", "urllib3.connection")
_is_secret = ContextVar("is_secret", default=False)


class Undelivered(Exception):
    def __init__(self, cause: str, delay_seconds: float = 0) -> None:
        """`delay_seconds` is how long the receiver asks to be left alone."""
        super().__init__(cause)
        self.delay_seconds = delay_seconds


class Gone(Undelivered):
    """The receiver wants no more attempts."""


class Target(Protocol):
    max_chars: int
    """What its text can hold."""
    max_file_bytes: int
    """The size of all files that may go with a notice."""

    async def send(self, notice_id: str, body: Json, files: Mapping[str, bytes]) -> None:
        """Raises `Undelivered`."""


def open_target(number: int, settings: NotifySettings) -> Target:
    """Raises `PerdureError` for one that cannot work."""
    with checking(f"[[notify]] target {number}: "):
        if unset := [name for name in settings.variables() if not os.environ.get(name, "").strip()]:
            # What follows a $ in a literal URL, or a secret given in place of its name, is not to be shown.
            name = unset[0] if re.fullmatch(r"[A-Z_][A-Z0-9_]*", unset[0]) else "that it names"
            raise ValueError(f"the variable {name} is not set. Set it where the worker runs")
        url = Template(settings.url).safe_substitute({name: os.environ[name].strip() for name in settings.variables()})
        if url.lower().startswith(("http://", "https://")):
            return Webhook(url, os.environ[settings.secret_env] if settings.secret_env else "")
        if settings.secret_env:
            raise ValueError("only a webhook, at http:// or https://, can be signed. Leave out secret_env")
        return AppriseService(url)


class Webhook:
    """Follows Standard Webhooks."""

    def __init__(self, url: str, secrets: str = "") -> None:
        try:
            self._url = httpx2.URL(url)
            if not self._url.host or (self._url.port or 0) > 65535 or re.search(r"\s", url):
                raise ValueError
        except (httpx2.InvalidURL, ValueError):
            raise ValueError("its url is not valid. Write it like https://example.com/hook") from None
        self._keys = list(map(standard_key, secrets.split()))
        self.max_chars, self.max_file_bytes = _DISCORD_CHARS if _DISCORD.fullmatch(self._url.path) else _CHAT_CHARS, 0

    async def send(self, notice_id: str, body: Json, files: Mapping[str, bytes]) -> None:
        content, now = json.dumps(_as_wanted_at(self._url, body), ensure_ascii=False).encode(), str(int(time.time()))
        headers = {"content-type": "application/json", "webhook-id": notice_id, "webhook-timestamp": now}
        if self._keys:
            signatures = (standard_signature(key, notice_id, now, content) for key in self._keys)
            headers["webhook-signature"] = " ".join(signatures)
        try:
            with _unlogged():
                async with (
                    asyncio.timeout(_SECONDS),
                    httpx2.AsyncClient(timeout=None) as http,
                    http.stream("POST", self._url, content=content, headers=headers) as response,
                ):
                    code, delay_seconds = response.status_code, stated_delay(response.headers)
        except TimeoutError:
            raise Undelivered(f"gave no answer in {_SECONDS} s") from None
        except httpx2.HTTPError as error:
            raise Undelivered(f"cannot be reached ({type(error).__name__})") from None
        if not 200 <= code < 300:
            raise (Gone if code == 410 else Undelivered)(f"answered {code}", min(delay_seconds, _MAX_DELAY_SECONDS))


def _as_wanted_at(url: httpx2.URL, body: Json) -> Json:
    """Google Chat refuses fields that it does not know, and Discord has its own. Neither reads HTML's escapes."""
    if _GOOGLE_CHAT.fullmatch(url.path):
        return {"text": _unescaped(body["text"])}
    if not _DISCORD.fullmatch(url.path):
        return body | {"unfurl_links": False, "unfurl_media": False}
    if len(text := _unescaped(body["text"])) > _DISCORD_CHARS:
        end = f"…\n{body['link'] or ''}"
        text = text[: _DISCORD_CHARS - len(end)] + end
    return {"content": text, "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS}


def _unescaped(text: str) -> str:
    """With its `<` still broken, so that <!channel>, <users/all> and <link|label> stay text."""
    return html.unescape(text).replace("<", "<\u200b")


class AppriseService:
    def __init__(self, url: str) -> None:
        if "://" not in url:
            raise ValueError("its url must start with https://, http:// or a service of Apprise's, such as ntfy://")
        require("apprise", "A [[notify]] url that is no webhook")
        import apprise

        with _unlogged():
            service = apprise.Apprise.instantiate(url)  # `add` would split the URL at a comma.
        if not service:
            raise ValueError("Apprise does not take its url. See how Apprise writes those of that service")
        self._apprise = apprise.Apprise(service)
        self.max_chars, self.max_file_bytes = service.body_maxlen, _ATTACHED_BYTES * service.attachment_support

    async def send(self, notice_id: str, body: Json, files: Mapping[str, bytes]) -> None:
        from apprise.attachment.memory import AttachMemory

        title, _, rest = _unescaped(body["text"]).partition("\n")  # Apprise escapes text for each service.
        notify = partial(self._apprise.notify, rest or title, title, body_format="text", timeout=_SECONDS)
        attach = [AttachMemory(data, name, guess_type(name)[0]) for name, data in files.items()]  # type: ignore[no-untyped-call]
        with _unlogged():  # A server that is set up to take no files must still get the notice.
            if not await asyncio.to_thread(lambda: (attach and notify(attach=attach)) or notify()):
                raise Undelivered("did not take the notice from Apprise")


@contextmanager
def _unlogged() -> Iterator[None]:
    """These libraries log URLs. Only this task's lines are dropped, since an application may use them too."""
    for name in _LOGGERS_OF_URLS:
        logging.getLogger(name).addFilter(_may_log)
    token = _is_secret.set(True)
    try:
        yield
    finally:
        _is_secret.reset(token)


def _may_log(_record: logging.LogRecord) -> bool:
    return not _is_secret.get()
