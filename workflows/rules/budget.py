"""The budget: what is left, what has run out, and what a child run may have."""

import math

from perdure.protocol.budget import Amounts, Limit, Usage, describe
from perdure.protocol.state import RunState


def left(state: RunState) -> Amounts:
    """What is neither spent nor lent. Children work side by side, so they do not borrow time."""
    lent = [call.share for call in state.calls]
    return {
        limit: round(amount - state.spent.of(limit) - sum(s.get(limit, 0) for s in lent if limit != "time"), 9)
        for limit, amount in state.budget.items()
    }


def spent_limit(state: RunState) -> Limit | None:
    return state.short_of or next((limit for limit, amount in left(state).items() if amount <= 0), None)


def out_of_time(state: RunState) -> bool:
    return left(state).get("time", math.inf) <= 0


def describe_spent(state: RunState, limit: Limit) -> str:
    whole, rest = f"the budget of {describe(limit, state.budget[limit])}", left(state)[limit]
    if limit != state.short_of or not 0 < rest < state.needs:
        return f"{whole} is spent"
    return (
        f"{whole} has {describe(limit, rest)} left, and the next step needs about {describe(limit, state.needs)}, "
        "with the reserve for its reply and a closing summary"
    )


def charge(state: RunState, usage: Usage) -> None:
    state.spent += usage


def top_up(state: RunState, amounts: Amounts) -> None:
    """Add to the limits that exist. No limit plus something is still no limit."""
    for limit, amount in amounts.items():
        if limit in state.budget:
            state.budget[limit] += amount
    state.short_of = None


def start_turn(state: RunState) -> None:
    """With `per = "turn"`, a follow-up has the full limits again."""
    for limit, amount in state.rules.turn_budget.items():
        state.budget[limit], state.short_of, state.refunds = state.spent.of(limit) + amount, None, 0


def refund_step(state: RunState) -> None:
    if state.refunds < state.rules.max_refunds:
        state.refunds += 1
        charge(state, Usage(steps=-1))


def child_share(state: RunState) -> Amounts | None:
    """An even part of what is left for the next child, keeping enough for the parent to read the answers."""
    children = len(state.calls_in("queued"))
    share = left(state)
    share["steps"] = math.ceil((share["steps"] - 1) / children)
    if "tokens" in share:
        share["tokens"] //= children + 1
    if "usd" in share:
        share["usd"] /= children + 1
    return share if all(amount > 0 for amount in share.values()) else None
