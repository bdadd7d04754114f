"""One model on one server, through the `openai` package."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
import openai
import pydantic_core

from perdure.agent.settings import ModelSettings, checked_url
from perdure.errors import PerdureError
from perdure.protocol.budget import Usage
from perdure.protocol.limits import MAX_REPLY_BYTES
from perdure.protocol.values import Json, Ref, digest

from . import vendors, wire
from .catalog import ModelInfo
from .faults import Fault, ServerError, classify
from .messages import Api, Completion, Message, RequestSettings, ToolSpec, as_dict, as_dicts

_CONNECT_SECONDS = 10
_NO_MODEL = (
    "No model is set. Set OPENAI_API_KEY to use OpenAI, or OPENAI_BASE_URL for another server, such as "
    "http://127.0.0.1:11434/v1 for Ollama. PERDURE_MODEL or [model] in the agent file names the model."
)


class Endpoint:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.base_url = _base_url(settings)
        self.server = re.sub(r"//[^/@]*@|\?.*", lambda part: "//" if "@" in part[0] else "", self.base_url)
        self.name = settings.name or os.environ.get("PERDURE_MODEL", "")
        self._is_openai = httpx2.URL(self.base_url).host.endswith("api.openai.com")
        self._key = os.environ.get(settings.api_key_env, "").strip()
        if not self._key and settings.api_key_env != "OPENAI_API_KEY":
            raise PerdureError(f"api_key_env names a variable that is not set here. Export it, for {self.server}.")
        if not self._key and self._is_openai:
            raise PerdureError(_NO_MODEL)
        if not self._key.isascii() or not self._key.isprintable():
            raise PerdureError(f"{settings.api_key_env} holds characters that no key has. Set it again.")
        self._api: Api = settings.api if settings.api != "auto" else "responses" if self._is_openai else "chat"
        self._params, self._dropped = dict(settings.params), list[str]()
        self._swapped = False
        url = httpx2.URL(self.base_url)
        self._client = openai.AsyncOpenAI(
            base_url=url.copy_with(query=None),
            default_query=dict(url.params),
            api_key=self._key or "none",
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        )

    async def open(self) -> None:
        """Settle which model this is."""
        self.name = self.name or (vendors.DEFAULT_MODEL if self._is_openai else await self._only_model())
        self.info = ModelInfo(self.settings, self.name, self.base_url)
        self.window_tokens = self.info.window_tokens or vendors.DEFAULT_WINDOW_TOKENS
        self.has_price = self.info.usd(Usage()) is not None

    async def close(self) -> None:
        await self._client.close()

    def request_settings(self, tools: list[ToolSpec]) -> RequestSettings:
        origin = digest(self.server, self.name, self._api, chars=8)
        return RequestSettings(
            api=self._api, model=self.name, origin=origin, tools=tools, params=self._params, dropped=self._dropped
        )

    async def complete(
        self, tools: list[ToolSpec], messages: list[Message], on_progress: Callable[[Completion], None]
    ) -> tuple[RequestSettings, Completion]:
        """One reply, or a `Fault`. A request that the server wants worded differently is sent again at once."""
        choices = self._images_to_withhold(messages)
        while True:
            plain = self.request_settings(tools)
            settings = plain.model_copy(update={"withheld": choices[0]})
            try:
                return settings, await self._request(settings, messages, on_progress)
            except Fault as fault:
                is_rejected = fault.kind == "rejected"
                if is_rejected and (self.request_settings(tools) != plain or self._adapt(fault.body)):
                    continue
                blames_image = fault.kind == "transient" and vendors.IMAGE_TROUBLE.search(fault.body)
                if not ((is_rejected or blames_image) and (choices := choices[1:])):
                    raise

    async def embed(self, texts: list[str]) -> list[list[float]]:
        body = self._params | {"model": self.name, "input": texts, "encoding_format": "float"}
        async with self._faults(), asyncio.timeout(self.settings.idle_timeout):
            reply = await self._client.post("/embeddings", body=body, cast_to=object, options=self._options())
            vectors = [[float(x) for x in item["embedding"]] for item in as_dicts(as_dict(reply).get("data"))]
            if len(vectors) != len(texts):
                raise ServerError(reply)
        return vectors

    async def models(self) -> list[str]:
        async with self._faults(), asyncio.timeout(_CONNECT_SECONDS):
            listed = await self._client.get("/models", cast_to=object, options=self._options())
        return [str(model.get("id")) for model in as_dicts(as_dict(listed).get("data"))]

    async def _only_model(self) -> str:
        try:
            names = await self.models()
        except Fault as fault:
            raise PerdureError(f"{fault}\nStart it or mend OPENAI_BASE_URL. PERDURE_MODEL names the model.") from None
        if len(names) != 1:
            choices = f"It has: {', '.join(names[:30])}" if names else "It lists none"
            raise PerdureError(f"Set PERDURE_MODEL to a model of the server at {self.server}. {choices}.")
        return names[0]

    def _images_to_withhold(self, messages: list[Message]) -> list[list[Ref]]:
        """What to try in turn: those that were withheld last time, then also those that are new, then all."""
        every, new, before, origin = set[Ref](), set[Ref](), set[Ref](), self.request_settings([]).origin
        for message in messages:
            if message.reply and message.reply.origin == origin:
                new, before = set(), set(message.reply.withheld)
            new |= {image.attachment.ref for image in message.images}
            every |= new
        if self.settings.images is False or (self.settings.images is None and vendors.TEXT_ONLY.search(self.name)):
            return [sorted(every)]
        choices = (tuple(sorted(refs & every)) for refs in (before, before | new, every))
        return [list(choice) for choice in dict.fromkeys(choices)]

    def _adapt(self, error: str) -> bool:
        """Learn from a refusal. Each lesson is learnt once, so this ends."""
        if self.settings.api == "auto" and self._api == "chat" and vendors.NEEDS_RESPONSES.search(error):
            self._api = "responses"
            return True
        for name, other in vendors.SWAPPED_PARAMS.items():
            if name in self._params and name in error and not self._swapped:
                self._params[other], self._swapped = self._params.pop(name), True
                return True
        body = wire.request_body(self.request_settings([]), [])
        refused = [name for name in vendors.OPTIONAL_FIELDS if name in body and re.search(rf"\b{name}\b", error)]
        self._dropped += refused
        return bool(refused)

    async def _request(
        self, settings: RequestSettings, messages: list[Message], on_progress: Callable[[Completion], None]
    ) -> Completion:
        api = wire.APIS[settings.api]
        reader = api.reader()
        done = reader.completion
        async with self._faults(), asyncio.timeout(self.settings.first_token_timeout) as deadline:
            # Bytes in and dicts out: the package validates nothing, and is slow to convert a long transcript.
            stream = await self._client.post(
                api.path,
                content=pydantic_core.to_json(wire.request_body(settings, messages)),
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[object],
                options=self._options(),
            )
            async with stream:
                async for chunk in _chunks(stream):
                    size = done.size
                    reader.feed(chunk)
                    if done.size > MAX_REPLY_BYTES:
                        raise ServerError(f"the reply is over {MAX_REPLY_BYTES:,} characters and has not ended")
                    if done.size > size:
                        deadline.reschedule(asyncio.get_running_loop().time() + self.settings.idle_timeout)
                        on_progress(done)
            if not done.finish:
                raise ServerError("the reply ended before it was finished")
        wire.tidy(done, settings)
        return done

    def _options(self) -> openai.RequestOptions:
        """The package would send the environment's OpenAI headers to any server."""
        if self._is_openai:
            return {}
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        headers: dict[str, Any] = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.omit)
        return {"headers": headers | {"Authorization": f"Bearer {self._key}" if self._key else openai.omit}}

    @asynccontextmanager
    async def _faults(self) -> AsyncIterator[None]:
        try:
            yield
        except (openai.APIError, httpx2.HTTPError, ServerError, TimeoutError, ValueError, LookupError) as error:
            raise self._fault(error) from None

    def _fault(self, error: Exception) -> Fault:
        at, key_name = f"The model server at {self.server}", self.settings.api_key_env
        match error:
            case openai.APIStatusError():
                return classify(error.status_code, error.body or "", error.response.headers, self.server, key_name)
            case TimeoutError() | openai.APITimeoutError():
                return Fault("transient", f"{at} sent nothing for too long.")
            case openai.APIConnectionError() if isinstance(error.__cause__, httpx2.ConnectError):
                return Fault("unreachable", f"{at} cannot be reached: {error.__cause__}.")
            case openai.APIConnectionError() | httpx2.HTTPError():
                return Fault("transient", f"{at} dropped the connection.")
            case openai.APIError() | ServerError():
                return classify(None, error.body, {}, self.server, key_name)
        return Fault("transient", f"{at} sent something that is not a reply: {error}.")


def _base_url(settings: ModelSettings) -> str:
    try:
        return checked_url(settings.base_url or os.environ.get("OPENAI_BASE_URL") or vendors.OPENAI_URL).rstrip("/")
    except ValueError as error:
        raise PerdureError(f"OPENAI_BASE_URL {error}, such as http://127.0.0.1:11434/v1.") from None


async def _chunks(stream: openai.AsyncStream[object]) -> AsyncIterator[Json]:
    """The stream's events or, from a server that answered in one piece, that piece."""
    if not re.search("json|html", stream.response.headers.get("content-type", "")):
        async for chunk in stream:
            yield as_dict(chunk)
        return
    text = (await stream.response.aread()).decode(errors="replace")
    try:
        whole = json.loads(text)
    except ValueError:
        raise ServerError(text) from None
    if as_dict(whole).get("error") or not (as_dict(whole).get("choices") or as_dict(whole).get("output")):
        raise ServerError(whole)
    yield whole
