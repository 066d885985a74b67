"""The bytes of objects on disk, deduplicated: bytes that several objects hold are stored once.

A small object is a file of its own. A larger one is a list of chunks, each named by its SHA-256, and a chunk
is removed with the last object that holds it. An archive is cut by content-defined chunking, since it repeats
other archives' files at other offsets. Any other object is one chunk.
"""

import hashlib
import io
import mmap
import os
import struct
import uuid
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from nestling.local.database import Database

SCHEMA = """
CREATE TABLE pieces (file TEXT, start INTEGER, stop INTEGER, chunk TEXT, headers BLOB);
CREATE INDEX pieces_of_file ON pieces (file, start);
CREATE INDEX pieces_of_chunk ON pieces (chunk)
"""
SMALLEST_SHARED = 256 << 10
_SHORTEST_CHUNK, _LONGEST_CHUNK, _PART = 96 << 10, 2 << 20, 64 << 10
# A chunk ends where these bytes occur, which in float32 weights is about every 128 kB.
_ANCHOR = b"\x1b\xe9"
# An uncompressed deflate block begins with whether it is the last, its length, and that length's complement.
_BLOCK = struct.Struct("<BHH")
_PLACED_HEADER = struct.Struct(f"<I{_BLOCK.size}s")


class Piece(NamedTuple):
    """The bytes of an object from `start` to `stop`."""

    start: int
    stop: int
    chunk: str
    headers: bytes
    """The deflate block headers that were taken out of the chunk, each with its offset there."""


class Contents:
    def __init__(self, folder: Path, index: Database) -> None:
        self._files, self._chunks, self._index = folder / "objects", folder / "chunks", index
        for each in (self._files, self._chunks):
            each.mkdir(exist_ok=True)
        self._readers: Counter[str] = Counter()
        self._discarded_while_open: set[str] = set()

    def keep_only(self, files: Collection[str]) -> None:
        """Remove what a crash left between writing bytes and indexing them."""
        chunked = {file for (file,) in self._index.query("SELECT DISTINCT file FROM pieces")}
        for file in chunked.union(path.name for path in self._files.iterdir()):
            if file not in files:
                self.discard(file)
        used = {chunk for (chunk,) in self._index.query("SELECT DISTINCT chunk FROM pieces")}
        for path in self._chunks.iterdir():
            if path.name not in used:
                path.unlink()

    def write(self, parts: Iterable[bytes]) -> tuple[str, int, str]:
        """Returns the new file's name, size and MD5. A large file is durable only after `deduplicate`."""
        path, digest = self._files / uuid.uuid4().hex, hashlib.md5(usedforsecurity=False)
        try:
            with path.open("wb") as file:
                for part in parts:
                    file.write(part)
                    digest.update(part)
                if file.tell() < SMALLEST_SHARED:
                    _sync(file)
                return path.name, file.tell(), digest.hexdigest()
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def deduplicate(self, file: str, size: int) -> None:
        """Replace a large file with its chunks, writing only those that no other object holds."""
        if size < SMALLEST_SHARED:
            return
        with (self._files / file).open("rb") as source:
            start = source.peek(512)
            if start[257:262] == b"ustar" or _block_at(start, _gzip_start(start)):
                # The file system commits the syncs of several threads together.
                with (
                    mmap.mmap(source.fileno(), 0, prot=mmap.PROT_READ) as data,
                    ThreadPoolExecutor(16) as pool,
                ):
                    pieces = list(_cut(data))
                    by_chunk = {piece.chunk: piece for piece in pieces}
                    missing = map(by_chunk.__getitem__, self._claim(file, pieces))
                    list(pool.map(lambda piece: self._write_chunk(piece, data), missing))
            else:
                whole = Piece(0, size, hashlib.file_digest(source, "sha256").hexdigest(), b"")
                if self._claim(file, [whole]):
                    _sync(source)
                    (self._files / file).replace(self._chunks / whole.chunk)
        (self._files / file).unlink(missing_ok=True)

    def open(self, file: str) -> BinaryIO:
        """The stream stays whole though its object is deleted meanwhile."""
        with self._index.transaction():
            query = "SELECT start, stop, chunk, headers FROM pieces WHERE file = ? ORDER BY start"
            pieces = [Piece(*row) for row in self._index.query(query, file)]
            if not pieces:
                return (self._files / file).open("rb")
            if len(pieces) == 1 and not pieces[0].headers:
                return (self._chunks / pieces[0].chunk).open("rb")
            self._readers[file] += 1
        return cast(BinaryIO, io.BufferedReader(_Reader(self._chunks, pieces, partial(self._closed, file))))

    def discard(self, file: str) -> None:
        (self._files / file).unlink(missing_ok=True)
        with self._index.transaction():
            if self._readers[file]:
                self._discarded_while_open.add(file)
                return
            for (chunk,) in self._index.query(
                "SELECT DISTINCT chunk FROM pieces AS own WHERE file = ? AND NOT EXISTS "
                "(SELECT 1 FROM pieces WHERE chunk = own.chunk AND file != own.file)",
                file,
            ):
                (self._chunks / chunk).unlink(missing_ok=True)
            self._index.query("DELETE FROM pieces WHERE file = ?", file)

    def _claim(self, file: str, pieces: Collection[Piece]) -> set[str]:
        """Index the pieces, so that no deletion removes their chunks. Returns the chunks to be written."""
        with self._index.transaction():
            for piece in pieces:
                self._index.query("INSERT INTO pieces VALUES (?, ?, ?, ?, ?)", file, *piece)
        return {piece.chunk for piece in pieces if not (self._chunks / piece.chunk).exists()}

    def _write_chunk(self, piece: Piece, data: mmap.mmap) -> None:
        unfinished = self._chunks / uuid.uuid4().hex
        try:
            with unfinished.open("wb") as file:
                offset = piece.start
                for before, (place, _) in enumerate(_PLACED_HEADER.iter_unpack(piece.headers)):
                    header = piece.start + place + before * _BLOCK.size
                    file.write(data[offset:header])
                    offset = header + _BLOCK.size
                file.write(data[offset : piece.stop])
                _sync(file)
            unfinished.replace(self._chunks / piece.chunk)
        finally:
            unfinished.unlink(missing_ok=True)

    def _closed(self, file: str) -> None:
        with self._index.transaction():
            self._readers -= Counter([file])
            if file in self._discarded_while_open:
                self._discarded_while_open.remove(file)
                self.discard(file)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _gzip_start(data: bytes | mmap.mmap) -> int:
    """Where the blocks of a gzip file begin, which is after its name if it has one. Otherwise, the end."""
    if data[:3] != b"\x1f\x8b\x08":
        return len(data)
    return data.find(b"\0", 10) + 1 if data[3] & 8 else 10


def _block_at(data: bytes | mmap.mmap, offset: int) -> range | None:
    """The contents of the uncompressed deflate block at this offset, if there is one."""
    if (start := offset + _BLOCK.size) > len(data):
        return None
    is_last, length, complement = _BLOCK.unpack_from(data, offset)
    return range(start, start + length) if is_last <= 1 and length ^ complement == 0xFFFF else None


def _without_headers(data: mmap.mmap) -> Iterator[tuple[bytes, bytes]]:
    """An archive in short parts, each with the deflate block header that comes before it, if any does."""
    offset = _gzip_start(data)
    yield from ((b"", data[at : min(at + _PART, offset)]) for at in range(0, offset, _PART))
    while (block := _block_at(data, offset)) is not None:
        yield data[offset : block.start], data[block.start : block.stop]
        offset = block.stop
    yield from ((b"", data[at : at + _PART]) for at in range(offset, len(data), _PART))


def _cut(data: mmap.mmap) -> Iterator[Piece]:
    """Content-defined chunks, without deflate's block headers, which fall elsewhere in each archive."""
    plain, headers, start = bytearray(), list[tuple[int, bytes]](), 0

    def take() -> Piece:
        nonlocal headers, start
        anchor = plain.find(_ANCHOR, _SHORTEST_CHUNK, _LONGEST_CHUNK)
        length = anchor if anchor >= 0 else min(_LONGEST_CHUNK, len(plain))
        own = [each for each in headers if each[0] < length or length == len(plain)]
        headers = [(place - length, header) for place, header in headers[len(own) :]]
        name, placed = (
            hashlib.sha256(plain[:length]).hexdigest(),
            [_PLACED_HEADER.pack(*each) for each in own],
        )
        del plain[:length]
        return Piece(start, start := start + length + len(own) * _BLOCK.size, name, b"".join(placed))

    for header, part in _without_headers(data):
        headers += [(len(plain), header)] if header else []
        plain += part
        while len(plain) > _LONGEST_CHUNK:
            yield take()
    while plain:
        yield take()


class _Reader(io.RawIOBase):
    """An object's pieces as one seekable stream."""

    def __init__(self, folder: Path, pieces: list[Piece], on_close: Callable[[], None]) -> None:
        self._folder, self._pieces, self._on_close = folder, pieces, on_close
        self._position, self._loaded, self._bytes = 0, range(0), memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._pieces[-1].stop)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position not in self._loaded:
            self._load(self._pieces[bisect_right(self._pieces, self._position, key=lambda p: p.start) - 1])
        part = self._bytes[self._position - self._loaded.start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._on_close()

    def _load(self, piece: Piece) -> None:
        chunk, parts, done = memoryview((self._folder / piece.chunk).read_bytes()), [], 0
        for place, header in _PLACED_HEADER.iter_unpack(piece.headers):
            parts += [chunk[done:place], header]
            done = place
        self._bytes, self._loaded = (
            memoryview(b"".join([*parts, chunk[done:]])),
            range(piece.start, piece.stop),
        )
