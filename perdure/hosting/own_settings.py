"""A user's own settings for Temporal: a payload codec, interceptors and plugins, from one Python file."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from temporalio import client, worker
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes, PayloadCodec
from temporalio.plugin import SimplePlugin

from perdure.errors import PerdureError
from perdure.protocol.payloads import DATA_CONVERTER

VARIABLE = "PERDURE_TEMPORAL_SETTINGS"
_LISTS = {"interceptors": client.Interceptor | worker.Interceptor, "plugins": client.Plugin | worker.Plugin}


@dataclass
class OwnSettings:
    client_plugins: list[client.Plugin]
    """Those that are also a worker's reach it through the client."""
    worker_plugins: list[worker.Plugin]


def own_settings() -> OwnSettings | None:
    if not (name := os.environ.get(VARIABLE)):
        return None
    from perdure.agent.loading import load_module

    if not (path := Path(name).expanduser()).is_absolute():  # Else it would be another file in each folder.
        raise PerdureError(f"{VARIABLE} must be an absolute path, such as {path.absolute()}.")
    given = vars(load_module(path))
    if not given.keys() & {"codec", *_LISTS}:
        raise PerdureError(f"{path} defines none of `codec`, `interceptors` and `plugins`.")
    if not isinstance(codec := given.get("codec"), PayloadCodec | None):
        raise PerdureError(f"{path}: `codec` must be an instance of Temporal's PayloadCodec, or None.")
    interceptors, plugins = (_listed(path, key, given.get(key, [])) for key in _LISTS)

    def converter(theirs: DataConverter | None) -> DataConverter:
        """A plugin may bring a codec, but values keep Perdure's form. A failure's message may quote a task."""
        if codec and theirs and theirs.payload_codec:
            raise PerdureError(f"{path} has a `codec`, and a plugin that brings another. Leave one out.")
        ours = replace(theirs or DATA_CONVERTER, payload_converter_class=DATA_CONVERTER.payload_converter_class)
        if not (chosen := codec or ours.payload_codec):
            return ours
        return replace(ours, payload_codec=chosen, failure_converter_class=DefaultFailureConverterWithEncodedAttributes)

    last = SimplePlugin("perdure", data_converter=converter, interceptors=interceptors)
    return OwnSettings(
        [*(each for each in plugins if isinstance(each, client.Plugin)), last],
        [each for each in plugins if not isinstance(each, client.Plugin)],
    )


def _listed(path: Path, key: str, value: object) -> list[Any]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, _LISTS[key]) for each in value):
        raise PerdureError(f"{path}: `{key}` must be a list of Temporal's {key}, as instances and not classes.")
    return list(value)
