"""One model on one server, whatever its API."""

import asyncio
import os
from collections.abc import Callable

from perdure.agent.model import ModelSettings
from perdure.errors import PerdureError
from perdure.protocol.budget import Usage
from perdure.protocol.limits import MAX_REPLY_BYTES
from perdure.protocol.values import Json, Ref, digest

from . import vendors, wire
from .address import Address
from .catalog import ModelInfo
from .counting import estimate
from .dialect import Dialect
from .faults import Fault, ServerError
from .messages import Completion, ModelMessage, RequestSettings, ToolSpec, as_dict, as_dicts
from .transport import CONNECT_SECONDS, Transport


class Endpoint:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.address = address = Address.of(settings)
        self.base_url, self.server = address.url, address.shown
        self.name = settings.name or os.environ.get("PERDURE_MODEL", "")
        self._transport = Transport(address, wire.APIS[address.api].headers(address.key))

    async def open(self) -> None:
        """Settle which model this is."""
        self.name = self.name or self.address.default_model or await self._only_model()
        self.info = ModelInfo(self.settings, self.name, self.base_url)
        self.window_tokens = self.info.window_tokens or self.info.assumed_window_tokens
        self.has_price = self.info.usd(Usage()) is not None
        self._dialect = Dialect(self.settings, self.address, self.name, self.info.reply_tokens)
        sampling = [name for name in vendors.SAMPLING_PARAMS if name in self.settings.params]
        if sampling and self.address.api == "anthropic" and not self.info.is_self_hosted:
            raise PerdureError(
                f"Anthropic's API refuses {' and '.join(sampling)}. Remove it from {self.name}'s params."
            )

    async def close(self) -> None:
        await self._transport.close()

    def request_settings(self, tools: list[ToolSpec]) -> RequestSettings:
        return self._dialect.request_settings(digest(self.server, self.name, self._dialect.api, chars=8), tools)

    async def complete(
        self, tools: list[ToolSpec], messages: list[ModelMessage], on_progress: Callable[[Completion], None]
    ) -> tuple[RequestSettings, Completion]:
        """One reply, or a `Fault`. A request that the server wants worded differently is sent again at once."""
        choices, omissions = self._images_to_withhold(messages), Json()
        while True:
            plain = self.request_settings(tools)
            settings = plain.model_copy(update={"withheld": choices[0], **omissions})
            try:
                return settings, await self._request(settings, messages, on_progress)
            except Fault as fault:
                is_rejected = fault.kind == "rejected"
                if settings.has_rails and self._dialect.leave_rails(fault.body):
                    continue
                if is_rejected and (self.request_settings(tools) != plain or self._dialect.learn(fault.body)):
                    continue
                if is_rejected and (more := _reasoning_to_omit(settings, messages, fault.body)):
                    omissions |= more
                    continue
                if fault.kind == "overflow" and "params" not in omissions:
                    if (params := self._dialect.without_reply_limit(fault)) is None:
                        raise
                    omissions["params"] = params
                    continue
                blames_image = fault.kind == "transient" and vendors.IMAGE_TROUBLE.search(fault.body)
                if not ((is_rejected or blames_image) and (choices := choices[1:])):
                    raise

    async def embed(self, texts: list[str]) -> tuple[list[list[float]], Usage]:
        body = self.settings.params | {"model": self.name, "input": texts, "encoding_format": "float"}
        async with self._transport.faults(), asyncio.timeout(self.settings.idle_timeout):
            reply = await self._transport.post("/embeddings", body)
            vectors = [[float(x) for x in item["embedding"]] for item in as_dicts(reply.get("data"))]
            if len(vectors) != len(texts):
                raise ServerError(reply)
        reported = as_dict(reply.get("usage")).get("prompt_tokens")
        usage = Usage(input_tokens=reported) if isinstance(reported, int) else None
        return vectors, self.info.priced(usage or Usage(input_tokens=sum(map(estimate, texts)), estimated=True))

    async def models(self) -> list[str]:
        async with self._transport.faults(), asyncio.timeout(CONNECT_SECONDS):
            listed = await self._transport.get("/models")
        return [str(model.get("id")) for model in as_dicts(listed.get("data"))]

    async def _only_model(self) -> str:
        try:
            names = await self.models()
        except Fault as fault:
            advice = f"Start it or mend {self.address.url_name}. PERDURE_MODEL names the model."
            raise PerdureError(f"{fault}\n{advice}") from None
        if len(names) != 1:
            choices = f"It has: {', '.join(names[:30])}" if names else "It lists none"
            raise PerdureError(f"Set PERDURE_MODEL to a model of the server at {self.server}. {choices}.")
        return names[0]

    def _images_to_withhold(self, messages: list[ModelMessage]) -> list[list[Ref]]:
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

    async def _request(
        self, settings: RequestSettings, messages: list[ModelMessage], on_progress: Callable[[Completion], None]
    ) -> Completion:
        api, body = wire.APIS[settings.api], wire.request_body(settings, messages)
        reader, has_begun = api.reader(body), False
        done = reader.completion
        try:
            async with (
                self._transport.faults(),
                asyncio.timeout(self.settings.first_token_timeout) as deadline,
                self._transport.stream(api.PATH, body) as events,
            ):
                async for event in events:
                    size, has_begun = done.size, True
                    reader.feed(event)
                    if done.size > MAX_REPLY_BYTES:
                        raise ServerError(f"the reply is over {MAX_REPLY_BYTES:,} characters and has not ended")
                    if done.size > size:
                        _postpone(deadline, self._patience_seconds(done))
                        on_progress(done)
            if not done.finish:
                raise Fault("transient", f"{self._transport.at} failed: the reply ended before it was finished")
        except Fault as fault:
            fault.is_billed = has_begun and not fault.body
            raise
        wire.tidy(done, settings)
        return done

    def _patience_seconds(self, done: Completion) -> float:
        return max(self.settings.idle_timeout, self.settings.first_token_timeout if done.may_pause else 0)


def _postpone(deadline: asyncio.Timeout, seconds: float) -> None:
    """Moving a timer for each piece is costly, so it is set a little further off, and left there meanwhile."""
    wanted = asyncio.get_running_loop().time() + seconds
    if not wanted <= (deadline.when() or 0) <= wanted + seconds / 20:
        deadline.reschedule(wanted + seconds / 20)


def _reasoning_to_omit(settings: RequestSettings, messages: list[ModelMessage], error: str) -> Json:
    """The change to this request's settings that answers a refusal of the reasoning in its history, if one does."""
    if vendors.NEEDS_THINKING.search(error) and "thinking" in settings.params.keys() - settings.dropped:
        return {"forgets_reasoning": True, "dropped": [*settings.dropped, "thinking"]}
    own = [message.reply for message in messages if message.reply and message.reply.origin == settings.origin]
    if own and vendors.BAD_REASONING.search(error) and not settings.forgets_reasoning:
        return {"forgets_reasoning": True}
    return {}
