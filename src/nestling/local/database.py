"""One SQLite file shared by the daemon's threads."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nestling.core.errors import NestlingError

FORMAT = 1


class Database:
    def __init__(self, path: Path, schema: str) -> None:
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        if (found := self.query("PRAGMA user_version")[0][0]) not in (0, FORMAT):
            raise NestlingError(f"{path} has format {found}. Use the version of nestling that made it.")
        # A commit in this mode outlives the process at once, and a power cut never corrupts the file.
        self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if not found:
            self._connection.executescript(f"BEGIN; {schema}; PRAGMA user_version = {FORMAT}; COMMIT;")

    def query(self, statement: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Everything inside happens together, with no other thread in between. Transactions may nest."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield
