"""The shop's own database, with made-up orders."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

ORDERS = [("c-1", "A-1", 1200), ("c-1", "A-2", 9000), ("c-2", "B-1", 450)]


class Shop:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.query("CREATE TABLE IF NOT EXISTS orders (customer, number PRIMARY KEY, cents)")
        self.query("CREATE TABLE IF NOT EXISTS refunds (reference, customer, number, cents)")
        for order in ORDERS:
            self.query("INSERT OR IGNORE INTO orders VALUES (?, ?, ?)", *order)

    def query(self, statement: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._path)) as database, database:
            return database.execute(statement, values).fetchall()
