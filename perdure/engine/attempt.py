"""One attempt of an activity, and what earlier attempts hand down to it."""

import random
from dataclasses import dataclass

from perdure.protocol.activities import HeartbeatDetails
from perdure.protocol.budget import Usage
from perdure.protocol.limits import MAX_ATTEMPTS


class Retry(Exception):
    """Asks Temporal for another attempt."""

    def __init__(self, cause: str, delay_seconds: float) -> None:
        super().__init__(cause)
        self.delay_seconds = delay_seconds


@dataclass
class Attempt:
    number: int
    details: HeartbeatDetails
    first_pause_seconds: float
    is_interrupted: bool = False
    """Whether the workflow has cancelled it, which it does only for a person."""

    @property
    def lost_in_a_row(self) -> int:
        """How many attempts just before this one died with their worker."""
        return self.number - 1 - self.details.accounted

    @property
    def is_last(self) -> bool:
        return self.number >= MAX_ATTEMPTS

    @property
    def is_past_limit(self) -> bool:
        """Whether the last attempt has been, and died with its worker."""
        return self.number > MAX_ATTEMPTS

    def pay(self, usage: Usage) -> None:
        self.details.paid += usage

    def account_for_lost(self) -> int:
        """How many lost attempts have yet to be paid for. From now on they count as paid."""
        lost, self.details.accounted = self.lost_in_a_row, self.number - 1
        return lost

    def retry(self, cause: str, at_least_seconds: float = 0) -> Retry:
        """After 1, 2, 4 and 8 first pauses, plus a little, so that runs that failed together do not retry together."""
        self.details.accounted = self.number
        pause = max(at_least_seconds, self.first_pause_seconds * 2 ** (self.number - 1))
        return Retry(cause, pause * random.uniform(1, 1.1))

    def pass_on(self, cause: str, delay_seconds: float) -> Retry:
        self.details.skipped += 1
        return Retry(cause, delay_seconds)
