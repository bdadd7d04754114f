"""The name, docstring and parameters of any kind of Python callable, as a model should see them."""

import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

from perdure.protocol.values import Json

Function = Callable[..., Any]
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def name_of(function: Function) -> str:
    """An object is named after its class: `FindOrder()` is `find_order`."""
    if name := getattr(function, "__name__", ""):
        return str(name)
    if isinstance(function, partial):
        return name_of(function.func)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(function).__name__).lower().lstrip("_")


def doc_of(function: Function) -> str:
    if function.__doc__ == partial.__doc__ and isinstance(inner := inspect.unwrap(function), partial):
        return doc_of(inner.func)
    is_object = not hasattr(function, "__name__") and not isinstance(function, partial)
    own = type(function).__call__.__doc__ if is_object else None
    return inspect.cleandoc(own) if own else inspect.getdoc(function) or ""


def is_method(function: object) -> bool:
    """Whether it was written in a class and still lacks its `self` or `cls`."""
    if isinstance(function, classmethod):
        return True
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not scope or scope.endswith("<locals>") or not callable(function) or inspect.isclass(function):
        return False
    return next(iter(_signature(function).parameters), "") in ("self", "cls")


def check_callable(function: Function, name: str) -> None:
    """Raises ValueError for what could be declared, but would not work when called."""
    if is_method(function) and next(iter(_signature(function).parameters)) == "cls":
        raise ValueError(f"the tool {name} is a class method. Put @tool above @classmethod")
    if _is_context_manager(function):
        raise ValueError(f"the tool {name} is a context manager, so a call would run none of it")


def _is_context_manager(function: Function) -> bool:
    written = inspect.unwrap(function)
    is_generator = inspect.isgeneratorfunction(written) or inspect.isasyncgenfunction(written)
    return is_generator and getattr(function, "__globals__", None) is vars(contextlib)


def context_names(function: Function) -> list[str]:
    """The parameters that take the `ToolContext`."""

    def takes_context(parameter: inspect.Parameter) -> bool:
        if parameter.annotation is parameter.empty:
            return parameter.name == "context"
        return bool(re.search(r"\bToolContext\b", str(parameter.annotation)))

    return [parameter.name for parameter in _open_parameters(function) if takes_context(parameter)]


def arguments_model(function: Function, name: str, descriptions: dict[str, str | None]) -> tuple[type[BaseModel], Json]:
    """With its JSON Schema. Raises ValueError for a parameter that a model could not fill in."""
    skipped = context_names(function)
    fields: dict[str, Any] = {}
    for number, parameter in enumerate(_open_parameters(function)[is_method(function) :]):
        if parameter.kind not in _NAMED:
            hint = ". If a decorator hides them, give it functools.wraps" * (parameter.kind is parameter.VAR_POSITIONAL)
            raise ValueError(f"the tool {name} needs named parameters, and {parameter} is not one{hint}")
        if parameter.name not in skipped:
            described: Json = {"description": text} if (text := descriptions.get(parameter.name)) else {}
            # By alias, so that a parameter may be called `json`, `schema` or `_id`.
            annotated = Annotated[_type_of(parameter, function, name), Field(alias=parameter.name, **described)]  # type: ignore[valid-type]
            fields[f"field_{number}"] = (annotated, ... if parameter.default is parameter.empty else parameter.default)
    try:
        model: type[BaseModel] = create_model(name_of(function), __config__=ConfigDict(extra="forbid"), **fields)
        return model, model.model_json_schema()
    except PydanticUserError as error:
        raise ValueError(
            f"the tool {name} has a parameter that JSON cannot give. {str(error).partition('. ')[0].splitlines()[0]}. "
            "Annotate it with another type, or bind it with functools.partial"
        ) from None


def returned_fields(function: Function, but: type) -> list[str]:
    """Those of a dataclass, a typed dict or a pydantic model, if it says that it returns one."""
    with contextlib.suppress(ValueError, TypeError, PydanticUserError):
        returned = inspect.Parameter("it", _NAMED[0], annotation=_signature(function).return_annotation)
        kind = _type_of(returned, function, "")
        schema = {} if kind is but else TypeAdapter(kind).json_schema(mode="serialization")
        return [name for name in schema.get("properties", ()) if name.isidentifier()]
    return []


def bound_values(function: Function) -> list[str]:
    """The plain values that partials have bound. An object's text may differ from one worker to the next."""
    given = (item for each in _partials(function) for item in (*enumerate(each.args), *each.keywords.items()))
    return [f"{name}={value!r}" for name, value in given if isinstance(value, str | int | float | None)]


def _open_parameters(function: Function) -> list[inspect.Parameter]:
    """What a partial has bound, such as a customer or a key, is not the model's to see or change."""
    bound = {name for each in _partials(function) for name in each.keywords}
    return [parameter for parameter in _signature(function).parameters.values() if parameter.name not in bound]


def _partials(function: Function) -> Iterator["partial[Any]"]:
    while isinstance(function := inspect.unwrap(function, stop=lambda each: isinstance(each, partial)), partial):
        yield function
        function = function.func


def _signature(function: Function) -> inspect.Signature:
    """That of the function inside any decorators, unless a decorator asks for other parameters."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    if isinstance(function, partial):  # It may have been given the `__wrapped__` of its function.
        return inspect.signature(partial(function.func, *function.args, **function.keywords), **options)
    inner = inspect.signature(function, **options)
    if not hasattr(function, "__wrapped__") or not hasattr(function, "__code__"):
        return inner
    outer = inspect.signature(function, follow_wrapped=False, **options)
    is_named = all(parameter.kind in _NAMED for parameter in outer.parameters.values())
    return outer if is_named and outer.parameters.keys() != inner.parameters.keys() else inner


def _type_of(parameter: inspect.Parameter, function: Function, name: str) -> Any:
    """Only this annotation is evaluated, so the others may name what is imported for type checkers alone."""
    if parameter.annotation is parameter.empty:
        return Any
    written = _as_written(function)
    names = getattr(written, "__globals__", None) or vars(sys.modules[written.__module__])
    generics = {each.__name__: each for each in getattr(written, "__type_params__", ())}
    try:
        holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
        return get_type_hints(holder, names, generics, include_extras=True)["it"]
    except NameError as error:
        raise ValueError(
            f"the tool {name} needs the type of {parameter.name} when it runs, but {error}. "
            "Import or define it at the top of the file, outside `if TYPE_CHECKING`"
        ) from None


def _as_written(function: Function) -> Function:
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _as_written(function.func)
    return function if hasattr(function, "__name__") else _as_written(type(function).__call__)
