"""Tokens that a run uses with and without the sliding window, counted at the model server."""

import asyncio
import json
import os
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import structlog

from perdure import tool
from perdure.testing import Reply, Request, ScriptedModel, Stack, call, say
from perdure.testing.isolation import scratch_world

SYSTEM, REPLY, RESULT, SUMMARY = 2000, 500, 800, 300
STEPS = (15, 50)


@dataclass
class Count:
    tokens: int
    repeated_share: float
    """Of all input, the share that repeats the start of the request before."""


def text(start: str, tokens: int) -> str:
    """The scripted server counts four characters as a token."""
    return (f"{start} " + "word" * tokens)[: 4 * tokens]


@tool(effect="read")
def page(number: int) -> str:
    """Fetch a page."""
    return text(f"page {number}", RESULT)


async def measure(model: ScriptedModel, folder: Path, steps: int, keep_steps: int | None) -> Count:
    written = []

    def script(request: Request) -> Reply:
        if not request.tools:
            written.append(SUMMARY if "running summary" in request.text else 1)
            return say(text("Summary", SUMMARY) if "running summary" in request.text else "[]")
        number = int(request.results[-1].split()[1]) + 1 if request.results else 1
        written.append(REPLY)
        return say(text("Thought", REPLY)) + (call("page", number=number) if number < steps else Reply())

    model.requests, model.script = [], script
    async with Stack(folder, model) as stack:
        context, window = {"keep_steps": keep_steps}, {"context_window": 1_000_000}
        await stack.serve(tools=[page], instructions=text("Rules", SYSTEM), context=context, model=window)
        status = await stack.run()
    if (status.status, status.usage.steps) != ("completed", steps):
        raise RuntimeError(status)
    sent = [json.dumps([request.body.get("tools"), request.messages]) for request in model.requests]
    repeated = sum(len(os.path.commonprefix(pair)) for pair in pairwise(sent))  # noqa: RUF071
    return Count(sum(request.tokens for request in model.requests) + sum(written), repeated / sum(map(len, sent)))


async def report(model: ScriptedModel, folder: Path) -> None:
    print("| Steps | No compaction | keep_steps = 1 | Ratio | Prefix repeated, none | Prefix repeated, window |")
    print("|---" * 6 + "|")
    for steps in STEPS:
        whole, sliding = [await measure(model, folder, steps, keep_steps) for keep_steps in (None, 1)]
        ratio = f"{sliding.tokens / whole.tokens:.3f}"
        shares = f"{whole.repeated_share:.0%} | {sliding.repeated_share:.0%}"
        print(f"| {steps} | {whole.tokens:,} | {sliding.tokens:,} | {ratio} | {shares} |")


def main() -> None:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with scratch_world() as (folder, model):
        asyncio.run(report(model, folder))


if __name__ == "__main__":
    main()
