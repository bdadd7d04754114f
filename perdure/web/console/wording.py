"""The console's sentences, made from a status's fields. They are for people who have never seen a terminal."""

import re
import time
from datetime import datetime

from perdure.client.batches import Batch
from perdure.client.schedules import Schedule
from perdure.protocol.budget import Limit
from perdure.protocol.commands import COMMANDS
from perdure.protocol.delays import DELAYS
from perdure.protocol.status import RunStatus, describe_not_done
from perdure.protocol.text import duration, sentence
from perdure.protocol.transcript import EDIT, WOULD_ASK
from perdure.record.steps import CallRecord, Note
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
EFFECTS = {
    "happened": ("good", "Happened"),
    "failed": ("bad", "Failed"),
    "unknown": ("attention", "Outcome unknown"),
    "denied": ("quiet", "Denied"),
    "duplicate": ("quiet", "Done before"),
    "rehearsed": ("rehearsal", "Rehearsed"),
}
"""The colour and the words of each outcome in the ledger."""
RECENT = {"1h": "Past hour", "24h": "Past 24 hours", "7d": "Past 7 days", "30d": "Past 30 days"}
PERIODS = RECENT | {"this-month": "This month", "last-month": "Last month"}
LIMITS = {"steps": "Steps", "tokens": "Tokens", "usd": "Cost", "time": "Working time"}
TOP_UPS = {"steps": ("steps", 30), "tokens": ("tokens", 100_000), "usd": ("dollars", 1), "time": ("minutes", 30)}
"""Each limit's unit in a form, and the amount that is suggested."""
TOASTS = {kind: each.toast for kind, each in COMMANDS.items()} | {
    "answer": "Your answer was sent.",
    EDIT: "Changed. It now waits for someone else to approve it.",
    "try_model": "The model is being tried again. If it still does not answer, the run waits once more.",
    "call_waits": "It waits for someone else to approve it.",
    "try_limit": "The call is being tried again. If there is still no room, it waits once more.",
    "underway": "It has not finished yet. Its result will appear in the conversation.",
    "undo_in_part": "Some files were not put back. This page names them.",
    "undo_nothing": "No file needed to be put back.",
    "fork": "This is the new run. The original is as it was.",
    "fork_restored": "This is the new run. Its conversation says which files were put back, for the original too.",
    "fork_in_part": "This is the new run. Some files were not put back, and its conversation names them.",
    "start": "Started.",
    "applying": "It is being applied. This page shows how far it has got.",
    "apply_in_part": "Not all of it was applied. This page says why.",
    "queued": "Saved. It takes effect as soon as a worker picks it up.",
    "pause": "Paused. Runs that have started go on.",
    "unpause": "The schedule is on again.",
    "skipped": "No run was started. The list says why.",
    "hold": "Paused. What is delivered is kept until you resume it.",
    "unhold": "The trigger is on again.",
    "retry": "It is on its way to a run.",
    "retry_in_part": "Not all of it got through. The list says why.",
    "stop_batch": "Stopped. No more rows will start.",
}
DELIVERIES = {
    "waiting": ("attention", "Waiting"),
    "started": ("good", "Started a run"),
    "sent": ("good", "Sent to its run"),
    "filtered": ("quiet", "Filtered out"),
    "failed": ("bad", "Failed"),
}
APPLIED = {
    "open": ("quiet", "Not applied"),
    "skipped": ("quiet", "Left out"),
    "under_way": ("active", "Under way"),
    "happened": ("good", "Applied"),
    "duplicate": ("good", "Done before"),
    "failed": ("bad", "Failed"),
    "unknown": ("attention", "Outcome unknown"),
    "denied": ("bad", "Denied"),
}
"""The tone and the words for each state of a rehearsed effect."""

_DEEDS = {kind: each.did for kind, each in COMMANDS.items() if each.did} | {
    "pinned": "pinned a note",
    EDIT: "changed",
    "key freed": "freed a key",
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
    "deny": "Refused",
    "restore": "Before this fork began",
    "deadline": "Nobody answered in time",
    "not approved": "The changes did not pass the checks",
    WOULD_ASK: "Approval would be needed",
}
_ANSWERED = "It has been answered, and goes on as soon as a worker picks that up."
_TOOLS = {"terminal": "Run a command", "ask_user": "Ask", "delegate_task": "Delegate", "perdure.undo": "Undo"}
_TOOLS |= {"perdure.carry": "Change files"}
_WEEK = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_DAYS = {"*": "day", "1-5": "weekday", "mon-fri": "weekday"}
_DAYS |= {written: day for number, day in enumerate(_WEEK) for written in (str(number), day[:3].lower())}
_OUTCOMES = {"happened": "it went through", "retry": "it is to be tried again", "skip": "go on without it"}


def state(status: RunStatus) -> str:
    if status.status == "completed" and status.caveats:
        return f"{'Ended' if status.not_done else 'Done'}{status.caveats}"
    if status.status == "running" and status.delay == "no_worker":
        return "Awaits a worker"
    return wait.title if (wait := status.wait) and not wait.is_answered else STATUSES[status.status]


def tone(status: RunStatus) -> str:
    if (status.status == "waiting" or status.delay == "no_worker") and not status.needs_person:
        return "quiet"
    return "attention" if status.caveats else TONES[status.status]


def explanation(status: RunStatus) -> str:
    """Why the run stands where it does."""
    if wait := status.wait:
        return _ANSWERED if wait.is_answered else wait.explanation()
    if status.delay:
        return DELAYS[status.delay].explanation
    return sentence(status.cause or "") or (status.detail if status.status in ("stopped", "failed") else "")


def trouble(status: RunStatus) -> str:
    """What went wrong, if anything did."""
    if status.status == "completed" and status.caveats:
        unverified = "Its answer did not pass the agent's review." * (status.verified is False)
        return f"{unverified} {describe_not_done(status)}".strip()
    return explanation(status) if status.went_wrong else ""


def batch_state(batch: Batch) -> tuple[str, str]:
    """Its tone and its words."""
    if batch.needs_person:
        return "attention", "Needs a person"
    wrong = batch.rows - batch.counts.get("completed", 0) - batch.counts.get("deleted", 0) + batch.unverified
    wrong += batch.fall_short
    if batch.status == "completed" and wrong:
        return "bad" if wrong == batch.rows else "attention", f"{wrong:,} of {batch.rows:,} went wrong"
    return TONES[batch.status], STATUSES[batch.status]


def note(happened: Note) -> str:
    event, deed = happened.event, _DEEDS.get(happened.kind, happened.kind)
    what = f"{happened.by} {deed}" if happened.who else _HAPPENINGS.get(happened.kind, happened.kind.capitalize())
    if not (event and event.call):
        return f"{what}: {happened.text}" if happened.text else what
    remark = _OUTCOMES.get(event.remark, "") if happened.kind == "resolve" else event.why or event.remark
    changed = " with changes" * (event.arguments is not None and happened.kind != EDIT)
    return f"{what}{' for' * (not happened.who)} “{tool(event.tool)}”{changed}" + (remark and f": {remark}")


def about(subject: str, message: str) -> str:
    """Several messages may be on the screen at once, so each names its run."""
    return f"{subject}: {message}" if subject and message else message


def was_first(first: Command) -> str:
    return f"{first.who or 'Someone'} {first.deed}{' this' * bool(first.call)} first."


def passed_its_deadline(call: CallRecord) -> str:
    return f"Nobody answered before the deadline, so {'the agent went on' if _ran(call) else 'it did not run'}."


def was_settled(call: CallRecord) -> str:
    return "It has been settled meanwhile." if _ran(call) else "It was dropped meanwhile, and did not run."


def _ran(call: CallRecord) -> bool:
    return bool(call.result and call.result.ran)


def tool(name: str) -> str:
    return _TOOLS.get(name) or label(name)


def reason(text: str) -> str:
    """Why a call needs approval."""
    return sentence(text[:1].upper() + text[1:])


def label(name: str) -> str:
    """Such as "Find order", for `find_order`."""
    spaced = name.replace("_", " ").strip() or name
    return spaced[:1].upper() + spaced[1:]


def failure(status: int, message: str) -> tuple[str, str]:
    """A title, and what to do."""
    if status == 404:
        return "Not found", "There is nothing at this address. It may have been deleted."
    if status == 503:
        return "Not available just now", "A service that Perdure relies on cannot be reached. Try again soon."
    return "Something went wrong" if status >= 500 else "That did not work", sentence(message)


def rhythm(schedule: Schedule) -> str:
    if schedule.every:
        return f"Every {duration(schedule.every).removeprefix('1 ')}"
    if not schedule.cron:  # Only Temporal has it.
        return "Its times are not known"
    daily = re.fullmatch(r"(\d+) (\d+) \* \* (\S+)", schedule.cron)
    if daily and (days := _DAYS.get(daily[3].lower())):
        return f"Every {days} at {int(daily[2]):02}:{int(daily[1]):02} ({schedule.tz})"
    return f"At set times (cron {schedule.cron}, {schedule.tz})"


def money(usd: float | None) -> str:
    return "–" if usd is None else f"${usd:,.2f}" if usd >= 0.01 or not usd else f"${usd:.4f}"


def amount(limit: Limit, value: float) -> str:
    return money(value) if limit == "usd" else duration(value, roughly=True) if limit == "time" else f"{value:,.0f}"


def relative(moment: datetime) -> str:
    seconds = time.time() - moment.timestamp()
    if abs(seconds) < 60:
        return "just now" if seconds > -2 else "in under a minute"
    span = duration(abs(seconds) // 60 * 60, roughly=True)
    return f"{span} ago" if seconds > 0 else f"in {span}"
