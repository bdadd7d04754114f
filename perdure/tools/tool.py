"""`@tool`: a function, its schema, and what it promises about its effect."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args, overload

import docstring_parser
import pydantic_core
from pydantic import BaseModel

from perdure.agent.table import seconds_between_calls
from perdure.errors import ToolError
from perdure.models.schemas import with_defaults
from perdure.protocol.budget import Usage
from perdure.protocol.people import check_role
from perdure.protocol.quotas import Quota, ToolLimit, read_quotas
from perdure.protocol.state import Call
from perdure.protocol.text import parse_seconds, preview
from perdure.protocol.transcript import Effect
from perdure.protocol.values import Json, digest
from perdure.snapshots.reach import Reach
from perdure.store.runs import RunContext
from perdure.tools.waiting import WaitFor

from . import signatures
from .running import Items, called, drained
from .targets import Target

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
UserEffect = Literal["read", "idempotent", "once"]
Grounded = Sequence[str] | Mapping[str, Sequence[str]]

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
    spent: Usage = field(default_factory=Usage)
    """What the call has paid a model."""
    has_model: bool = True
    """Whether one will read the result. An application has none."""
    original: Path | None = None
    """The real workspace, if the call works in a rehearsal's copy of it."""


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
    labels: Mapping[str, str] = field(default_factory=dict)
    """The run's labels. The model can neither see nor change them."""
    deps: Any = None
    """What was given to `serve` as `deps`, such as a connection pool."""
    submitter: str | None = None
    """Who submitted the run or, for a person's own call, that person."""
    submitter_verified: bool = False
    """Whether that name came with a token. If not, it is only claimed."""
    approver: str | None = None
    """Who approved this call, if anyone did."""
    approver_verified: bool = False
    """Always true for a tool that has `approvers`."""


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
    approvers: Sequence[str] = ()
    limit: ToolLimit = ()
    timeout_seconds: float | None = DEFAULT_TIMEOUT_SECONDS
    rate: str | None = None
    reuse: bool | None = None
    grounded: Grounded = ()
    untrusted: list[str] | bool | None = None
    key: Function | None = None
    reconciler: Function | None = None
    rehearser: Function | None = None
    parameters: type[BaseModel] | None = None
    """Turns JSON arguments into the function's types. Without it, the function gets the JSON."""
    runs_detached: bool = False
    """Whether the work goes on without the worker, and the reconciler can attach to it again."""
    is_local: bool = False
    """Whether one call says little about the next, as with commands. Only the same call counts as a repeat."""
    place: str = ""
    """The settings that say where it acts, such as the workspace or a server's address."""
    guard: Callable[[Json, Path], GuardVerdict] | None = None
    """Judges a call from its arguments and the workspace, before it runs."""
    targets: Callable[[Json, Path], Iterable[Target]] | None = None
    """Tells whom or where a call reaches outside the workspace, if the general rule would be wrong about that."""
    reach: Callable[[Json, Path, RunContext], Reach] | None = None
    """Tells which files a call names, from its arguments and the workspace."""
    last_check: Callable[[Json, Path, Holds | None], list[str]] | None = None
    """Why a call needs approval, judged just before it runs, from the snapshot of that moment or from having none."""
    is_confined: Callable[[Json, Path], bool] | None = None
    """Whether a call changes nothing but the workspace, so that a rehearsal may make it in a copy of that."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """On a method, `shop.refund` is a tool of that object's, and so are its hooks and its approval rule."""
        needs_object = signatures.is_method(self.function) and not isinstance(self.function, classmethod)
        if needs_object and instance is None:
            raise AttributeError(f"the tool {self.name} is a method. Take it from an object, not from its class")

        def bind(hook: Any) -> Any:
            is_unbound = isinstance(hook, staticmethod) or signatures.is_method(hook)
            return hook.__get__(instance, owner) if is_unbound else hook

        bound = {name: bind(getattr(self, name)) for name in ("function", "reconciler", "rehearser", "approval", "key")}
        return self if all(hook is getattr(self, name) for name, hook in bound.items()) else replace(self, **bound)

    def reconcile(self, hook: F) -> F:
        """Declare how to find out what became of an interrupted call.

        The hook takes the tool's arguments. It returns the result, or `None` if it cannot tell, or raises
        `NotHappened`.
        """
        self.reconciler = hook
        return hook

    def rehearse(self, hook: F) -> F:
        """Declare what a rehearsal is told in place of the result. The hook takes the tool's arguments.

        It must change nothing. It may raise `ToolError` for a call that would fail.
        """
        self.rehearser = hook
        return hook

    @property
    def is_built_in(self) -> bool:
        """For a tool with an effect. Only Perdure's own name their targets themselves."""
        return self.targets is not None

    @property
    def sources(self) -> dict[str, Sequence[str] | None]:
        """Each grounded parameter, with the tools that its values must come from if any are named."""
        if not isinstance(self.grounded, Mapping):
            return dict.fromkeys(self.grounded)
        return {name: [tools] if isinstance(tools, str) else tools for name, tools in self.grounded.items()}

    @property
    def source_tools(self) -> list[str]:
        """All those that `grounded` names."""
        return [name for names in self.sources.values() for name in names or ()]

    @cached_property
    def quotas(self) -> list[Quota]:
        """Each amount of its `limit`."""
        return read_quotas(self.limit)

    def why_unmeasured(self, arguments: Json) -> str:
        """Why a call cannot be counted against the limit. Empty if it can."""
        try:
            for quota in self.quotas:
                quota.amount_in(self.with_defaults(arguments))
        except ValueError as error:
            return str(error)
        return ""

    @cached_property
    def version(self) -> str:
        """Changes with what the model is told of the tool, and with all else that decides what a call does."""
        bound = signatures.bound_values(self.function)
        return digest(self.description, self.schema, self.effect, self.place, bound, chars=8)

    def with_defaults(self, arguments: Json) -> Json:
        """The arguments as the function will get them, for a person to read."""
        filled: Json = with_defaults(arguments, self.schema, self.schema)
        return filled

    def defaults_for(self, arguments: Json) -> Json:
        """What the function gets for those that are left out."""
        return {name: value for name, value in self.with_defaults(arguments).items() if name not in arguments}

    def with_made_defaults(self, arguments: Json) -> Json:
        """A `default_factory` may give something else by the time that the call is approved, so it is asked now."""
        if not self.parameters:
            return arguments
        parsed = self.parameters.model_validate_json(pydantic_core.to_json(arguments))
        made = {name for name, info in self.parameters.model_fields.items() if info.default_factory}
        with suppress(ValueError):  # JSON cannot hold every value.
            dumped = parsed.model_dump(mode="json", by_alias=True, include=made)
            filled = dumped | arguments
            if self.parameters.model_validate_json(pydantic_core.to_json(filled)).__dict__ == parsed.__dict__:
                return filled
        return arguments

    def keywords(self, arguments: Json) -> Json:
        """The arguments as the function's own types, defaults included. Raises ValueError."""
        if not self.parameters:
            return arguments
        parsed = self.parameters.model_validate_json(pydantic_core.to_json(arguments))
        return {str(info.alias): getattr(parsed, name) for name, info in self.parameters.model_fields.items()}

    async def invoke(self, function: Function, context: ToolContext, arguments: Json) -> Any:
        """Call the tool's function, its key or one of its hooks."""
        keywords = self.keywords(arguments) | dict.fromkeys(signatures.context_names(function), context)
        value, items = await called(function, **keywords), Items()
        try:
            return await drained(value, items)
        except Exception as error:
            if items.found and self.effect == "once" and not isinstance(error, ToolError | WaitFor):
                raise StoppedHalfway(f"{error!r}, after it had given: {preview(str(items.found), 2000)}") from error
            raise


def always(*_: object) -> bool:
    return True


class StoppedHalfway(Exception):
    """A generator failed after its first item. So it had got under way, even if the error is a `ValueError`."""


@overload
def tool(function: Function, /) -> Tool: ...
@overload
def tool(
    *,
    effect: UserEffect = "once",
    approval: bool | Callable[..., object] = False,
    approvers: Sequence[str] = (),
    limit: ToolLimit = (),
    timeout: float | str = DEFAULT_TIMEOUT_SECONDS,
    rate: str | None = None,
    reuse: bool | None = None,
    name: str | None = None,
    grounded: Grounded = (),
    untrusted: Sequence[str] | bool | None = None,
    key: Callable[..., object] | None = None,
) -> Callable[[Function], Tool]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    effect: UserEffect = "once",
    approval: bool | Callable[..., object] = False,
    approvers: Sequence[str] = (),
    limit: ToolLimit = (),
    timeout: float | str = DEFAULT_TIMEOUT_SECONDS,
    rate: str | None = None,
    reuse: bool | None = None,
    name: str | None = None,
    grounded: Grounded = (),
    untrusted: Sequence[str] | bool | None = None,
    key: Callable[..., object] | None = None,
) -> Tool | Callable[[Function], Tool]:
    """Make a function, a method or any other callable a tool. Its signature and docstring give the schema.

    Args:
        effect: `read` and `idempotent` calls may be repeated. A `once` call never is, unless it did not happen.
        approval: Whether a person must approve each call, or a rule that takes the arguments by name, and perhaps
            the context. A text that it returns is shown as the reason.
        approvers: Roles. Each call then needs the approval of someone who has one, and who did not ask for it.
        limit: Such as `{"cents": 500_000, "per": "day"}` or `{"calls": 20, "per": "run"}`, or a list of those.
        timeout: Seconds, or a text such as "30s".
        rate: A limit across all runs and workers, such as "10/s".
        reuse: `True` lets a read that is repeated at once get the last result. `False` is for clocks and polls.
        name: The name that the model sees, if not the function's.
        grounded: The parameters whose values must come from a person or a record. A dict names the tools for each.
        untrusted: The fields of its result that strangers write. `True` means all of it, and `False` none.
        key: Takes the arguments by name, and gives a text. Of all calls with that key, in any run, one takes effect.
    """
    if effect not in get_args(UserEffect):
        raise ValueError(f'effect must be "read", "idempotent" or "once", not {effect!r}')
    if key is not None and (effect != "once" or not callable(key)):
        raise ValueError('key needs effect="once" and a function, such as key=lambda order, **_: f"refund:{order}"')
    if rate:
        seconds_between_calls(rate)
    if not isinstance(untrusted, bool | None):
        untrusted = [untrusted] if isinstance(untrusted, str) else list(untrusted)
    options: Json = {"untrusted": untrusted, "approval": approval, "rate": rate, "reuse": reuse, "key": key}
    options["approvers"] = list(map(check_role, [approvers] if isinstance(approvers, str) else approvers))
    options["limit"] = limit if read_quotas(limit) else ()
    timeout_seconds = parse_seconds(timeout)

    def declare(function: Function) -> Tool:
        declared = from_function(function, effect, name=name, timeout_seconds=timeout_seconds, **options)
        declared.grounded, known = [grounded] if isinstance(grounded, str) else grounded, declared.schema["properties"]
        if unknown := [each for each in declared.grounded if each not in known]:
            raise ValueError(
                f'grounded: "{unknown[0]}" is not a parameter of {declared.name}. It has: {", ".join(known)}'
            )
        return declared

    return declare if function is None else declare(function)


def from_function(function: Function, effect: Effect, *, name: str | None = None, **options: Any) -> Tool:
    """Raises ValueError for what cannot work as a tool."""
    function = function.function if isinstance(function, Tool) else function
    written = function.__func__ if isinstance(function, classmethod | staticmethod) else function
    if not callable(written):
        raise ValueError(f'@tool goes on a function, and {function!r} is none. Name its options, as in name="…"')
    name = name or signatures.name_of(written)
    if not NAME.fullmatch(name):
        raise ValueError(
            f"the tool name {name!r} must be a letter, then up to 63 ASCII letters, digits, _ or -. "
            'Give another with @tool(name="…")'
        )
    if written is function:
        signatures.check_callable(function, name)
    doc = docstring_parser.parse(signatures.doc_of(written))
    parameters, schema = signatures.arguments_model(written, name, {p.arg_name: p.description for p in doc.params})
    returns = f"Returns: {doc.returns.description}" if doc.returns and doc.returns.description else ""
    examples = [f"Example: {example.description}" for example in doc.examples]
    description = "\n".join(filter(None, [doc.description and doc.description.strip(), returns, *examples]))
    return Tool(name, description, schema, function, effect, parameters=parameters, **options)
