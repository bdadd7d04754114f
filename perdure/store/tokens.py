"""Tokens."""

from .database import Database


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database
