"""Whether a command fits a run's status. Each check raises `NotDelivered`, saying what to do instead."""

from perdure.protocol.captions import command
from perdure.protocol.signals import Signal
from perdure.protocol.status import Pending, RunStatus

from .delivery import refusal


def is_open(status: RunStatus, _: Signal) -> None:
    if status.finished:
        resume = command("resume", status.id, '"a follow-up"' if status.status == "completed" else "")
        raise refusal(f"run {status.id} has finished ({status.status}). To go on: {resume}")


def answers_a_call(status: RunStatus, signal: Signal) -> None:
    """Also names the call, if only one is pending."""
    is_open(status, signal)
    reason, what = ("unknown_effect", "a verdict on its outcome") if signal.kind == "resolve" else ("approval",) * 2
    pending = [each.call for each in status.pending if each.waiting_for == reason]
    if not pending:
        raise refusal(f"no call of run {status.id} waits for {what}. {status.detail}")
    if signal.call not in pending and (signal.call or len(pending) > 1):
        raise refusal(f"name one of the calls that wait for {what}: {', '.join(pending)}.")
    signal.call = signal.call or pending[0]


def approves_what_was_seen(seen: Pending | None, status: RunStatus, signal: Signal) -> None:
    """A call keeps its id when someone edits it, and two children of a run can each have a call with one id."""
    answers_a_call(status, signal)
    now = next(each for each in status.pending if each.call == signal.call)
    if seen and (seen.call, seen.tool, seen.arguments) != (now.call, now.tool, now.arguments):
        raise refusal(f"call {now.call} has changed since it was shown. Look at it again.")


def can_resume(status: RunStatus, signal: Signal) -> None:
    """Also names the question that it answers."""
    if status.status == "completed" and not signal.text.strip():
        follow_up = command("resume", status.id, '"a follow-up"')
        raise refusal(f"run {status.id} has completed. To give it more to do: {follow_up}")
    if status.waiting_for == "approval" and status.needs_person:
        raise refusal(f"`resume` approves nothing. {status.detail}")
    if status.status == "running" and not signal.text and not signal.amounts():
        raise refusal(f"run {status.id} is running. {status.detail}")
    if status.status == "budget_exhausted" and not (signal.amounts() or status.cap):
        raise refusal(f"run {status.id} needs more budget. {status.detail}")
    if status.waiting_for == "question" or (status.waiting_for == "worker" and signal.text):
        signal.call = next((each.call for each in status.pending if each.waiting_for == "question"), "")


def takes_a_message(status: RunStatus, _: Signal) -> None:
    if status.status in ("stopped", "blocked"):
        raise refusal(f"run {status.id} is {status.status}. {status.detail}")


def is_waiting(status: RunStatus, signal: Signal) -> None:
    is_open(status, signal)
    if status.status != "waiting" or status.waiting_child:
        raise refusal(f"run {status.id} is not waiting. First: {command('takeover', status.id)}")


def is_at_rest(status: RunStatus, _: Signal) -> None:
    if status.status == "running" or status.children:
        first = command("stop" if status.children else "takeover", status.id)
        raise refusal(f"run {status.id} is still at work. First: {first}")
