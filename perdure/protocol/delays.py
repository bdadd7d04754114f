"""Why a run that needs no person is not moving."""

from typing import Literal, NamedTuple

Delay = Literal[
    "preparing", "sleep", "rate_limit", "retry", "busy_worker", "no_worker", "store_outage", "no_temporal", "broken"
]


class Words(NamedTuple):
    detail: str
    """For terminals. It may name the status's `cause` and `until`."""
    explanation: str
    """For the console."""


DELAYS: dict[Delay, Words] = {
    "preparing": Words("Its workspace is being prepared.", "Its workspace is being prepared."),
    "sleep": Words("Sleeping until {until}.", "It is taking a planned pause."),
    "rate_limit": Words(
        "It queues for the rate limit of the {cause}, until {until}.",
        "It waits for its turn, to stay within a rate limit.",
    ),
    "retry": Words("Retrying after: {cause}", "Something went wrong, and it is trying again."),
    "busy_worker": Words(
        'The worker on the queue "{cause}" is busy: all its slots are taken. Add one: perdure worker',
        "It waits for its turn, because the worker is busy.",
    ),
    "no_worker": Words(
        'No worker has taken it from the queue "{cause}". If none is running: perdure worker',
        "No worker has picked it up yet. It goes on as soon as one does.",
    ),
    "store_outage": Words(
        "Its worker waits for the store: {cause}",
        "Its worker cannot reach the database. It goes on as soon as that is back.",
    ),
    "no_temporal": Words(
        "Temporal cannot be reached, so this is the store's last word. See: perdure doctor",
        "The service that drives runs cannot be reached, so this is the last that is known.",
    ),
    "broken": Words(
        "Its workflow task keeps failing. See the worker's log, and docs/operating/upgrades.md.",
        "It cannot go on, because of a fault in its worker. Tell whoever looks after Perdure.",
    ),
}
