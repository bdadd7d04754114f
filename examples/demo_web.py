"""`make demo-web`: the console, with runs in many states. The model is scripted, and all else is real."""

import asyncio
import io
import logging
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from PIL import Image as Canvas
from PIL import ImageDraw

from perdure import Agent, Client, Image, OutcomeUnknown, serve, tool
from perdure.testing import Reply, Request, ScriptedModel, call, say
from perdure.testing.isolation import scratch_world
from perdure.web.server import serve_web

RETURNS = "# Returns\n\nYou may return an item within 14 days.\nIt must be unused.\n\nRefunds take up to a week.\n"
SHELVES = 900

SALES = "How did lamps sell in the last six weeks?"
RETURNED = "Find out how many lamps were returned."
REFUND = "Order A-17 arrived broken. Refund the customer."
REPLACEMENT = "Find a replacement for the lamp in order C-31."
HELP_PAGES = "We now take returns for 30 days. Update the help pages."
COLLECTION = "Have the return for order D-08 collected."
LATE_ORDERS = "Check this week's orders for late deliveries."
STOCKTAKE = "Count the stock on every shelf."
ARRIVAL = "Confirm the delivery of order"


@tool(effect="read")
def find_order(number: str) -> dict[str, object]:
    """Look up an order by its number."""
    return {"order": number, "item": "desk lamp", "dollars": 90, "delivered": True}


@tool(approval=True)
def refund(order: str, dollars: float, reason: str) -> str:
    """Refund all or part of an order."""
    return f"Refunded ${dollars:.2f} for {order}."


@tool
def book_courier(order: str, day: str) -> str:
    """Book a courier to collect a return."""
    raise OutcomeUnknown("The courier's site did not answer.")


@tool(effect="read")
def count_shelf(number: int) -> str:
    """Count the items on a shelf."""
    time.sleep(2)
    return f"Shelf {number} holds {number * 7 % 23 + 4} items."


@tool(effect="read")
def sales_chart(weeks: int) -> Image:
    """Draw the sales of the last weeks."""
    pen = ImageDraw.Draw(picture := Canvas.new("RGB", (480, 180), "white"))
    for week, sold in enumerate((60, 72, 68, 95, 110, 140)):
        pen.rectangle((30 + week * 72, 165 - sold, 86 + week * 72, 165), "#1f6f6b")
    picture.save(file := io.BytesIO(), "PNG")
    return Image(file.getvalue())


def plan(*statuses: str) -> Reply:
    titles = ("Check the order", "Refund it", "Tell the customer")
    stages = [{"title": title, "status": status} for title, status in zip(titles, statuses, strict=True)]
    return call("update_plan", stages=stages, reason="One stage at a time")


def outcome(request: Request) -> Reply:
    return say(f"That is settled. The last thing I was told:\n\n> {request.results[-1].splitlines()[0]}")


def next_shelf(request: Request) -> Reply:
    counted = [int(result.split()[1]) for result in request.results if result.startswith("Shelf ")]
    number = max(counted, default=0) + 1
    return call("count_shelf", number=number) if number <= SHELVES else say("Every shelf is counted.")


SCRIPTS = {
    SALES: [
        call("sales_chart", weeks=6) + call("delegate_task", task=RETURNED),
        say(
            "Sales **more than doubled**, from 60 lamps a week to 140.\n\n"
            "| Weeks | Sold | Returned |\n|---|---|---|\n| 1 to 3 | 200 | 4 |\n| 4 to 6 | 345 | 5 |"
        ),
    ],
    RETURNED: [say("Four in the first three weeks, and five in the last three.")],
    REFUND: [
        plan("active", "pending", "pending") + call("find_order", number="A-17"),
        plan("done", "active", "pending"),
        say("The lamp was delivered and cost $90, so I will refund it in full.")
        + call("refund", order="A-17", dollars=90, reason="Arrived broken"),
        plan("done", "done", "done"),
        lambda request: say(f"I have told the customer: {request.results[-2].splitlines()[0]}"),
    ],
    REPLACEMENT: [
        call("find_order", number="C-31"),
        call("ask_user", question="The brass lamp is sold out. Shall I send the **black** one, or wait two weeks?"),
        outcome,
    ],
    HELP_PAGES: [
        call("read_file", path="returns.md"),
        call("write_file", path="news.md", content="# News\n\nYou now have 30 days to return an item.\n"),
        say("One page still has the old period.") + call("edit_file", path="returns.md", old="14 days", new="30 days"),
        outcome,
    ],
    COLLECTION: [call("book_courier", order="D-08", day="Monday"), outcome],
    LATE_ORDERS: [
        *(call("find_order", number=f"E-{number}") for number in range(10, 16)),
        say("All six were delivered on time."),
    ],
    STOCKTAKE: [next_shelf],
    ARRIVAL: [say("It was delivered.")],
}
RUNS = {
    "lamp-sales": {"task": SALES},
    "ticket-42": {"task": REFUND, "labels": {"customer": "c-7"}, "wait_timeout": "4h"},
    "ticket-43": {"task": REPLACEMENT, "labels": {"customer": "c-12"}},
    "help-pages": {"task": HELP_PAGES, "agent": "editor"},
    "ticket-44": {"task": COLLECTION},
    "late-orders": {"task": LATE_ORDERS, "steps": 4},
    "stocktake": {"task": STOCKTAKE, "steps": SHELVES + 10, "usd": 50},
}


def reply(request: Request) -> Reply:
    task = next(message["content"] for message in request.messages if message["role"] == "user")
    script = next((replies for known, replies in SCRIPTS.items() if known in task), [])
    if not request.tools or (request.turn >= len(script) and script != [next_shelf]):
        return say("I am only a script, so I have no reply to that. A real model would go on from here.")
    found = script[min(request.turn, len(script) - 1)]
    return found(request) if callable(found) else found


def agents(folder: Path) -> list[Agent]:
    shared = {
        "folder": folder,
        "model": {"context_window": 32_000, "price": {"input": 3, "output": 15}, "images": True},
        "budget": {"steps": 20, "usd": 0.5, "on_exhausted": "wait"},
        "timing": {"drain": 0.1},
    }
    tools = [find_order, refund, book_courier, count_shelf, sales_chart, "update_plan", "ask_user", "delegate_task"]
    return [
        Agent(name="support", tools=tools, **shared),
        Agent(name="editor", tools=["files"], workspace=folder / "pages", guard={"approve": ["edit_file"]}, **shared),
    ]


@asynccontextmanager
async def shop(folder: Path, model: ScriptedModel) -> AsyncIterator[tuple[Client, str]]:
    """A worker with its runs, a schedule and a batch. Gives a client, and the console's address."""
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # Else a call that the end cuts is a traceback.
    model.script = reply
    (folder / "pages").mkdir()
    (folder / "pages/returns.md").write_text(RETURNS)
    (folder / "orders.csv").write_text("order\nF-01\nF-02\nF-03\n")
    async with serve(*agents(folder)), await Client.connect() as client, serve_web(client) as url:
        await client.batches.start(folder / "orders.csv", ARRIVAL + " {order}.", id="deliveries", agent="support")
        await client.batches.wait("deliveries", 60)
        await client.schedules.add("every-morning", LATE_ORDERS, agent="support", cron="0 7 * * 1-5", tz="UTC")
        await client.schedules.trigger("every-morning")
        for run_id, options in RUNS.items():
            run = await client.submit(id=run_id, **{"agent": "support", "who": "demo"} | options)
            await run.wait(1 if run_id == "stocktake" else 60)
        yield client, url


async def demonstrate(folder: Path, model: ScriptedModel) -> None:
    async with shop(folder, model) as (client, url):
        ending = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, ending.set)
        print(f"\nOpen this link:\n\n  {url}/sign-in#token={await client.tokens.add('you')}\n")
        print("Ctrl-C ends the demo, and deletes all that it made.", flush=True)
        await ending.wait()


if __name__ == "__main__":
    print("The model here is scripted: it needs no key, and knows only the demo's own tasks.")
    print("Temporal, the store, the worker and the web server are real. Starting them…", flush=True)
    with scratch_world() as world:
        asyncio.run(demonstrate(*world))
