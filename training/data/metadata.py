"""Removes metadata, such as GPS positions, from a JPEG or a PNG without encoding its pixels again."""

import re

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd8\xff]")
_END_OF_IMAGE = b"\xff\xd9"
# Comments, and every application segment but JFIF's and Adobe's, which say how the colours are coded.
_JPEG_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")


def without_metadata(data: bytes) -> bytes | None:
    """The file with only what its pixels need, less any orientation. None for other formats."""
    if data.startswith(b"\xff\xd8"):
        return _bare_jpeg(data)
    return _bare_png(data) if data.startswith(_PNG_SIGNATURE) else None


def _bare_jpeg(data: bytes) -> bytes | None:
    kept: list[bytes] = []
    start = at = 0
    while marker := _JPEG_MARKER.search(data, at):
        if marker[0] == _END_OF_IMAGE:  # Phones append more images after it, with metadata of their own.
            return b"".join([*kept, data[start : marker.end()]])
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if marker[0][1] in _JPEG_METADATA:
            kept.append(data[start : marker.start()])
            start = at
    return None


def _bare_png(data: bytes) -> bytes | None:
    kept, at = [_PNG_SIGNATURE], len(_PNG_SIGNATURE)
    while kind := data[at + 4 : at + 8]:
        end = at + 12 + int.from_bytes(data[at : at + 4])
        if kind in _PNG_PIXELS:
            kept.append(data[at:end])
        if kind == b"IEND":
            return b"".join(kept)
        at = end
    return None
