"""What a person has typed or marked on a page and not yet sent, kept on this machine between launches."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from nestling.core.errors import NestlingError

KEPT_FOR = timedelta(days=30)
# The table's name holds the format's version. A draft can name an image, so a deleted one is overwritten.
_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS drafts_1 (stack, page, name, value, time, PRIMARY KEY (stack, page, name));
"""


@dataclass(frozen=True)
class Drafts:
    """JSON values by page and name. Each is written by itself, so two tabs can share a page."""

    file: Path
    stack: str

    def of(self, page: str) -> dict[str, Any]:
        if not self.file.exists():
            return {}
        with self._open() as database:
            query = "SELECT name, value FROM drafts_1 WHERE stack = ? AND page = ? ORDER BY time"
            return {name: json.loads(value) for name, value in database.execute(query, (self.stack, page))}

    def update(self, page: str, values: Mapping[str, Any]) -> None:
        """A value of None removes that draft."""
        rows = [(self.stack, page, name, json.dumps(value), time.time()) for name, value in values.items()]
        with self._open() as database:
            database.executemany("INSERT OR REPLACE INTO drafts_1 VALUES (?, ?, ?, ?, ?)", rows)
            oldest = time.time() - KEPT_FOR.total_seconds()
            database.execute("DELETE FROM drafts_1 WHERE value = 'null' OR time < ?", (oldest,))

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.file)) as database, database:
                database.executescript(_SCHEMA)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise NestlingError(
                f"{self.file} cannot be used: {error}. Delete it, or free some space."
            ) from error
