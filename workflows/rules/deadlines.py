"""Deadlines and reminders on a wait. Time never approves."""

from perdure.protocol import prompts
from perdure.protocol.state import RunState
from perdure.protocol.status import RunStatus
from perdure.protocol.text import duration
from perdure.protocol.transcript import Happening
from perdure.protocol.waits import STOPS_THE_RUN, Reason

from . import steps
from .moves import Wait, next_move
from .status import began_waiting, deadline_of, status_of


def is_overdue(state: RunState) -> bool:
    if state.rules.wait_timeout is None or not isinstance(next_move(state), Wait):
        return False
    deadline = deadline_of(state, status_of(state))
    return deadline is not None and deadline <= state.now


def expire(state: RunState) -> None:
    """Give up the wait. The model goes on without an approval or an answer, and any other wait ends the run."""
    status, time = status_of(state), duration(state.rules.wait_timeout or 0)
    state.record(Happening(what="deadline", text=f"the wait for {status.waiting_for} ended after {time}"))
    state.occasion = "overdue"  # The next wait has a deadline of its own, even if it has this one's name.
    if status.wait and status.wait.at_deadline != STOPS_THE_RUN:
        for call in state.calls_in("approval"):
            steps.answer(state, call, prompts.NOT_APPROVED_IN_TIME.format(time=time), "denied")
        for call in state.calls_in("question"):
            steps.answer(state, call, prompts.NOT_ANSWERED_IN_TIME.format(time=time))
        return
    hold, why = state.hold, (status.cause or "a call's outcome is unknown").rstrip(".")
    steps.end(state, "stopped", f"the wait for {status.waiting_for} passed its deadline of {time}: {why}")
    assert state.ending
    state.ending.timed_out, state.hold = True, hold


def due_reminder(state: RunState) -> int | None:
    """The number of the reminder to send now. Those that were missed while no worker was there count as one."""
    if not (every := state.rules.remind_every):
        return None
    due = _next_reminder(state, status := status_of(state))
    return int((state.now - began_waiting(state, status)) // every) or 1 if due and due <= state.now else None


def next_alarm(state: RunState, reason: Reason | None) -> float | None:
    """When the wait next needs attention, if nobody answers."""
    if not reason or (state.rules.wait_timeout is None and not state.rules.remind_every):
        return None
    status = status_of(state)
    return min(filter(None, [deadline_of(state, status), _next_reminder(state, status)]), default=None)


def _next_reminder(state: RunState, status: RunStatus) -> float | None:
    rules, began = state.rules, began_waiting(state, status)
    if not (rules.remind_every and status.needs_person and (rules.notifies or "waiting" in rules.notify_on)):
        return None
    # The margin keeps rounding from making the reminder that was just sent due again.
    sent = (max(state.reminded_at, began) - began + 0.001) // rules.remind_every
    return began + (sent + 1) * rules.remind_every
