"""Asking the person at the terminal what a waiting run should do."""

import asyncio
import os
import sys
import termios
from collections.abc import Awaitable, Callable
from functools import partial

from perdure.client import Run
from perdure.errors import PerdureError
from perdure.protocol.status import RunStatus
from perdure.protocol.text import sentence
from perdure.protocol.waits import Pending, excerpts, needs_approval

from .options import json_object
from .output import beside_diff, console, quoted, styled, tell, to_json

Action = Callable[[], Awaitable[object]]


class Later(Exception):
    """The person leaves the run as it is."""


async def ask(run: Run, status: RunStatus) -> Action:
    """What the person wants done."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # A key that was pressed earlier approves nothing.
    if status.waiting_child:
        tell(f"The child run {status.waiting_child} waits.", "yellow")
    cause = sentence(status.cause or status.detail)
    match status.waiting_for:
        case "takeover":
            tell("You have taken over. Nothing new starts, and a call that is running goes on.", "yellow")
            return await _go_on_or_not(run, status)
        case "stall":
            tell(cause, "yellow")
            return await _go_on_or_not(run, status)
        case "approval":
            return await _approval(run, status)
        case "unknown_effect":
            return await _unknown_effect(run, status)
        case "budget":
            tell(cause, "yellow")
            return await _more_budget(run, status)
        case "question":
            tell(f"The agent asks: {status.question}" if status.question else status.detail, "yellow")
            if answer := await _line("Your answer (empty to leave it for later): "):
                return partial(run.resume, answer, seen=status.wait_id)
    raise Later


async def _go_on_or_not(run: Run, status: RunStatus) -> Action:
    match await _choose("go on", "redirect", "stop"):
        case "redirect":
            return partial(_redirect, run, status, await _line("Tell the agent: "))
        case "stop":
            return run.stop
    return partial(run.resume, seen=status.wait_id)


async def _redirect(run: Run, status: RunStatus, text: str) -> None:
    is_taken_over = status.waiting_for == "takeover"
    if text and is_taken_over:
        await run.steer(text, now=True)
    await run.resume("" if is_taken_over else text, seen=status.wait_id)


def _show(call: Pending) -> None:
    arguments = beside_diff(call.arguments, call.diff)
    long = {name: value for name, value in arguments.items() if isinstance(value, str) and "\n" in value}
    tell(f"  {call.tool} {to_json({name: value for name, value in arguments.items() if name not in long})}", "bold")
    for name, text in (long | ({"diff": call.diff} if call.diff else {})).items():
        tell(f"  {name}:{quoted(text)}")


async def _approval(run: Run, status: RunStatus) -> Action:
    calls = [each for each in status.pending if each.waiting_for == "approval"]
    call = min(calls, key=lambda each: bool(each.approvers))
    tell(f"{needs_approval(call)}:", "yellow")
    _show(call)
    if call.origins:
        tell(excerpts(call).removeprefix("\n"))
    while True:
        match await _choose("yes", "no", "always", "edit"):
            case "no":
                return partial(run.deny, seen=call, reason=await _line("Reason (optional): "))
            case "edit":
                try:
                    changes = json_object(await _line("The arguments to change, as JSON: "))
                    return partial(run.approve, seen=call, arguments=call.arguments | changes)
                except PerdureError as error:
                    tell(str(error), "red")
            case choice:
                return partial(run.approve, seen=call, always=choice == "always")


async def _unknown_effect(run: Run, status: RunStatus) -> Action:
    call = next(pending for pending in status.pending if pending.waiting_for == "unknown_effect")
    tell("It is not known whether this call took effect. A retry could repeat it.", "yellow")
    _show(call)
    if (choice := await _choose("happened", "retry", "skip")) == "happened":
        return partial(run.resolve, seen=call, happened=await _line("Its result: "))
    return partial(run.resolve, seen=call, retry=choice == "retry", skip=choice == "skip")


async def _more_budget(run: Run, status: RunStatus) -> Action:
    if await _choose("add half again", "stop") == "stop":
        return run.stop
    half = {limit: amount / 2 for limit, amount in status.budget.items()}
    steps, tokens = (max(1, round(half[limit])) if limit in half else None for limit in ("steps", "tokens"))
    usd, time = half.get("usd"), half.get("time")
    return partial(run.resume, steps=steps, tokens=tokens, usd=usd, time=time, seen=status.wait_id)


async def _choose(*choices: str) -> str:
    menu = [*choices, "leave it for later"]
    while True:
        typed = (await _line("  ".join(f"[{choice[0]}]{choice[1:]}" for choice in menu) + " > ")).lower()
        chosen = next((choice for choice in menu if typed and choice.startswith(typed)), None)
        if chosen == menu[-1]:
            raise Later
        if chosen:
            return chosen


async def _line(prompt: str) -> str:
    """Like `input`, but it can be cancelled, as when the run is answered from elsewhere."""
    console().print(styled(prompt, "bold"), end="", soft_wrap=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
        if not typed.is_set():
            tell("")
    if not (data := os.read(sys.stdin.fileno(), 65536)):
        raise Later
    return data.decode(errors="replace").strip()
