"""SageMaker's records, on disk before any call is acknowledged.

A record holds what Describe returns, and fields with a leading underscore that never leave the service.
"""

import json
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from nestling.local.database import Database
from nestling.local.messages import Document
from nestling.local.sagemaker.kinds import Kind

_SCHEMA = "CREATE TABLE records (kind TEXT, arn TEXT, document TEXT, PRIMARY KEY (kind, arn))"


class Records:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, _SCHEMA)

    def transaction(self) -> AbstractContextManager[None]:
        return self._database.transaction()

    def find(self, kind: Kind, name: str) -> Document | None:
        rows = self._database.query(
            "SELECT document FROM records WHERE kind = ? AND arn = ?", kind.name, kind.arn(name)
        )
        return json.loads(rows[0][0]) if rows else None

    def get(self, kind: Kind, name: str) -> Document:
        if (record := self.find(kind, name)) is None:
            raise kind.missing(name)
        return record

    def all(self, kind: Kind, name_prefix: str = "") -> list[Document]:
        """The records of a kind, oldest first."""
        start = kind.arn(name_prefix)
        rows = self._database.query(
            "SELECT document FROM records WHERE kind = ? AND arn >= ? AND arn < ? ORDER BY rowid",
            *(kind.name, start, start + "\U0010ffff"),
        )
        return [json.loads(document) for (document,) in rows]

    def create(self, kind: Kind, name: str, fields: Document) -> Document:
        now = time.time()
        record = {**fields, kind.arn_field: kind.arn(name), "CreationTime": now, "LastModifiedTime": now}
        with self.transaction():
            if self.find(kind, name):
                raise kind.duplicate(name)
            self._database.query(
                "INSERT INTO records VALUES (?, ?, ?)", kind.name, kind.arn(name), json.dumps(record)
            )
        return record

    def update(self, kind: Kind, name: str, /, **changes: Any) -> Document:
        with self.transaction():
            record = {**self.get(kind, name), "LastModifiedTime": time.time(), **changes}
            self._database.query(
                "UPDATE records SET document = ? WHERE kind = ? AND arn = ?",
                *(json.dumps(record), kind.name, kind.arn(name)),
            )
        return record

    def delete(self, kind: Kind, name: str) -> None:
        with self.transaction():
            self.get(kind, name)
            self._database.query("DELETE FROM records WHERE kind = ? AND arn = ?", kind.name, kind.arn(name))
