"""The split ledger: a project's stored record of the split of every image that it has ever used."""

import hashlib
import struct
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.splits import duplicates
from nestling.core.errors import NestlingError
from nestling.core.storage.formats import DamagedError

FORMAT = 1
# `split` is an index into SPLITS, and a member's `image` an index into the images.
IMAGE = np.dtype([("sha256", "V32"), ("split", "u1"), ("fingerprint", "u1", duplicates.SIZE)])
MEMBER = np.dtype([("image", "<u4"), ("group", "<u8")])

_MAGIC = b"nestling ledger\n"
# The magic text, the format, the counts of images and of members, and the CRC-32 of the two tables.
_HEADER = struct.Struct("<16sIIII")


def group_key(group: str) -> int:
    return int.from_bytes(hashlib.sha256(group.encode()).digest()[:8])


@dataclass(frozen=True, eq=False)
class Ledger:
    """A table of images, which only grows, and one of their groups, whose names are kept as hashes."""

    images: NDArray[np.void]
    members: NDArray[np.void]

    def __len__(self) -> int:
        return len(self.images)

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, IMAGE), np.empty(0, MEMBER))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        damaged = DamagedError("The project's split ledger is damaged.")
        if len(data) < _HEADER.size or not data.startswith(_MAGIC):
            raise damaged
        _, number, images, members, checksum = _HEADER.unpack_from(data)
        if number > FORMAT:
            raise NestlingError(
                f"The project's split ledger has format {number}, and this nestling reads up to {FORMAT}. "
                "Upgrade nestling."
            )
        body, boundary = memoryview(data)[_HEADER.size :], images * IMAGE.itemsize
        if len(body) != boundary + members * MEMBER.itemsize or zlib.crc32(body) != checksum:
            raise damaged
        return cls(np.frombuffer(body[:boundary], IMAGE), np.frombuffer(body[boundary:], MEMBER))

    def to_bytes(self) -> bytes:
        images, members = self.images.view(np.uint8).data, self.members.view(np.uint8).data
        checksum = zlib.crc32(members, zlib.crc32(images))
        header = _HEADER.pack(_MAGIC, FORMAT, len(self.images), len(self.members), checksum)
        return b"".join((header, images, members))
