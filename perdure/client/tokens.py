"""Tokens."""

from .backend import Backend


class Tokens:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
