"""Events: those that a run gives, and those from outside that runs wait for."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Body, Header, Query, Response

from perdure.client import Client
from perdure.client.following.events import News, follow_news
from perdure.client.outside import Delivered
from perdure.errors import NotFound
from perdure.protocol.values import Json
from perdure.record.events import RunEvent
from perdure.record.feed import FeedCursor

from ..access import ClientOf
from ..streams import EventStream
from .bodies import Payload
from .replies import CHANGING, failures

router = APIRouter(tags=["events"])

_encoded: WeakKeyDictionary[News, bytes] = WeakKeyDictionary()
"""All the streams of one run send the same bytes."""


@router.post("/events/{key:path}", responses=CHANGING | failures(404, 409))  # A key with a line break fits no route.
async def deliver_event(
    key: str,
    client: ClientOf,
    payload: Annotated[Payload, Body()] = None,
    id: Annotated[str | None, Query(description="Sent again with the same key and id, it counts once.")] = None,
) -> Delivered:
    """Deliver an outside event to each call that waits for the key, or keep it for the next. The body is its JSON."""
    return await client.event(key, payload, id=id)


@router.get(
    "/runs/{run_id}/events",
    response_class=EventStream,
    status_code=200,
    responses=failures(404) | {200: {"model": RunEvent, "description": "The events"}},
)
async def follow(
    run_id: str, client: ClientOf, after: str | None = None, last_event_id: Annotated[str | None, Header()] = None
) -> Response:
    """Follow a run as server-sent events, until it has ended. Each is named by its `kind`, and its id is its `cursor`.

    The stream starts after the cursor in `Last-Event-ID`, or else in `after`, or else at the run's start.
    """
    run, cursor = client.run(run_id), last_event_id or after
    FeedCursor.parse(cursor)  # Once the stream has begun, it is too late for an error.
    await run.status()
    return EventStream(_chunks(client, run.id, cursor))


def describe_stream(description: Json) -> Json:
    """FastAPI files the events' schema under JSON. It is that of each event's `data`."""
    content = description["paths"]["/api/v1/runs/{run_id}/events"]["get"]["responses"]["200"]["content"]
    if event := content.pop("application/json", None):
        data = {"type": "string", "contentMediaType": "application/json", "contentSchema": event["schema"]}
        content["text/event-stream"] = {"itemSchema": {"type": "object", "properties": {"data": data}}}
    return description


async def _chunks(client: Client, run_id: str, cursor: str | None) -> AsyncIterator[bytes]:
    with suppress(NotFound):  # It has been deleted.
        async with aclosing(follow_news(client.backend, run_id, cursor)) as each_read:
            async for news in each_read:
                if news not in _encoded:
                    _encoded[news] = "".join(map(_as_text, news.events)).encode()
                yield _encoded[news]


def _as_text(event: RunEvent) -> str:
    return f"id: {event.cursor}\nevent: {event.kind}\ndata: {event.model_dump_json()}\n\n"
