"""The exceptions that users catch and raise."""


class PerdureError(Exception):
    """Wrong usage or set-up. The message says what happened and what to do."""

    code = "invalid"
    """For programs, beside the message in a command's JSON."""


class NotFound(PerdureError):
    """There is no run, schedule, trigger, batch, token or memory of that name."""

    code = "not_found"


class Unavailable(PerdureError):
    """The store or Temporal is out of reach. Try again later."""

    code = "unavailable"


class NotDelivered(PerdureError):
    """The run is in no state to take this command."""

    code = "refused"


class Forbidden(NotDelivered):
    """This person may not do that: they lack a role, or their token does not reach so far."""

    code = "forbidden"


class Refused(NotDelivered):
    """A command's refusal. `why` is for anyone, and `advice` tells a terminal's user what to type."""

    def __init__(self, why: str, advice: str = "") -> None:
        super().__init__(why, advice)
        self.why, self.advice = why, advice

    def __str__(self) -> str:
        return f"Not delivered: {self.why} {self.advice}".strip()


class ToolError(Exception):
    """Raise this in a tool to give the model exactly this message as an error."""


class TryAgain(ToolError):
    """Raise this in a `read` or `idempotent` tool for a transient fault. The call is retried."""


class NotHappened(ToolError):
    """Raise this in any tool or `reconcile` hook when the effect certainly did not happen. The call is retried."""


class OutcomeUnknown(ToolError):
    """Raise this in a `once` tool that cannot tell whether its effect happened. `reconcile` or a person settles it."""
