"""Object versions on disk: immutable contents, and an index that names one only once it is whole."""

import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

from nestling.local.database import Database
from nestling.local.messages import ServiceError
from nestling.local.s3 import contents

_SCHEMA = """
CREATE TABLE versions (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT, bucket TEXT, key TEXT, id TEXT, latest INTEGER,
    file TEXT, size INTEGER, etag TEXT, modified REAL, headers TEXT
);
CREATE INDEX history ON versions (bucket, key, sequence DESC);
CREATE INDEX visible ON versions (bucket, key, sequence DESC) WHERE latest AND file IS NOT NULL
"""
_VISIBLE = "latest AND file IS NOT NULL"
_LAST_CHARACTER = "\U0010ffff"
_LARGEST_RECORD = 1 << 20
UNVERSIONED = "null"


class BucketDirectory(Protocol):
    def exists(self, bucket: str) -> bool: ...
    def versioned(self, bucket: str) -> bool: ...
    def announce(self, version: "StoredVersion", reason: str) -> None: ...


class Content(NamedTuple):
    file: str | None  # None in a delete marker.
    size: int
    etag: str


@dataclass(frozen=True)
class StoredVersion:
    sequence: int
    bucket: str
    key: str
    id: str
    latest: bool
    file: str | None
    size: int
    etag: str
    modified: float
    encoded_headers: str

    @property
    def headers(self) -> dict[str, str]:
        return dict(json.loads(self.encoded_headers))


Precondition = Callable[[StoredVersion | None], None]


class ObjectStore:
    def __init__(
        self, folder: Path, buckets: BucketDirectory, require_room: Callable[[], None] = lambda: None
    ) -> None:
        self._require_room = require_room
        folder.mkdir(parents=True, exist_ok=True)
        self._index = Database(folder / "objects.db", _SCHEMA, contents.SCHEMA)
        self._contents = contents.Contents(folder, self._index)
        self.buckets = buckets
        # With no index at all, the files may be all that is left of someone's data.
        if indexed := {file for (file,) in self._index.query("SELECT file FROM versions")}:
            self._contents.keep_only(indexed)

    def occupied_buckets(self) -> dict[str, bool]:
        """Each bucket that holds anything, and whether it has been versioned."""
        rows = self._index.query("SELECT bucket, MAX(id != ?) FROM versions GROUP BY bucket", UNVERSIONED)
        return {bucket: bool(versioned) for bucket, versioned in rows}

    def require_bucket(self, bucket: str) -> None:
        if not self.buckets.exists(bucket):
            raise ServiceError("NoSuchBucket", f"The specified bucket does not exist: {bucket}", 404)

    def write(self, chunks: Iterable[bytes]) -> Content:
        """Put bytes on disk. They belong to no object until `commit`."""
        return Content(*self._contents.write(chunks))

    def discard(self, file: str | None) -> None:
        if file:
            self._contents.discard(file)

    def open(self, file: str | None) -> BinaryIO:
        return self._contents.open(str(file))

    def commit(
        self,
        bucket: str,
        key: str,
        content: Content,
        headers: Mapping[str, str] = {},
        precondition: Precondition | None = None,
        reason: str = "PutObject",
    ) -> StoredVersion:
        identifier = uuid.uuid4().hex if self.buckets.versioned(bucket) else UNVERSIONED
        try:
            # The last of the disk is for deleting objects, and for updating records to say what went wrong.
            if content.file and (content.size > _LARGEST_RECORD or not self.current(bucket, key)):
                self._require_room()
            if content.file:
                self._contents.deduplicate(content.file, content.size)
            with self._index.transaction():
                if precondition:
                    precondition(self.current(bucket, key))
                replaced = self._forget(bucket, key, identifier)
                self._index.query(
                    "UPDATE versions SET latest = 0 WHERE bucket = ? AND key = ? AND latest", bucket, key
                )
                self._index.query(
                    "INSERT INTO versions VALUES (NULL, ?, ?, ?, 1, ?, ?, ?, ?, ?)",
                    *(bucket, key, identifier, *content, time.time(), json.dumps(dict(headers))),
                )
                # RETURNING would need SQLite 3.35, which Ubuntu 20.04 and Debian 11 lack.
                (row,) = self._index.query("SELECT * FROM versions WHERE sequence = last_insert_rowid()")
        except BaseException:
            self.discard(content.file)
            raise
        if replaced:
            self.discard(replaced.file)
        version = StoredVersion(*row)
        self.buckets.announce(version, reason)
        return version

    def delete(self, bucket: str, key: str, identifier: str = "") -> StoredVersion | None:
        """Remove the named version for good; with none named, a versioned bucket gets a delete marker."""
        if not identifier and self.buckets.versioned(bucket):
            return self.commit(bucket, key, Content(None, 0, ""), reason="DeleteObject")
        with self._index.transaction():
            removed = self._forget(bucket, key, identifier or UNVERSIONED)
            self._index.query(
                "UPDATE versions SET latest = 1 WHERE sequence = "
                "(SELECT MAX(sequence) FROM versions WHERE bucket = ? AND key = ?)",
                *(bucket, key),
            )
        if removed:
            self.discard(removed.file)
        return removed

    def purge(self) -> None:
        """Rid the index's files of the keys that have been deleted."""
        self._index.purge()

    def finish_purge(self) -> None:
        self._index.finish_purge()

    def current(self, bucket: str, key: str) -> StoredVersion | None:
        return self._first(f"SELECT * FROM versions WHERE bucket = ? AND key = ? AND {_VISIBLE}", bucket, key)

    def find(self, bucket: str, key: str, identifier: str = "") -> StoredVersion | None:
        if not identifier:
            return self.current(bucket, key)
        return self._first(
            "SELECT * FROM versions WHERE bucket = ? AND key = ? AND id = ?", bucket, key, identifier
        )

    def scan(
        self,
        bucket: str,
        prefix: str,
        delimiter: str = "",
        after: tuple[str, int] = ("", 0),
        old: bool = False,
    ) -> Iterator[StoredVersion | str]:
        """Versions in S3's order, past a key and sequence number. A string stands for a common prefix."""
        key, sequence = after
        while rows := self._index.query(
            "SELECT * FROM versions WHERE bucket = ? AND key >= ? AND key < ? "
            f"AND {'TRUE' if old else _VISIBLE} AND (key > ? OR sequence < ?) "
            "ORDER BY key, sequence DESC LIMIT 100",
            *(bucket, max(key, prefix), prefix + _LAST_CHARACTER, key, sequence),
        ):
            for version in (StoredVersion(*row) for row in rows):
                if delimiter and (cut := version.key.find(delimiter, len(prefix))) >= 0:
                    folder = version.key[: cut + len(delimiter)]
                    if folder > after[0]:
                        yield folder
                    key, sequence = folder + _LAST_CHARACTER, 0
                    break
                yield version
                key, sequence = version.key, version.sequence

    def _forget(self, bucket: str, key: str, identifier: str) -> StoredVersion | None:
        """Call it inside a transaction."""
        if version := self.find(bucket, key, identifier):
            self._index.query("DELETE FROM versions WHERE sequence = ?", version.sequence)
        return version

    def _first(self, statement: str, *values: Any) -> StoredVersion | None:
        rows = self._index.query(statement, *values)
        return StoredVersion(*rows[0]) if rows else None
