"""Whether a command fits a run's status. Each check raises `Refused`, saying what to do instead."""

from perdure.errors import Refused
from perdure.protocol.captions import command
from perdure.protocol.signals import Signal
from perdure.protocol.status import Pending, RunStatus


def is_open(status: RunStatus, _: Signal) -> None:
    if status.finished:
        resume = command("resume", status.id, '"a follow-up"' if status.status == "completed" else "")
        raise Refused(f"run {status.id} has finished ({status.status}).", f"To go on: {resume}")


def answers_a_call(status: RunStatus, signal: Signal, shown: Pending | None = None) -> None:
    """Also names the call and its wait. `shown` is the call as the sender saw it."""
    is_open(status, signal)
    named = (each.call for each in status.pending if signal.seen and each.wait_id == signal.seen)
    signal.call = signal.call or next(named, "")
    reason, what = ("unknown_effect", "a verdict on its outcome") if signal.kind == "resolve" else ("approval",) * 2
    pending = {each.call: each for each in status.pending if each.waiting_for == reason}
    if not pending or (status.status == "running" and not signal.call):
        raise Refused(f"no call of run {status.id} waits for {what}.", status.detail)
    if signal.call not in pending and (signal.call or len(pending) > 1):
        raise Refused(f"name one of the calls that wait for {what}: {', '.join(pending)}.")
    now = pending[signal.call or next(iter(pending))]
    signal.call = now.call
    if shown and (shown.call, shown.tool, shown.arguments) != (now.call, now.tool, now.arguments):
        raise Refused(f"call {now.call} has changed since it was shown. Look at it again.")
    _bind(status, signal)


def can_resume(status: RunStatus, signal: Signal) -> None:
    """Also names the question and the wait that it answers."""
    only_tops_up = bool(signal.amounts()) and not signal.text.strip()
    if (status.waiting_for == "question" and not only_tops_up) or (status.waiting_for == "worker" and signal.text):
        signal.call = next((each.call for each in status.pending if each.waiting_for == "question"), "")
    if signal.seen is not None and status.status == "running":
        raise _too_late(status)
    if signal.seen is not None or status.needs_person or status.finished:
        _bind(status, signal)
    if status.status == "completed" and not signal.text.strip():
        follow_up = command("resume", status.id, '"a follow-up"')
        raise Refused(f"run {status.id} has completed.", f"To give it more to do: {follow_up}")
    if status.waiting_for == "approval" and status.needs_person:
        raise Refused("`resume` approves nothing.", status.detail)
    if status.status == "running" and not signal.text and not signal.amounts():
        raise Refused(f"run {status.id} is running.", status.detail)
    if status.status == "budget_exhausted" and not (signal.amounts() or status.cap):
        raise Refused(f"run {status.id} needs more budget.", status.detail)


def _bind(status: RunStatus, signal: Signal) -> None:
    """An answer counts for the wait that its sender saw. If they name none, that is the present one."""
    wait_id = status.wait_of(signal.call)
    if signal.seen not in (None, wait_id):
        raise _too_late(status)
    signal.seen = wait_id


def _too_late(status: RunStatus) -> Refused:
    return Refused("the wait that it answers is over.", f"To see what stands now: {command('status', status.id)}")


def takes_a_message(status: RunStatus, _: Signal) -> None:
    if status.status in ("stopped", "blocked"):
        raise Refused(f"run {status.id} is {status.status}.", status.detail)


def is_waiting(status: RunStatus, signal: Signal) -> None:
    is_open(status, signal)
    if status.status != "waiting" or status.waiting_child:
        raise Refused(f"run {status.id} is not waiting.", f"First: {command('takeover', status.id)}")


def is_at_rest(status: RunStatus, _: Signal) -> None:
    if status.status == "running" or status.children:
        first = command("stop" if status.children else "takeover", status.id)
        raise Refused(f"run {status.id} is still at work.", f"First: {first}")
