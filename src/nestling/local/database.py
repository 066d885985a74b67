"""One SQLite file shared by the daemon's threads."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nestling.core.errors import NestlingError

# A file of more pages than this takes too long to rewrite within a request.
_FEW_PAGES = 4096


class Database:
    def __init__(self, path: Path, *migrations: str) -> None:
        """Each migration is the script that makes the next format, and the first makes format 1."""
        self._lock = threading.RLock()
        self._has_remains = False
        self._connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        if (found := self.query("PRAGMA user_version")[0][0]) > len(migrations):
            raise NestlingError(f"{path} has format {found}. Use the version of nestling that made it.")
        # A commit in this mode outlives the process at once, and a power cut never corrupts the file.
        self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        for number, script in enumerate(migrations[found:], found + 1):
            self._connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")

    def query(self, statement: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, values).fetchall()

    def purge(self) -> None:
        """Rid the file and its write-ahead log of deleted rows: now, or in a large file at `finish_purge`."""
        self._has_remains = True
        if self.query("PRAGMA page_count")[0][0] <= _FEW_PAGES:
            self.finish_purge()

    def finish_purge(self) -> None:
        # `secure_delete` would miss the copies of a row that were left behind as its page was split.
        with self._lock, suppress(sqlite3.OperationalError):  # On a full disk it is tried again later.
            if self._has_remains:
                self._connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
                self._has_remains = False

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
