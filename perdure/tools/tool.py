"""`@tool`: a function, its schema, and what it promises about its effect."""

import asyncio
import contextvars
import inspect
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_type_hints, overload

import docstring_parser
import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, create_model

from perdure.agent.settings import seconds_between_calls
from perdure.protocol.state import Call
from perdure.protocol.text import parse_seconds
from perdure.protocol.transcript import Effect
from perdure.protocol.values import Json
from perdure.store.runs import RunContext

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
UserEffect = Literal["read", "idempotent", "once"]

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
DEFAULT_TIMEOUT_SECONDS = 300


@dataclass
class Internals:
    """What built-in tools need beyond the public context."""

    run: RunContext
    call: Call
    scratch: Path
    """A folder of this call's on this host. It is removed once the result is recorded."""
    seconds_left: float | None = None
    note: str | None = None
    """What an earlier attempt noted just before its effect."""
    keep_note: Callable[[str], None] = lambda _: None
    max_result_tokens: int = 8000
    """A longer result is clipped."""
    seen: dict[str, str] = field(default_factory=dict)
    """What the tool puts here is kept as `Result.seen`."""


@dataclass
class ToolContext:
    """A tool gets this by naming the type on one of its parameters. The model never sees that parameter."""

    call_key: str
    """The same on every attempt of this call, and on no other call. Use it as an idempotency key."""
    call_id: str
    run_id: str
    workspace: Path
    attempt: int
    internals: Internals = field(repr=False)
    stopped: threading.Event = field(default_factory=threading.Event)
    """Set when the call should end. A thread cannot be cancelled, so a long sync tool should check it."""


@dataclass
class GuardVerdict:
    """What a tool's guard finds in one call's arguments."""

    blocked: str = ""
    """Why the call must never run."""
    risks: list[str] = field(default_factory=list)
    """Why it needs approval."""
    mistake: str = ""
    """Why it could not work as it is written. The model is told, and no person is asked."""


Holds = Callable[[Path], bool]
"""Whether a snapshot holds the file or link at this absolute path, with its present content."""


@dataclass
class Tool:
    """What `@tool` makes of a function. Calling it calls the function."""

    name: str
    description: str
    schema: Json
    function: Function
    effect: Effect = "once"
    approval: bool | Callable[..., object] = False
    timeout_seconds: float | None = DEFAULT_TIMEOUT_SECONDS
    rate: str | None = None
    reuse: bool = True
    reconciler: Function | None = None
    parameters: type[BaseModel] | None = None
    """Turns JSON arguments into the function's types. Without it, the function gets the JSON."""
    runs_detached: bool = False
    """Whether the work goes on without the worker, and the reconciler can attach to it again."""
    guard: Callable[[Json, Path], GuardVerdict] | None = None
    """Judges a call from its arguments and the workspace, before it runs."""
    last_check: Callable[[Json, Path, Holds | None], list[str]] | None = None
    """Why a call needs approval, judged just before it runs, from the snapshot of that moment or from having none."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def reconcile(self, hook: F) -> F:
        """Declare how to find out what became of an interrupted call.

        The hook takes the tool's arguments. It returns the result, or `None` if it cannot tell, or raises
        `NotHappened`.
        """
        self.reconciler = hook
        return hook

    def keywords(self, arguments: Json) -> Json:
        """The arguments as the function's own types, defaults included. Raises ValueError."""
        if not self.parameters:
            return arguments
        parsed = self.parameters.model_validate_json(pydantic_core.to_json(arguments))
        return {str(info.alias): getattr(parsed, name) for name, info in self.parameters.model_fields.items()}

    async def invoke(self, function: Function, context: ToolContext, arguments: Json) -> Any:
        """Call the tool's function or its reconciler."""
        keywords = self.keywords(arguments) | dict.fromkeys(_context_names(function), context)
        return await call_any(function, **keywords)


async def call_any(function: Function, /, *args: Any, **keywords: Any) -> Any:
    """Await an async function, or run a sync one in a thread that cannot keep the process from ending."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **keywords)
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*args, **keywords))
        except StopIteration as error:  # A future cannot carry this one.
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    value = await asyncio.wrap_future(future)
    return await value if inspect.isawaitable(value) else value


@overload
def tool(function: Function, /) -> Tool: ...
@overload
def tool(
    *,
    effect: UserEffect = "once",
    approval: bool | Callable[..., object] = False,
    timeout: float | str = DEFAULT_TIMEOUT_SECONDS,
    rate: str | None = None,
    reuse: bool = True,
    name: str | None = None,
) -> Callable[[Function], Tool]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    effect: UserEffect = "once",
    approval: bool | Callable[..., object] = False,
    timeout: float | str = DEFAULT_TIMEOUT_SECONDS,
    rate: str | None = None,
    reuse: bool = True,
    name: str | None = None,
) -> Tool | Callable[[Function], Tool]:
    """Make a function a tool. Its signature and docstring give the schema.

    Args:
        effect: `read` and `idempotent` calls may be repeated. A `once` call never is, unless it did not happen.
        approval: Whether a person must approve each call, or a predicate that takes the arguments by name.
        timeout: Seconds, or a text such as "30s".
        rate: A limit across all runs and workers, such as "10/s".
        reuse: Whether a read that is repeated at once may get the last result. Turn it off for clocks and polls.
        name: The name that the model sees, if not the function's.
    """
    if effect not in get_args(UserEffect):
        raise ValueError(f'effect must be "read", "idempotent" or "once", not {effect!r}')
    if rate:
        seconds_between_calls(rate)
    options = {"approval": approval, "timeout_seconds": parse_seconds(timeout), "rate": rate, "reuse": reuse}

    def declare(function: Function) -> Tool:
        return from_function(function, effect, name=name, **options)

    return declare(function) if function else declare


def from_function(function: Function, effect: Effect, *, name: str | None = None, **options: Any) -> Tool:
    name = name or function.__name__
    if not NAME.fullmatch(name):
        raise ValueError(f"the tool name {name!r} must be a letter, then up to 63 ASCII letters, digits, _ or -")
    doc = docstring_parser.parse(inspect.getdoc(function) or "")
    parameters = _parameters(function, {param.arg_name: param.description for param in doc.params})
    returns = f"Returns: {doc.returns.description}" if doc.returns and doc.returns.description else ""
    examples = [f"Example: {example.description}" for example in doc.examples]
    description = "\n".join(filter(None, [doc.description and doc.description.strip(), returns, *examples]))
    return Tool(name, description, parameters.model_json_schema(), function, effect, parameters=parameters, **options)


def _parameters(function: Function, descriptions: dict[str, str | None]) -> type[BaseModel]:
    hints, skipped = get_type_hints(function, include_extras=True), _context_names(function)
    fields: dict[str, Any] = {}
    for number, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"the tool {function.__name__} needs named parameters, and {parameter} is not one")
        if name not in skipped:
            # By alias, so that a parameter may be called `json`, `schema` or `_id`.
            described: Json = {"description": descriptions[name]} if descriptions.get(name) else {}
            hint = Annotated[hints.get(name, Any), Field(alias=name, **described)]  # type: ignore[valid-type]
            fields[f"field_{number}"] = (hint, ... if parameter.default is parameter.empty else parameter.default)
    return create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)


@lru_cache(1024)
def _context_names(function: Function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [
        parameter.name
        for parameter in parameters
        if parameter.annotation is ToolContext
        or str(parameter.annotation).rpartition(".")[2] == "ToolContext"
        or (parameter.name == "context" and parameter.annotation is parameter.empty)
    ]
