"""Slack's Web API, for one agent. Each method blocks, and raises `Undelivered`."""

import os
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError

from perdure.agent.slack import SlackSettings
from perdure.engine.notifications.targets import Undelivered
from perdure.errors import PerdureError
from perdure.models.faults import stated_delay
from perdure.protocol.text import preview

from .messages import Message

_SECONDS = 10
_PASSING = ("ratelimited", "internal_error", "fatal_error", "service_unavailable", "request_timeout")
_OF_A_MESSAGE = ("invalid_blocks", "invalid_blocks_format", "invalid_arguments", "msg_too_long", "msg_blocks_too_long")
_ADVICE = {
    "not_in_channel": ". Invite the app to the channel",
    "channel_not_found": ". Check `channel`, and invite the app to it",
    "missing_scope": ". Make the app from Perdure's manifest",
}


class Rejected(Undelivered):
    """Slack will say the same until someone changes something."""


class BadMessage(Rejected):
    """It is this one message that Slack will not take."""


class Api:
    def __init__(self, settings: SlackSettings) -> None:
        """Raises `PerdureError` if a token is missing."""
        self.app_token, token = _token(settings.app_token_env, "xapp-"), _token(settings.bot_token_env, "xoxb-")
        self.web = WebClient(token, settings.api_url, _SECONDS, retry_handlers=[])
        if urllib.request.proxy_bypass(urlsplit(settings.api_url).netloc):  # The SDK does not read NO_PROXY.
            self.web.proxy = None

    def post(self, channel: str, thread_ts: str, message: Message, *, broadcast: bool = False) -> str:
        """Gives the message's `ts`."""
        with asking():
            sent = self.web.chat_postMessage(
                channel=channel,
                thread_ts=thread_ts or None,
                reply_broadcast=broadcast,
                text=message.text,
                blocks=message.blocks,
                mrkdwn=False,
                parse="none",
                unfurl_links=False,
                unfurl_media=False,
            )
        return str(sent["ts"])

    def update(self, channel: str, ts: str, message: Message) -> None:
        with asking():
            self.web.chat_update(channel=channel, ts=ts, text=message.text, blocks=message.blocks, parse="none")

    def whisper(self, channel: str, thread_ts: str, user: str, message: Message) -> None:
        """Only that user sees it."""
        with asking():
            self.web.chat_postEphemeral(
                channel=channel, thread_ts=thread_ts or None, user=user, text=message.text, blocks=message.blocks
            )

    def upload(self, channel: str, thread_ts: str, name: str, content: bytes) -> None:
        with asking():
            self.web.files_upload_v2(channel=channel, thread_ts=thread_ts, filename=name, title=name, content=content)


@contextmanager
def asking() -> Iterator[None]:
    try:
        yield
    except SlackApiError as error:
        response, data = error.response, getattr(error.response, "data", None)
        code = preview(str(data.get("error") if isinstance(data, dict) else "no JSON"), 80)
        if code in _PASSING or getattr(response, "status_code", 0) != 200:
            headers = {name.lower(): str(value) for name, value in getattr(response, "headers", {}).items()}
            raise Undelivered(f"answered {code}", stated_delay(headers)) from None
        raise (BadMessage if code in _OF_A_MESSAGE else Rejected)(f"answered {code}{_ADVICE.get(code, '')}") from None
    except HTTPError as error:  # From a file's upload.
        is_lasting = error.code < 500 and error.code not in (408, 429)
        raise (Rejected if is_lasting else Undelivered)(f"answered {error.code}") from None
    except (OSError, HTTPException, SlackClientError) as error:
        raise Undelivered(f"cannot be reached ({type(error).__name__})") from None


def _token(variable: str, prefix: str) -> str:
    if not (token := os.environ.get(variable, "").strip()):
        raise PerdureError(f"[slack]: the variable {variable} is not set. Set it where the worker runs.")
    if not token.startswith(prefix):
        raise PerdureError(f"[slack]: {variable} must hold the token that starts with {prefix}.")
    return token
