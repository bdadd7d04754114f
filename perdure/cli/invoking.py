"""Making a command of a function. It may be async, and take the `Client`, or a group of options as one dict."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, get_type_hints, is_typeddict

import typer

from perdure.protocol.options import Flag
from perdure.protocol.run_labels import labels_from


def as_command(function: Callable[..., Any]) -> Callable[..., None]:
    """What the function returns is the exit code."""
    parameters = dict(inspect.signature(function).parameters)
    takes_client = bool(parameters.pop("client", None))
    groups = {name: list(_flags(each.annotation)) for name, each in parameters.items() if is_typeddict(each.annotation)}

    async def with_client(given: dict[str, Any]) -> Any:
        from perdure.client import Client

        async with await Client.connect() as client:
            return await function(client, **given)

    def command(**given: Any) -> None:
        for name, flags in groups.items():
            values = {flag.name: given.pop(flag.name) for flag in flags}
            given[name] = {key: _read(key, value) for key, value in values.items() if value is not None}
        done: Any = with_client(given) if takes_client else function(**given)
        raise typer.Exit((asyncio.run(done) if inspect.iscoroutine(done) else done) or 0)

    flat = [each for name, parameter in parameters.items() for each in groups.get(name, [parameter])]
    signature = inspect.Signature([each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in flat])
    command.__doc__, command.__annotations__ = function.__doc__, {each.name: each.annotation for each in flat}
    command.__signature__ = signature  # type: ignore[attr-defined]
    return command


def _flags(group: type) -> Iterator[inspect.Parameter]:
    for name, hint in get_type_hints(group, include_extras=True).items():
        for flag in (each for each in getattr(hint, "__metadata__", ()) if isinstance(each, Flag)):
            option = typer.Option(flag.name, metavar=flag.metavar, help=flag.help)
            kind, default = (bool, False) if flag.kind is bool and "/" not in flag.name else (flag.kind | None, None)
            yield inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
            )


def _read(name: str, value: Any) -> Any:
    return labels_from(value) if name == "labels" else agent_name(value) if name == "agent" else value


def agent_name(given: str | None) -> str | None:
    from perdure.agent import load_agent

    return load_agent(Path(given)).name if given and given.endswith((".toml", ".py")) else given
