"""The sentence that says what a run waits for and what moves it on, made from the fields of its status."""

from datetime import datetime

from .captions import command
from .status import Pending, RunStatus, Takeover

MORE = {"steps": "--steps 30", "tokens": "--tokens 100000", "usd": "--usd 1", "time": "--time 30m"}


def describe_wait(status: RunStatus) -> str:
    deadline = f"\nThe deadline is {_utc(status.deadline)}." if status.deadline else ""
    return _what_it_needs(status) + deadline


def _what_it_needs(status: RunStatus) -> str:
    resume, cause = command("resume", status.id), sentence(status.cause or "")
    match status.waiting_for:
        case "takeover":
            return f"{describe_takeover(status)} To hand it back: {resume}"
        case "approval":
            calls = [call for call in status.pending if call.waiting_for == "approval"]
            approve = command("approve", status.id)
            return "\n".join(f"{needs_approval(call)}: {approve} {call.call}{_seen(call)}" for call in calls)
        case "question":
            return f'The agent asks: {status.question}\nTo answer: {resume} "your answer"{_seen(status)}'
        case "unknown_effect":
            call = next(call for call in status.pending if call.waiting_for == "unknown_effect")
            resolve = command("resolve", status.id, f'{call.call} --happened "result"{_seen(call)}')
            return f"It is not known whether {call.tool} took effect. Check, then: {resolve} (or --retry, or --skip)"
        case "budget":
            return f"{cause} To go on: {resume} {MORE[status.limit or 'steps']}{_seen(status)}"
        case "stall":
            return f'{cause} To go on: {resume} "your advice"'
        case "provider":
            return (
                f"{cause}\n{'Mend that, then' if status.needs_person else 'The run keeps trying. To try now'}: {resume}"
            )
        case "event":
            until = f", until {_utc(status.until)}" if status.until else ""
            return f"A call waits for an event{until}. To deliver it: {command('event', status.event_key or '')}"
        case "cap":
            return f"{cause} It goes on by itself at {_utc(status.until)}. If the cap has been raised: {resume}"
        case "worker":
            return f"The process that ran it is gone. To go on: {resume}"
    return describe_delay(status)


def describe_takeover(status: RunStatus) -> str:
    held = status.takeover or Takeover()
    return sentence(f"{held.who or 'A person'} has taken over" + (held.reason and f": {held.reason}"))


def _seen(shown: RunStatus | Pending) -> str:
    """A printed command may be given much later, or by two of its readers."""
    return shown.wait_id and f" --seen {shown.wait_id}"


def describe_delay(status: RunStatus) -> str:
    until = _utc(status.until)
    match status.delay:
        case "sleep":
            return f"Sleeping until {until}."
        case "rate_limit":
            return f"It queues for the rate limit of the {status.cause}, until {until}."
        case "retry":
            return f"Retrying after: {status.cause}"
        case "busy_worker":
            return f'The worker on the queue "{status.cause}" is busy: all its slots are taken. Add one: perdure worker'
        case "no_worker":
            return f'No worker has taken it from the queue "{status.cause}". If none is running: perdure worker'
        case "store_outage":
            return f"Its worker waits for the store: {status.cause}"
        case "no_temporal":
            return "Temporal cannot be reached, so this is the store's last word. See: perdure doctor"
        case "broken":
            return "Its workflow task keeps failing. See the worker's log, and docs/upgrades.md."
    return ""


def _utc(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC" if time else ""


def needs_approval(call: Pending) -> str:
    return f"{call.tool} needs approval" + (f" ({'; '.join(call.reasons)})" if call.reasons else "")


def sentence(text: str) -> str:
    text = text[0].upper() + text[1:] if text.startswith(("the ", "every ")) else text
    return text if text.endswith((".", "?", "!")) or not text else f"{text}."
