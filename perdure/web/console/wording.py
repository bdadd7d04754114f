"""The console's sentences, made from a status's fields. They are for people who have never seen a terminal."""

import re
import time
from datetime import datetime

from perdure.client.batches.status import Batch
from perdure.client.schedules.schedules import Schedule
from perdure.protocol.budget import Limit
from perdure.protocol.detail import describe_takeover, sentence
from perdure.protocol.status import RunStatus
from perdure.protocol.text import count
from perdure.record.story import CallRecord, Note
from perdure.store.commands import Command

STATUSES = {
    "running": "Working",
    "waiting": "Waiting",
    "completed": "Done",
    "stopped": "Stopped",
    "budget_exhausted": "Out of budget",
    "blocked": "Blocked",
    "failed": "Failed",
}
TONES = {
    "running": "active",
    "waiting": "attention",
    "completed": "good",
    "stopped": "quiet",
    "budget_exhausted": "attention",
    "blocked": "bad",
    "failed": "bad",
}
"""The CSS class of each status's colour."""
LIMITS = {"steps": "Steps", "tokens": "Tokens", "usd": "Cost", "time": "Working time"}
TOP_UPS = {"steps": ("steps", 30), "tokens": ("tokens", 100_000), "usd": ("dollars", 1), "time": ("minutes", 30)}
"""Each limit's unit in a form, and the amount that is suggested."""
NOTICES = {
    "approve": "Approved.",
    "deny": "Denied. The agent has been told.",
    "answer": "Your answer was sent.",
    "resolve": "Settled.",
    "resume": "Resumed.",
    "try_model": "The model is being tried again. If it still does not answer, the run waits once more.",
    "send": "Your message was sent. The agent reads it before its next step.",
    "stop": "Stopped.",
    "takeover": "You have taken over. Nothing new starts until you hand it back.",
    "finish": "The run has ended with your answer.",
    "call": "The tool has run. Its result is in the conversation.",
    "underway": "It has not finished yet. Its result will appear in the conversation.",
    "undo": "The files were put back.",
    "undo_in_part": "Some files were not put back. This page names them.",
    "undo_nothing": "No file needed to be put back.",
    "fork": "This is the new run. The original is as it was.",
    "fork_restored": "This is the new run. Its conversation says which files were put back, for the original too.",
    "fork_in_part": "This is the new run. Some files were not put back, and its conversation names them.",
    "start": "Started.",
    "queued": "Saved. It takes effect as soon as a worker picks it up.",
    "pause": "Paused. Runs that have started go on.",
    "unpause": "The schedule is on again.",
    "skipped": "No run was started. The list says why.",
    "stop_batch": "Stopped. No more rows will start.",
}

_WAITS = {
    "approval": "Needs approval",
    "question": "Has a question",
    "budget": "Needs more budget",
    "stall": "Stuck",
    "unknown_effect": "Outcome unknown",
    "provider": "Model unavailable",
    "takeover": "Taken over",
    "worker": "Interrupted",
    "event": "Awaits an event",
    "cap": "At its spending cap",
}
_EXPLANATIONS = {
    "approval": "The agent may not go ahead until a person agrees.",
    "question": "The agent has asked a question.",
    "stall": "The agent has stopped making progress. Some advice may get it going.",
    "unknown_effect": "The agent was interrupted in the middle of an action, and cannot tell whether it went through.",
    "worker": "The program that ran this was closed. Whoever started the run can resume it on that computer.",
    "event": "It waits for word from another system, and then goes on by itself.",
}
_DELAYS = {
    "sleep": "It is taking a planned pause.",
    "rate_limit": "It waits for its turn, to stay within a rate limit.",
    "retry": "Something went wrong, and it is trying again.",
    "busy_worker": "It waits for its turn, because the worker is busy.",
    "no_worker": "No worker has picked it up yet. It goes on as soon as one does.",
    "store_outage": "Its worker cannot reach the database. It goes on as soon as that is back.",
    "no_temporal": "The service that drives runs cannot be reached, so this is the last that is known.",
    "broken": "It cannot go on, because of a fault in its worker. Tell whoever looks after Perdure.",
}
_DEEDS = {
    "approve": "approved",
    "deny": "denied",
    "resolve": "settled",
    "resume": "resumed the run",
    "stop": "stopped the run",
    "takeover": "took over",
    "finish": "ended the run with an answer",
    "pinned": "pinned a note",
    "fork": "made this fork",
    "queued command": "sent a command that is still on its way",
    "refused command": "sent a command that was refused",
}
_HAPPENINGS = {
    "compaction": "Earlier steps were summarised",
    "retry": "Tried again",
    "repair": "A reply was mended",
    "outage": "The model did not answer",
    "fallback": "Another model took over",
    "stall": "No progress",
    "restore": "Before this fork began",
    "deadline": "Nobody answered in time",
    "not approved": "The changes did not pass the checks",
}
_TOOLS = {"terminal": "Run a command", "ask_user": "Ask", "delegate_task": "Delegate", "perdure.undo": "Undo"}
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))
_WEEK = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_DAYS = {"*": "day", "1-5": "weekday", "mon-fri": "weekday"}
_DAYS |= {written: day for number, day in enumerate(_WEEK) for written in (str(number), day[:3].lower())}
_OUTCOMES = {"happened": "it went through", "retry": "it is to be tried again", "skip": "go on without it"}


def state(status: RunStatus) -> str:
    if status.status == "completed" and status.verified is False:
        return "Done, not verified"
    if status.status == "running" and status.delay == "no_worker":
        return "Awaits a worker"
    return _WAITS[status.waiting_for] if status.waiting_for and not is_answered(status) else STATUSES[status.status]


def tone(status: RunStatus) -> str:
    if (status.status == "waiting" or status.delay == "no_worker") and not status.needs_person:
        return "quiet"
    return "attention" if status.verified is False else TONES[status.status]


def is_answered(status: RunStatus) -> bool:
    """Whether a person has answered its wait, and no worker has heard of that yet."""
    return (
        status.status == "waiting"
        and not status.needs_person
        and status.waiting_for not in ("provider", "event", "cap")
    )


def explanation(status: RunStatus) -> str:
    """Why the run stands where it does."""
    cause = told(status.cause or "")
    if is_answered(status):
        return "It has been answered, and goes on as soon as a worker picks that up."
    match status.waiting_for:
        case None if status.delay:
            return _DELAYS[status.delay]
        case None:
            return cause or (status.detail if status.status in ("stopped", "failed") else "")
        case "provider":
            next_move = "That must be mended before it can go on." if status.needs_person else "It keeps trying."
            return f"The model does not answer. {cause} {next_move}"
        case "cap":
            whose = (
                "Its batch has spent its total" if status.cap == "batch" else "Its agent has spent today's allowance"
            )
            return f"{whose}, so it waits."
        case "budget":
            return cause
        case "takeover":
            return f"{describe_takeover(status)} The agent starts nothing until the run is handed back."
    return _EXPLANATIONS[status.waiting_for]


def trouble(status: RunStatus) -> str:
    """What went wrong, if anything did."""
    if status.status == "completed" and status.verified is False:
        return "Its answer did not pass the agent's review."
    return explanation(status) if status.went_wrong else ""


def batch_state(batch: Batch) -> tuple[str, str]:
    """Its tone and its words."""
    if batch.needs_person:
        return "attention", "Needs a person"
    wrong = batch.rows - batch.counts.get("completed", 0) - batch.counts.get("deleted", 0) + batch.unverified
    if batch.status == "completed" and wrong:
        return "bad" if wrong == batch.rows else "attention", f"{wrong:,} of {batch.rows:,} went wrong"
    return TONES[batch.status], STATUSES[batch.status]


def at_deadline(status: RunStatus) -> str:
    outcomes = {"approval": "it is denied", "question": "the agent goes on without an answer"}
    return outcomes.get(status.waiting_for or "", "the run stops")


def note(happened: Note) -> str:
    event, deed = happened.event, _DEEDS.get(happened.kind, happened.kind)
    what = f"{happened.who} {deed}" if happened.who else _HAPPENINGS.get(happened.kind, happened.kind.capitalize())
    if not (event and event.call):
        return f"{what}: {happened.text}" if happened.text else what
    remark = _OUTCOMES.get(event.remark, "") if happened.kind == "resolve" else event.remark
    changed = " with changes" * (event.arguments is not None)
    return f"{what}{' for' * (not happened.who)} “{tool(event.tool)}”{changed}" + (remark and f": {remark}")


def about(subject: str, message: str) -> str:
    """Several messages may be on the screen at once, so each names its run."""
    return f"{subject}: {message}" if subject and message else message


def was_first(first: Command) -> str:
    deed = "answered" if first.kind == "resume" and first.call else _DEEDS[first.kind]
    return f"{first.who or 'Someone'} {deed}{' this' * bool(first.call)} first."


def passed_its_deadline(call: CallRecord) -> str:
    return f"Nobody answered before the deadline, so {'the agent went on' if _ran(call) else 'it did not run'}."


def was_settled(call: CallRecord) -> str:
    return "It has been settled meanwhile." if _ran(call) else "It was dropped meanwhile, and did not run."


def _ran(call: CallRecord) -> bool:
    return bool(call.result and call.result.ran)


def tool(name: str) -> str:
    return _TOOLS.get(name) or label(name)


def label(name: str) -> str:
    """Such as "Find order", for `find_order`."""
    spaced = name.replace("_", " ").strip() or name
    return spaced[:1].upper() + spaced[1:]


def told(cause: str) -> str:
    """A cause as a sentence. It may start with a person's name, which keeps its case."""
    starts = ("run ", "no ", "that ", "a ", "it ", "call ", "batch ")
    return sentence(cause[0].upper() + cause[1:] if cause.startswith(starts) else cause)


def reason(text: str) -> str:
    """Why a call needs approval. A page numbers steps, and not calls."""
    if doubt := re.fullmatch(r"call (\S+)( of another run)? may have taken effect already", text):
        which = "A call that a person made" if doubt[1][0] == "p" else f"The call in step {doubt[1].split('.')[0]}"
        return f"{which}{doubt[2] or ''} may have taken effect already. Check that first, or this may do it twice."
    if text.startswith("the tool has changed"):
        return "It has not run yet, because its tool has changed. Please look at it again."
    return sentence(text[:1].upper() + text[1:])


def failure(status: int, message: str) -> tuple[str, str]:
    """A title, and what to do."""
    if status == 404:
        return "Not found", "There is nothing at this address. It may have been deleted."
    if status == 503:
        return "Not available just now", "A service that Perdure relies on cannot be reached. Try again soon."
    return "Something went wrong" if status >= 500 else "That did not work", told(message)


def rhythm(schedule: Schedule) -> str:
    if schedule.every:
        unit, size = next((each for each in _UNITS if not schedule.every % each[1]), ("second", 1))
        return f"Every {count(int(schedule.every // size), unit).removeprefix('1 ')}"
    daily = re.fullmatch(r"(\d+) (\d+) \* \* (\S+)", schedule.cron or "")
    if daily and (days := _DAYS.get(daily[3].lower())):
        return f"Every {days} at {int(daily[2]):02}:{int(daily[1]):02} ({schedule.tz})"
    return f"At set times (cron {schedule.cron}, {schedule.tz})"


def money(usd: float | None) -> str:
    return "–" if usd is None else f"${usd:,.2f}" if usd >= 0.01 or not usd else f"${usd:.4f}"


def amount(limit: Limit, value: float) -> str:
    return money(value) if limit == "usd" else duration(value) if limit == "time" else f"{value:,.0f}"


def duration(seconds: float) -> str:
    """In its largest unit."""
    for unit, size in _UNITS:
        if seconds >= size * 2 or (seconds and not seconds % size):
            return count(round(seconds / size), unit)
    return count(round(seconds), "second")


def relative(moment: datetime) -> str:
    seconds = time.time() - moment.timestamp()
    if abs(seconds) < 60:
        return "just now" if seconds > -2 else "in under a minute"
    span = duration(abs(seconds) // 60 * 60)
    return f"{span} ago" if seconds > 0 else f"in {span}"
