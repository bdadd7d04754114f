"""What is measured. Each scenario gets a fresh rig with a warm worker, and gives its figures by name."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from itertools import chain, pairwise

from perdure.hosting.server import free_port

from .billing import billed_actions
from .copying import copy_transcript
from .peers import Task
from .rig import Rig, open_rig
from .workload import HOLD_PAGE

Figures = dict[str, float]
PAGE_BYTES = 2000


async def complete(rig: Rig, name: str, steps: int, runs: int = 1, seconds: float = 180) -> list[float]:
    """Do some runs at once, and give the milliseconds between the first one's requests."""
    rig.submit([Task(f"{name}-{number}", steps, PAGE_BYTES) for number in range(runs)])
    if wrong := [each for each in await asyncio.wait_for(rig.answers(), seconds) if not each.endswith(f"done {steps}")]:
        raise RuntimeError(wrong.pop())
    return [1000 * (later.at - earlier.at) for earlier, later in pairwise(rig.arrivals(f"{name}-0"))]


async def speed(rig: Rig) -> Figures:
    return {"ms a step": statistics.median(await complete(rig, "speed", 50)), "worker MB": rig.peak_rss_mb("worker")}


async def concurrent(rig: Rig) -> Figures:
    cpu, start = rig.cpu_seconds(), time.monotonic()
    await complete(rig, "concurrent", 10, runs=50)
    rate, spent = 500 / (time.monotonic() - start), rig.cpu_seconds()
    return {"steps a second, 50 runs": rate, "worker CPU ms a step": (spent["worker"] - cpu["worker"]) * 1000 / 500}


async def streaming(rig: Rig) -> Figures:
    """50 runs of 3 requests, where each reply is 400 pieces over 10 s."""
    before = rig.cpu_seconds()["worker"]
    await complete(rig, "400in10", 2, runs=50, seconds=600)
    return {"worker CPU ms a streamed step": (rig.cpu_seconds()["worker"] - before) * 1000 / 150}


async def _crowd(rig: Rig, runs: int) -> Figures:
    """Runs of 2 requests, where each reply is 100 pieces over 20 s."""
    before, began = rig.requests(), time.monotonic()
    await complete(rig, "100in20", 1, runs=runs, seconds=1200)
    return {
        f"{runs} runs, time against the model's own": (time.monotonic() - began) / 40,
        f"{runs} runs, requests paid again": rig.requests() - before - 2 * runs,
        f"{runs} runs, worker MB": rig.peak_rss_mb("worker"),
    }


async def crowd(rig: Rig) -> Figures:
    return await _crowd(rig, 500)


async def overload(rig: Rig) -> Figures:
    return await _crowd(rig, 2000)


async def heartbeats(rig: Rig) -> Figures:
    before = rig.heartbeats()
    await complete(rig, "400in10", 0)
    return {"heartbeats in a request of 10 s": rig.heartbeats() - before}


async def billed(rig: Rig) -> Figures:
    """What ten more steps add to a run, and what a run of one request costs."""

    async def actions(steps: int) -> int:
        before = rig.heartbeats()
        await complete(rig, f"billed{steps}", steps)
        assert rig.client
        history = await rig.client.get_workflow_handle(f"billed{steps}-0").fetch_history()
        return billed_actions(history.events) + rig.heartbeats() - before

    least, more = await actions(0), await actions(10)
    tool = rig.env.get("BENCH_EFFECT", "read")
    return {"billed actions, a run of one request": least, f"billed actions a step, {tool}": (more - least) / 10}


async def billed_effects(rig: Rig) -> Figures:
    return await billed(rig)


async def turns(rig: Rig) -> Figures:
    """Runs that are 100 steps long take one more step each in turn: first 10 of them, then 200."""

    async def one_more_turn(runs: int) -> float:
        before = rig.cpu_seconds()["worker"]
        for first in range(0, runs, 10):
            rig.submit([Task(f"turns-{number}", 0, 0, resume=True) for number in range(first, first + 10)])
            await rig.answers()
        return (rig.cpu_seconds()["worker"] - before) * 1000 / runs

    async def cpu_ms(runs: int, rounds: int) -> float:
        await one_more_turn(runs)
        return statistics.mean([await one_more_turn(runs) for _ in range(rounds)])

    await complete(rig, "turns", 0, runs=200)
    await complete(rig, "model", 100)
    copy_transcript(rig.folder / "state.sqlite", "model-0", [f"turns-{number}" for number in range(200)])
    few, many = await cpu_ms(10, 20), await cpu_ms(200, 1)
    return {"CPU ms a step, 10 long runs": few, "CPU ms a step, 200 long runs": many, "200 long runs to 10": many / few}


async def stored(rig: Rig) -> Figures:
    before = rig.side_bytes()
    await complete(rig, "stored", 100)
    return {"MB stored, 100 steps": (await rig.history_bytes("stored-0") + rig.side_bytes() - before) / 1e6}


async def kill(rig: Rig) -> Figures:
    rig.submit([task := Task("kill", HOLD_PAGE + 2, PAGE_BYTES)])
    async with asyncio.timeout(180):
        while not (rig.folder / rig.env["BENCH_HOLD_FILE"]).exists():
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.5)  # Well inside the call.
        killed = time.monotonic()
        await rig.kill("worker")
        await rig.start_worker()
        rig.submit([task._replace(resume=True)])
        while not (later := [arrival.at for arrival in rig.arrivals(task.run) if arrival.at > killed]):
            await asyncio.sleep(0.1)
    return {"s from kill to request": later[0] - killed}


async def effect(rig: Rig) -> Figures:
    """The tool is `once`, so each call is also checked, claimed and entered in the ledger."""
    return {"ms a step with an effect": statistics.median(await complete(rig, "effect", 100))}


async def long(rig: Rig) -> Figures:
    """10,000 steps, with compaction. It has begun by step 100."""
    work, memory = asyncio.create_task(complete(rig, "long", 10_000, seconds=2400)), list[float]()
    while not (await asyncio.wait([work], timeout=2))[0]:
        memory.append(rig.rss_mb("worker"))
    gaps, tenth = work.result(), len(memory) // 10
    thousands = [statistics.mean(gaps[start : start + 1000]) for start in range(0, 10_000, 1000)]
    return {
        "ms a step, steps 101 to 200": statistics.mean(gaps[100:200]),
        "ms a step, last hundred": statistics.mean(gaps[-100:]),
        "last to first": statistics.mean(gaps[-100:]) / statistics.mean(gaps[100:200]),
        "ms a step, fastest thousand": min(thousands),
        "ms a step, slowest thousand": max(thousands),
        "last thousand to first": thousands[-1] / thousands[0],
        "worker MB, second tenth": statistics.median(memory[tenth : 2 * tenth]),
        "worker MB, last tenth": statistics.median(memory[-tenth:]),
        "KB of history a step": await rig.history_bytes("long-0") / 1e7,
    }


async def waiting(rig: Rig) -> Figures:
    """One active run beside 1,000 that wait for a person, in turns with one on a rig where none waits."""
    for batch in range(20):
        rig.submit([Task(f"waiting-{batch}-{number}", 1, 1) for number in range(50)])
        if wrong := set(await asyncio.wait_for(rig.answers(), 180)) - {"question"}:
            raise RuntimeError(wrong.pop())
    await asyncio.sleep(10)  # The server is still indexing them.
    turns: list[tuple[list[float], list[float]]] = []
    async with open_rig(rig.peer, rig.folder.parent) as empty:
        await empty.start_worker()
        for turn in range(10):
            turns.append((await complete(empty, f"alone-{turn}", 30), await complete(rig, f"beside-{turn}", 30)))
    alone, beside = (statistics.median(chain(*gaps)) for gaps in zip(*turns, strict=True))
    figures = {"ms a step, alone": alone, "ms a step, beside 1,000 waiting": beside, "beside to alone": beside / alone}
    return figures | {"worker MB, 1,000 waiting": rig.rss_mb("worker")}


Scenario = Callable[[Rig], Awaitable[Figures]]
_OURS = ["perdure", "released"]
_ON_TEMPORAL = [*_OURS, "openai_temporal", "pydantic_temporal"]
_DURABLE = [*_ON_TEMPORAL, "floor", "harness", "dbos_sqlite", "langgraph_sqlite"]
PEERS: dict[Scenario, list[str]] = {
    **{scenario: [*_DURABLE, "bare", "plain"] for scenario in (speed, concurrent)},
    **dict.fromkeys([stored, kill], _DURABLE),
    effect: ["perdure", "floor"],
    streaming: [*_ON_TEMPORAL, "bare"],
    **dict.fromkeys([crowd, heartbeats], _OURS),
    **{scenario: ["perdure"] for scenario in (overload, billed, billed_effects, turns, waiting, long)},
}
REPEATED: dict[Scenario, tuple[str | None, int]] = {
    **dict.fromkeys([speed, effect, concurrent], ("floor", 5)),
    streaming: ("released", 3),
    **dict.fromkeys([crowd, kill], (None, 3)),
}
"""The peer that the figures are divided by, and how often it and Perdure are measured."""
_METRICS = {"BENCH_METRICS": f"127.0.0.1:{free_port()}"}
SETTINGS: dict[Scenario, dict[str, str]] = {
    kill: {"BENCH_HOLD_FILE": "holding"},
    effect: {"BENCH_EFFECT": "once"},
    long: {"BENCH_WINDOW": "32000"},
    streaming: {"BENCH_STREAMS": "1"},
    heartbeats: _METRICS,
    billed: _METRICS,
    billed_effects: _METRICS | {"BENCH_EFFECT": "once"},
}
