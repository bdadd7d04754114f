"""Batches."""

from .backend import Backend


class Batches:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
