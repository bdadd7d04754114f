"""Schedules."""

from .backend import Backend


class Schedules:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
