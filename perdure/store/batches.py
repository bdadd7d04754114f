"""Batches."""

from .database import Database


class Batches:
    def __init__(self, database: Database) -> None:
        self._database = database
