"""Whatever the model replies and whenever signals arrive, the next request is one that a strict server accepts."""

import asyncio
import json
import random
import time
from contextlib import suppress
from itertools import count

import pytest

from perdure import NotDelivered, tool
from perdure.testing import Raw, Reply, error
from tests.helpers import delta, page, part, stream

NAMES = ["page", "PAGE", "pag", "act", "act", "careful", "ask_user", "sleep", "pin", "", "没有", "a b\x00", "x" * 99]
TEXTS = ["", " ", "An answer.", "答案\x00", "\ud83d", "<think>hm", "<tool_call>{}", '{"answer": "x"}', "word " * 400]
ARGUMENTS = ["", "{}", "[]", '{"number": 1', "{}{1}", '{"number": NaN}', {"number": "2"}, '{"text": "\\ud800\\u0000"}']
ARGUMENTS += ['{"question": "?"}', '{"seconds": 0.01}', '{"number": 3, "size": 9000}', '{"tool": "act"}']


@tool
def act(text: str = "") -> str:
    return random.Random(text).choice(TEXTS)


@tool(approval=True)
def careful() -> None: ...


def any_reply(dice):
    def any_call():
        return part(
            dice.choice(NAMES), dice.choice(ARGUMENTS), id=dice.choice(["", "a", None]), index=dice.choice([0, 1, None])
        )

    time.sleep(dice.random() * 0.05)
    calls = [any_call() for _ in range(dice.choice([0, 1, 1, 2, 5]))]
    plain = [(each["function"]["name"], each["function"]["arguments"]) for each in calls]
    chunks = [delta(content=dice.choice(TEXTS)), *(delta(tool_calls=[each]) for each in calls)]
    as_text = json.dumps([{"tool": name, "arguments": given} for name, given in plain])
    faults = [error(500), error(400, "context_length_exceeded"), Raw(events=chunks), Reply(as_text)]
    finish = dice.choice(["stop", "tool_calls", "tool_calls", "length"])
    return dice.choice([Reply(dice.choice(TEXTS), plain, finish)] * 6 + [stream(*chunks, finish=finish)] * 3 + faults)


async def meddle(run, dice, requests):
    commands = [
        lambda: run.steer("A note\x00", now=dice.random() < 0.4, pin=dice.random() < 0.2),
        lambda: run.resume(dice.choice(["", "Go on"]), steps=3),
        lambda: run.resume("More", steps=3),
        lambda: run.call(dice.choice(["page", "act", "nonesuch"]), dice.choice([{}, {"number": 1}])),
        lambda: run.finish("Mine"),
        run.takeover,
        run.stop,
        run.approve,
        run.deny,
    ]
    for turn in count():
        if turn >= 12 and len(requests) > 15:
            break
        await asyncio.sleep(dice.random() * 0.3)
        with suppress(NotDelivered):
            await dice.choice(commands)()
    with suppress(NotDelivered):
        await run.stop()


@pytest.mark.parametrize(("seed", "api"), [(1, "chat"), (2, "responses"), (3, "text"), (4, "anthropic")])
async def test_every_request_is_well_formed(stack, seed, api):
    dice = random.Random(seed)
    stack.model.script = lambda _: any_reply(dice)
    await stack.serve(tools=[page, act, careful, "ask", "sleep", "pin"], model={"api": api, "context_window": 4000})
    runs = [await stack.submit(steps=6) for _ in range(3)]
    await asyncio.gather(
        *(meddle(run, random.Random(f"{seed} {n}"), stack.model.requests) for n, run in enumerate(runs))
    )
    assert all([(await run.wait(60)).finished for run in runs])
    assert stack.model.violations == []
