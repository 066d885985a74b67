"""Looking for what should have been erased, in any file and inside whatever it holds."""

import base64
import gzip
import io
import re
import tarfile
import zipfile
import zlib
from contextlib import suppress

_BASE64 = re.compile(rb"[A-Za-z0-9+/]{80,}={0,2}")


def _layers(data, depth=0):
    """The bytes, and all that can be unpacked or decoded from them."""
    yield data
    inner = []
    # The laptop's S3 cuts an archive into chunks, which are never compressed and cannot be unpacked.
    if data.startswith(b"\x1f\x8b"):
        with suppress(EOFError, gzip.BadGzipFile, zlib.error):
            inner = [gzip.decompress(data)]
    elif data[257:262] == b"ustar":
        with suppress(tarfile.ReadError), tarfile.open(fileobj=io.BytesIO(data)) as archive:
            inner.extend(archive.extractfile(member).read() for member in archive if member.isfile())
    elif data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            inner = list(map(archive.read, archive.namelist()))
    elif depth < 4:
        for text in _BASE64.findall(data):
            with suppress(ValueError):
                inner.append(base64.b64decode(text))
    for part in inner:
        yield from _layers(part, depth + 1)


def remains(files, needles):
    """The names of the needles that each file holds, for those that hold any. Both are named bytes."""
    found = {}
    for place, data in files:
        layers = [str(place).encode(), *_layers(data)]
        if held := [name for name, needle in needles.items() if any(needle in layer for layer in layers)]:
            found[place] = held
    return found


def files_under(folder):
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file():
                yield path.relative_to(folder).as_posix(), path.read_bytes()
