"""The socket on which Slack sends messages and clicks.

Slack gives each to any one of an app's sockets, which may be another agent's. So whoever gets one only stores it, and
then acknowledges it.
"""

import asyncio
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from slack_sdk.socket_mode.builtin import SocketModeClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from perdure.engine.notifications.targets import Undelivered
from perdure.log import logger
from perdure.protocol.text import clean, map_text
from perdure.protocol.values import Json, Value, digest
from perdure.store import Store
from perdure.store.deliveries import DeliveryRow
from perdure.tools.running import call_any

from .api import Api, asking
from .messages import APPROVE, DENY, REASON

SOURCE = "slack"
MENTIONS = "slack in "
_MARKUP = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_TYPED = (None, "thread_broadcast", "file_share")
"""The subtypes of what a person has just written. An edit is none."""
_MAX_PAUSE_SECONDS = 60
_CLOSING_SECONDS = 0.2


class Heard(Value):
    kind: Literal["mention", "reply", "approve", "deny"]
    user: str
    channel: str
    thread: str
    ts: str
    text: str = ""
    has_files: bool = False
    run: str = ""
    call: str = ""
    seen: str = ""
    """These three are a button's."""


def lane_of_mentions(channel: str) -> str:
    return MENTIONS + channel


async def listen(api: Api, store: Store, wake: Callable[[], object]) -> None:
    """Until it is cancelled. `wake` is called from another thread."""

    def hear(socket: BaseSocketModeClient, request: SocketModeRequest) -> None:
        if heard := _read(request.payload):
            _keep(store, heard)
            wake()
        socket.send_socket_mode_response({"envelope_id": request.envelope_id})

    socket = SocketModeClient(api.app_token, web_client=api.web, concurrency=1)  # One at a time keeps their order.
    socket.proxy, pause = api.web.proxy, 1
    socket.socket_mode_request_listeners.append(hear)
    try:
        while True:
            try:
                with asking():
                    await call_any(socket.connect)
                await asyncio.Event().wait()  # From now on it connects again by itself.
            except Undelivered as error:
                logger.warning(f"Not listening to Slack yet: it {error}.")
                await asyncio.sleep(pause := min(2 * pause, _MAX_PAUSE_SECONDS))
    finally:
        with suppress(TimeoutError):  # Its thread goes on, and sits out a read of some seconds.
            await asyncio.wait_for(call_any(socket.close), _CLOSING_SECONDS)


def _keep(store: Store, heard: Heard) -> None:
    """The rest of a channel's talk is not stored. A message that mentions the app comes twice, under one `ts`."""
    conversation, is_click = f"{heard.channel} {heard.thread}", heard.kind in (APPROVE, DENY)
    lane = store.deliveries.lane_of(SOURCE, conversation)  # Before the thread, which its mention may be about to open.
    if thread := store.threads.at(heard.channel, heard.thread):
        lane = thread.lane
    if lane or heard.kind != "reply":
        key = digest(SOURCE, heard.channel, heard.user, heard.ts)
        delivery = DeliveryRow(key, SOURCE, time.time(), lane or lane_of_mentions(heard.channel))
        delivery.conversation = key if is_click else conversation
        store.deliveries.add(delivery, heard.to_json())


def _read(payload: Json) -> Heard | None:
    payload = map_text(payload, clean)
    with suppress(LookupError, TypeError, ValueError):  # It is of a kind that Perdure has not asked for.
        return _click(payload) if payload["type"] == "block_actions" else _message(payload)
    return None


def _click(payload: Json) -> Heard:
    action, typed = payload["actions"][0], payload.get("state", {}).get("values", {})
    return Heard(
        kind=action["action_id"],
        user=payload["user"]["id"],
        channel=payload["channel"]["id"],
        thread=payload["message"]["thread_ts"],
        ts=action["action_ts"],
        text=typed.get(REASON, {}).get(REASON, {}).get("value") or "",
        **json.loads(action["value"]),
    )


def _message(payload: Json) -> Heard | None:
    event, app = payload["event"], next((each["user_id"] for each in payload.get("authorizations", [])), r"\w+")
    is_mention, text = event["type"] == "app_mention", event.get("text", "")
    is_to_someone = text.startswith("<@")  # If that is the app, it also comes as a mention.
    is_reply = event["type"] == "message" and "thread_ts" in event and not is_to_someone
    if not (is_mention or is_reply) or event.get("bot_id") or event.get("subtype") not in _TYPED:
        return None
    return Heard(
        kind="mention" if is_mention else "reply",
        user=event["user"],
        channel=event["channel"],
        thread=event.get("thread_ts", event["ts"]),
        ts=event["ts"],
        text=_as_typed(re.sub(rf"^\s*<@{app}(\|[^>]*)?>[:,]?", "", text)),
        has_files=bool(event.get("files")),
    )


def _as_typed(text: str) -> str:
    """Slack has marked up addresses and mentions, and escaped three characters."""

    def plain(found: re.Match[str]) -> str:
        target, label = found[1], found[2] or ""
        if target.startswith(("@", "#", "!")):
            return target[0].replace("!", "@") + (label.lstrip("@") or target[1:])
        target = target.removeprefix("mailto:").removeprefix("tel:")
        if label in (target, target.partition("://")[2]):
            return label or target
        return f"{label} ({target})" if label else target

    return _MARKUP.sub(plain, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()
