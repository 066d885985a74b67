"""What a person has typed or marked on a page and not yet sent, kept on this machine between launches."""

import json
import re
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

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

    @classmethod
    def at(cls, home: Path, stack: str) -> Self:
        return cls(home / "drafts.sqlite", stack)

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

    def forget(self, project: str, uris: Collection[str] | None) -> None:
        """Removes a project's drafts that are about these images or name their files, or for None all."""
        if not self.file.exists():
            return
        pages = re.compile(rf"/projects/{project}(/.*)?|/runs/{project}-[0-9a-f]+(/.*)?")
        files = {uri.rpartition("/")[2] for uri in uris or ()}

        def is_erased(name: str, value: object) -> bool:
            return uris is None or name in uris or (isinstance(value, str) and any(f in value for f in files))

        with self._open() as database:
            rows = database.execute(
                "SELECT rowid, page, name, value FROM drafts_1 WHERE stack = ?", [self.stack]
            )
            gone = [
                (row,)
                for row, page, name, value in rows
                if pages.fullmatch(page) and is_erased(name, json.loads(value))
            ]
            database.executemany("DELETE FROM drafts_1 WHERE rowid = ?", gone)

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
