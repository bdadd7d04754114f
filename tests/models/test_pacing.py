"""A busy worker reads replies in batches."""

import asyncio

from perdure.agent.model import ModelSettings
from perdure.models import transport
from perdure.models.endpoint import Endpoint
from perdure.models.messages import ModelMessage
from tests.helpers import delta, stream

PIECES = 5000


async def test_what_has_gathered_is_read_with_no_pause_between_its_pieces(model, monkeypatch):
    sleep, pauses = asyncio.sleep, []

    async def pause(seconds):
        pauses.extend([seconds] * bool(seconds))
        await sleep(seconds and 0.02)

    monkeypatch.setattr(transport, "_BUSY_STREAMS", 1)
    monkeypatch.setattr(transport, "_SHORT_REPLY_SECONDS", 0)
    monkeypatch.setattr(asyncio, "sleep", pause)
    model.replies(stream(*[delta(content="a")] * PIECES))
    await (endpoint := Endpoint(ModelSettings())).open()
    _, done = await endpoint.complete([], [ModelMessage("user", "Go")], lambda _: None)
    await endpoint.close()
    assert done.text == "a" * PIECES
    assert 0 < len(pauses) < PIECES / 2
