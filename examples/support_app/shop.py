"""The shop's own data, which the agent reaches only through its tools."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

TABLES = """
    CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT, status TEXT);
    CREATE TABLE IF NOT EXISTS refunds (order_id TEXT, dollars INTEGER);
    INSERT OR IGNORE INTO orders VALUES ('17', 'customer-42', 'lost in the post');
"""


class Shop:
    def __init__(self, file: Path) -> None:
        self.file = file
        with closing(sqlite3.connect(file, timeout=30)) as database:
            database.executescript(TABLES)

    def status(self, customer: str, order_id: str) -> str | None:
        query = "SELECT status FROM orders WHERE customer = ? AND id = ?"
        rows = self.execute(query, customer, order_id)
        return rows[0][0] if rows else None

    def refunded(self, order_id: str) -> int:
        rows = self.execute("SELECT dollars FROM refunds WHERE order_id = ?", order_id)
        return sum(dollars for (dollars,) in rows)

    def pay_back(self, order_id: str, dollars: int) -> None:
        """It stands for a payment service, which pays as often as it is asked."""
        self.execute("INSERT INTO refunds VALUES (?, ?)", order_id, dollars)

    def execute(self, statement: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self.file, timeout=30)) as database, database:
            return database.execute(statement, values).fetchall()
