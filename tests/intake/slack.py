"""A strict stand-in for Slack, on loopback: its Web API, and Socket Mode.

It grants only the scopes and events of the manifest, and keeps a list of all that Slack would refuse or make a ping of.
"""

import itertools
import json
import re
import secrets
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import yaml
from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from perdure.testing import until
from tests.helpers import ROOT

BOT_TOKEN, APP_TOKEN, APP, CHANNEL = "xoxb-1111-2222-standin", "xapp-1-A1-3333-standin", "U0APP", "C0OPS"
MANIFEST = yaml.safe_load((ROOT / "perdure/slack/manifest.yaml").read_text())
_EVENTS = MANIFEST["settings"]["event_subscriptions"]["bot_events"]
_SCOPES = {"chat": "chat:write", "files": "files:write"}
_PING = re.compile(r"<[!@#]|@(here|channel|everyone)")


class Refusal(Exception):
    """An error of Slack's that Perdure should never earn."""


class StandIn:
    def __init__(self):
        self.messages, self.whispers, self.files, self.violations, self.sockets = {}, [], [], [], []
        self.faults = {}
        """By method, what its next calls get: an error's name, or an HTTP status."""
        self.is_rate_limited = False
        """Whether a channel takes only one message a second."""
        self._second = 10**9 + secrets.randbelow(10**9)  # A run's id holds it, and the tests share one Temporal.
        self._numbers, self._acknowledged, self._uploads, self._posted_at = itertools.count(1), set(), {}, 0
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"slack": self}))
        self._http.handle_error = lambda *_: None  # Its clients get killed.
        self._web_socket = serve(self._hold, "127.0.0.1", 0, close_timeout=0.1, ping_interval=None, compression=None)
        self.url = f"http://127.0.0.1:{self._http.server_port}/api/"
        self.environment = {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_APP_TOKEN": APP_TOKEN}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        threading.Thread(target=self._web_socket.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._web_socket.shutdown()

    def settings(self, **more):
        return {"channel": CHANNEL, "api_url": self.url, "people": {"UADA": "ada", "UBOB": "bob"}} | more

    # What people do

    async def say(self, user, text, thread=None, channel=CHANNEL, socket=-1, **more):
        """Gives the message's `ts`. One that mentions the app is two events."""
        event = {"user": user, "text": text, "channel": channel, "ts": (ts := self._new_ts()), **more}
        event |= {"thread_ts": thread} if thread else {}
        self.messages[ts] = event
        kinds = ["message"] * ("message.channels" in _EVENTS)
        for kind in kinds + ["app_mention"] * (f"<@{APP}>" in text and "app_mention" in _EVENTS):
            payload = {"type": "event_callback", "authorizations": [{"user_id": APP}], "event": event | {"type": kind}}
            await self.send("events_api", payload, socket)
        return ts

    def click_on(self, message, button, user, reason=None):
        """The payload of a click on the message as it is now."""
        [action] = [each for each in buttons(message) if each["text"]["text"] == button]
        return {
            "type": "block_actions",
            "user": {"id": user},
            "channel": {"id": message["channel"]},
            "message": {name: message[name] for name in ("ts", "thread_ts", "blocks")},
            "state": {"values": {"reason": {"reason": {"type": "plain_text_input", "value": reason}}}},
            "actions": [action | {"action_ts": self._new_ts()}],
        }

    async def click(self, message, button, user, reason=None, socket=-1):
        await self.send("interactive", self.click_on(message, button, user, reason), socket)

    async def send(self, kind, payload, socket=-1):
        """Returns once it is acknowledged."""
        envelope = {"envelope_id": f"e{next(self._numbers)}", "type": kind, "payload": payload}
        (await until(lambda: self.sockets))[socket].send(json.dumps(envelope))
        await until(lambda: envelope["envelope_id"] in self._acknowledged)

    async def renew_socket(self):
        old = (await until(lambda: self.sockets))[-1]
        old.send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
        await until(lambda: self.sockets and old not in self.sockets)

    # What people see

    def posted(self, part=""):
        return [each for each in list(self.messages.values()) if "blocks" in each and part in shown(each)]

    async def sees(self, part):
        return (await until(lambda: self.posted(part)))[-1]

    async def whispered(self, user, part):
        return await until(lambda: [each for each in self.whispers if each["user"] == user and part in shown(each)])

    # The API

    def answer(self, method, token, given):
        if token != (APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN):
            return {"ok": False, "error": "invalid_auth"}
        if fault := self.faults.get(method) and self.faults[method].pop(0):
            return fault if isinstance(fault, int) else {"ok": False, "error": fault}
        try:
            if (scope := _SCOPES.get(method.partition(".")[0])) and scope not in MANIFEST["oauth_config"]["scopes"][
                "bot"
            ]:
                raise Refusal("missing_scope")
            done = getattr(self, "_" + method.replace(".", "_"))(given)
        except (Refusal, KeyError, AttributeError, SlackObjectFormationError) as error:
            self.violations.append(f"{method}: {error!r}")
            return {"ok": False, "error": "invalid_arguments"}
        return done if isinstance(done, int) else {"ok": True} | done

    def _auth_test(self, _):
        return {"user": "perdure", "team": "Example", "user_id": APP}

    def _apps_connections_open(self, _):
        return {"url": f"ws://127.0.0.1:{self._web_socket.socket.getsockname()[1]}/link?ticket=1"}

    def _chat_postMessage(self, given):
        self._check(given)
        if given["unfurl_links"] or given["unfurl_media"]:
            raise Refusal("a link would be fetched")
        if self.is_rate_limited and time.monotonic() < self._posted_at + 1:
            return 429
        self._posted_at, ts = time.monotonic(), self._new_ts()
        self.messages[ts] = given | {"ts": ts}
        return {"ts": ts}

    def _chat_update(self, given):
        self._check(given)
        self.messages[given["ts"]] = self.messages[given["ts"]] | given
        return {}

    def _chat_postEphemeral(self, given):
        self._check(given)
        self.whispers.append(given)
        return {}

    def _files_getUploadURLExternal(self, given):
        if not int(given["length"]):
            raise Refusal("an empty file")
        self._uploads[file := f"F{next(self._numbers)}"] = given
        return {"file_id": file, "upload_url": f"{self.url.removesuffix('api/')}upload/{file}"}

    def _files_completeUploadExternal(self, given):
        [file] = json.loads(given["files"])
        upload = self._uploads.pop(file["id"])
        if len(upload["content"]) != int(upload["length"]) or given["thread_ts"] not in self.messages:
            raise Refusal("not as announced")
        self.files.append((given["thread_ts"], upload["filename"], upload["content"]))
        return {"files": [file]}

    def _check(self, given):
        blocks, thread = given["blocks"], given.get("thread_ts")
        if not given["channel"].startswith("C0") or (thread and "thread_ts" in self.messages[thread]):
            raise Refusal("no such channel or thread")
        if not 0 < len(blocks) <= 50 or len(shown(given)) > 12_000 or not 0 < len(given["text"]) <= 4000:
            raise Refusal("too much or too little")
        for block in blocks:
            Block.parse(block).validate_json()
        texts = [each["text"]["text"] for each in blocks if each["type"] == "section"]
        if not all(text.strip() and len(text.encode("utf-16-le")) <= 6000 for text in texts):
            raise Refusal("a section is empty or too long")
        if any(len(each["value"]) > 2000 or len(each["text"]["text"]) > 75 for each in buttons(given)):
            raise Refusal("a button is too long")
        marked_up = [each for each in blocks if "mrkdwn" in [part.get("type") for part in _parts(each)]]
        if _PING.search(json.dumps(given, ensure_ascii=False)) or any(each["type"] != "context" for each in marked_up):
            raise Refusal("it could ping someone")

    def _hold(self, socket):
        socket.send(json.dumps({"type": "hello"}))
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            for text in socket:
                self._acknowledged.add(json.loads(text)["envelope_id"])
        self.sockets.remove(socket)

    def _new_ts(self):
        return f"{self._second}.{next(self._numbers):06}"


def _parts(block):
    return [*block.get("elements", []), *filter(None, [block.get("text")])]


def shown(message):
    texts = (part["text"] for block in message["blocks"] for part in _parts(block))
    return "\n".join(text for text in texts if isinstance(text, str))


def buttons(message):
    return [each for block in message["blocks"] if block["type"] == "actions" for each in block["elements"]]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind, _, name = self.path.strip("/").partition("/")
        if kind == "upload":
            self.slack._uploads[name]["content"], answer = content, {}
        else:
            is_json = "json" in self.headers.get("Content-Type", "")
            given = json.loads(content) if is_json else dict(parse_qsl(content.decode()))
            answer = self.slack.answer(name, self.headers.get("Authorization", "").removeprefix("Bearer "), given)
        status = answer if isinstance(answer, int) else 200
        body = {200: json.dumps(answer), 429: '{"ok": false, "error": "ratelimited"}'}.get(status, "<html>").encode()
        self.send_response(status)
        for header in [("Content-Length", len(body)), *[("Retry-After", 1)] * (status == 429)]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
