"""Schedules."""

from .database import Database


class Schedules:
    def __init__(self, database: Database) -> None:
        self._database = database
