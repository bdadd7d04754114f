"""How long `perdure web` takes to answer a delivery, over its own `/healthz`, with Temporal up and with it down."""

import asyncio
import hmac
import json
import os
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import httpx2

from perdure.hosting.server import EmbeddedServer, free_port
from perdure.testing import ScriptedModel, Stack, until
from perdure.testing.isolation import scratch_world
from tests.postgres import Postgres

PAIRS = 300
PAUSE_SECONDS = 0.05
SECRET = "0f1e2d3c4b5a69788796"
FIELDS = {f"field_{n}": f"https://api.example.com/repos/shop/things/{n * 7919}" for n in range(150)}
"""With these a body has about 10 KB, as one of GitHub's does."""


async def compare(http: httpx2.AsyncClient, name: str) -> dict[str, object]:
    """The two take turns, so that each meets the same load."""
    seconds: dict[str, list[float]] = {"healthz": [], "delivery": []}
    for number in range(PAIRS):
        body = json.dumps({"action": "opened", "number": f"{name}{number % 50}", "title": number} | FIELDS).encode()
        headers = {"X-Hub-Signature-256": "sha256=" + hmac.digest(SECRET.encode(), body, "sha256").hex()}
        requests = (
            http.build_request("GET", "/healthz"),
            http.build_request("POST", "/hooks/fix", content=body, headers=headers),
        )
        for kind, request in zip(seconds, requests, strict=True):
            await asyncio.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            (await http.send(request)).raise_for_status()
            seconds[kind].append(time.perf_counter() - began)
    medians = {kind: statistics.median(each) * 1000 for kind, each in seconds.items()}
    figures = {f"{kind}_ms": round(median, 2) for kind, median in medians.items()}
    slow = {f"{kind}_p99_ms": round(statistics.quantiles(each, n=100)[-1] * 1000, 1) for kind, each in seconds.items()}
    return figures | slow | {"ratio": round(medians["delivery"] / medians["healthz"], 2)}


async def measure(stack: Stack) -> dict[str, object]:
    server = EmbeddedServer()
    os.environ.update(HOOK_SECRET=SECRET, TEMPORAL_ADDRESS=server.start().address)  # So that nothing starts it again.
    stack.write_agent('tools = []\nmodel.context_window = 100_000\nbudget.per = "turn"')
    stack.model.replies("Done.")
    rules = {"when": "action == 'opened'", "conversation": "{number}"}
    await stack.client.triggers.add(
        "fix", "Fix {title}", agent=stack.name, verify="github", secret_env="HOOK_SECRET", **rules
    )
    await stack.start_worker()
    web = stack.start("web", "--port", str(port := free_port()))
    await until(lambda: "Serving at" in web.log.read_text())
    async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        up = await compare(http, "up")
        assert stack.model.requests, "The worker took no delivery."
        server.stop()
        return {"Temporal up": up, "Temporal down": await compare(http, "down")}


async def measure_in(folder: Path, model: ScriptedModel) -> dict[str, object]:
    async with Stack(folder, model) as stack:
        return await measure(stack)


if __name__ == "__main__":
    for store in ("sqlite", "postgresql"):
        with scratch_world() as world, ExitStack() as cleanup:
            if store == "postgresql":
                os.environ["PERDURE_STORE"] = cleanup.enter_context(Postgres()).new_database()
            print(json.dumps({"store": store} | asyncio.run(measure_in(*world))), flush=True)
