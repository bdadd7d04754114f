"""Checks a request against the `anthropic` package's types. Unlike pydantic, it allows no key that they lack."""

import types
import typing
from collections.abc import Iterable

from typing_extensions import get_type_hints, is_typeddict


def fits(body):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming  # It takes seconds.

    return _fits(body, MessageCreateParamsStreaming)


def _fits(value, kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if is_typeddict(kind):
        marked = get_type_hints(kind, include_extras=True)
        required = {name for name, each in marked.items() if typing.get_origin(each) is typing.Required}
        hints = get_type_hints(kind)
        has_keys = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_keys and all(_fits(item, hints[name]) for name, item in value.items())
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is dict:
        return isinstance(value, dict)
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    return isinstance(value, origin or kind)


def blocks(request, kind):
    return [block for turn in request.body["messages"] for block in turn["content"] if block["type"] == kind]


def thoughts(request):
    return [block["thinking"] for block in blocks(request, "thinking")]
