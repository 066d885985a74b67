"""An index from URIs and hashes to the cache's shards, so that a run reads only the tables that it needs.

It only ever rules shards out, and a shard that it does not cover is always read. So it may be stale, lost or
written by two jobs at once.
"""

import gzip
import hashlib
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import chain

from nestling.aws.bucket import Bucket
from nestling.core.storage import formats
from nestling.core.storage.documents import Document

# So few are quicker to read than the index is to write.
MAX_UNCOVERED = 16
# An entry is 40 bits of a name's hash, and then the number of a shard that has the name.
_HASH_BYTES, _SHARD_BITS = 5, 24


class _IndexHeader(Document):
    """The index's first line. Its sorted entries follow, as little-endian 64-bit numbers."""

    shards: list[str]


class ShardIndex:
    """It reads the index, and calls `list_shards`, at most once."""

    def __init__(self, bucket: Bucket, key: str, list_shards: Callable[[], Iterable[str]]) -> None:
        self._bucket, self._key, self._list_shards = bucket, key, list_shards
        self._shards: list[str] = []
        self._entries = array("Q")
        with suppress(formats.DamagedError, gzip.BadGzipFile, EOFError, zlib.error):
            if stored := bucket.get(key):
                header, _, entries = gzip.decompress(stored).partition(b"\n")
                self._shards = formats.read(_IndexHeader, header, bucket.uri(key)).shards
                self._entries.frombytes(entries)

    @cached_property
    def uncovered(self) -> set[str]:
        return set(self._list_shards()).difference(self._shards)

    def shards_of(self, names: Iterable[str]) -> set[str] | None:
        """The shards that may hold any of these URIs or hashes, or None if there is no index."""
        if not self._shards:
            return None
        found, entries = set(self.uncovered), self._entries
        for first in map(_first_entry, names):
            start = bisect_left(entries, first)
            end = bisect_left(entries, first + (1 << _SHARD_BITS), start)
            found.update(self._shards[entry - first] for entry in entries[start:end])
        return found

    def catch_up(self, names_in: Callable[[str], Iterable[str]]) -> None:
        """Add the uncovered shards to the stored index, if there are enough of them."""
        if len(self.uncovered) <= MAX_UNCOVERED:
            return
        shards = self._shards + sorted(self.uncovered)
        added = (
            _first_entry(name) + number
            for number in range(len(self._shards), len(shards))
            for name in names_in(shards[number])
        )
        self._shards, self._entries = shards, array("Q", sorted(chain(self._entries, added)))
        self.uncovered.clear()
        content = _IndexHeader(shards=shards).model_dump_json().encode() + b"\n" + self._entries.tobytes()
        # Hashes do not compress, and gzip is here for its checksum.
        self._bucket.put(self._key, gzip.compress(content, compresslevel=0))


def _first_entry(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=_HASH_BYTES).digest()) << _SHARD_BITS
