"""What an exception from a tool means: whether to try again, and whether its effect may have happened."""

import dis
import inspect

import httpx2

from perdure.errors import NotHappened, OutcomeUnknown, ToolError, TryAgain
from perdure.tools.tool import Tool

_TRANSIENT = (TryAgain, NotHappened, OutcomeUnknown, TimeoutError, ConnectionError, httpx2.TransportError)
_TRANSIENT_NAMES = {"ConnectionError", "Timeout", "TransportError", "ClientConnectionError", "APIConnectionError"}
"""The same faults in requests, httpx, aiohttp and API clients, which share no base class with Python's."""


def is_transient(error: BaseException | None) -> bool:
    if isinstance(error, OSError) and isinstance(reason := getattr(error, "reason", None), OSError):
        error = reason  # urllib wraps them.
    return isinstance(error, _TRANSIENT) or any(kind.__name__ in _TRANSIENT_NAMES for kind in type(error).__mro__)


def message_of(error: BaseException) -> str:
    if isinstance(error, TimeoutError) and not str(error):
        return "The call timed out."
    return str(error) if isinstance(error, ToolError) and str(error) else f"{type(error).__name__}: {error}".strip(": ")


def is_own_word(error: BaseException, tool: Tool) -> bool:
    """Whether the tool itself said that it did nothing: by `ToolError`, or by refusing a value in its own file.

    Anything else may have come after the effect: a library's error, a bug, a failed `assert`, or an error that the
    tool raised in place of one of those.
    """
    if isinstance(error, ToolError):
        return isinstance(error, NotHappened) or not is_transient(error)
    if not isinstance(error, ValueError | LookupError) or error.__context__ or error.__cause__:
        return False
    if not (last := error.__traceback__):
        return False
    while last.tb_next:
        last = last.tb_next
    frame = last.tb_frame
    is_raise = dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and frame.f_globals.get("__name__") == getattr(inspect.unwrap(tool.function), "__module__", None)
