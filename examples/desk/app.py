"""A support desk: uvicorn examples.desk.app:app. It trusts its callers, so put your own sign-in in front of it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from perdure import Client, NotDelivered, PerdureError

OPENING = "A customer has opened a chat. Greet them."


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with await Client.connect() as app.state.client:
        yield


def client_of(request: Request) -> Client:
    return request.app.state.client


app = FastAPI(lifespan=lifespan)
Perdure = Annotated[Client, Depends(client_of)]


class Message(BaseModel):
    id: str
    """The caller's own. A message that is sent again counts once."""
    text: str


@app.exception_handler(PerdureError)
def refused(_: Request, error: PerdureError) -> JSONResponse:
    return JSONResponse({"error": str(error)}, 409 if isinstance(error, NotDelivered) else 422)


@app.post("/customers/{customer}/chats/{chat}")
async def write(client: Perdure, customer: str, chat: str, message: Message) -> dict[str, str | None]:
    run = await client.submit(OPENING, agent="desk", id=f"{customer}:{chat}", labels={"customer": customer})
    await run.send(message.text, id=message.id, who=customer)
    status = await run.wait(timeout=60)
    return {"reply": status.answer or status.question, "waiting_for": status.waiting_for}


@app.get("/customers/{customer}/chats/{chat}/events")
async def follow(
    client: Perdure, customer: str, chat: str, last_event_id: Annotated[str | None, Header()] = None
) -> StreamingResponse:
    await (run := client.run(f"{customer}:{chat}")).status()

    async def lines() -> AsyncIterator[str]:
        async for event in run.events(after=last_event_id):
            yield f"id: {event.cursor}\nevent: {event.kind}\ndata: {event.model_dump_json()}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


@app.post("/customers/{customer}/chats/{chat}/approvals/{call}")
async def approve(client: Perdure, customer: str, chat: str, call: str, staff: str) -> dict[str, str]:
    return {"verdict": (await client.run(f"{customer}:{chat}").approve(call, who=staff)).verdict}


@app.get("/customers/{customer}/cost")
async def cost(client: Perdure, customer: str) -> dict[str, float]:
    runs = await client.list(labels={"customer": customer}, limit=None)
    return {"usd": sum(run.usage.usd or 0 for run in runs if not run.parent)}


@app.delete("/customers/{customer}")
async def forget(client: Perdure, customer: str) -> dict[str, list[str]]:
    return {"deleted": list(await client.delete(labels={"customer": customer}))}
