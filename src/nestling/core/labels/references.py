"""Turns a reference as written into an S3 URI or an absolute local path."""

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from nestling.core.labels.rows import UnusableRowError, quoted

# These cannot be read. They count as images all the same, so that each is reported and not passed over.
_HEIC = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", *_HEIC),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".jpe", ".mpo", ".apng", ".tga", ".pcx"),
    *(".qoi", ".dds", ".dib", ".sgi", ".ras", ".psd", ".jpx", ".jpf", ".fits", ".xbm", ".xpm"),
)

_S3_URI = re.compile(r"s3://([a-z0-9][a-z0-9._-]{0,254})/(.*[^/])", re.IGNORECASE | re.ASCII)
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://|(file|data):", re.IGNORECASE)
_WINDOWS_ROOT = re.compile(r"[a-z]:[\\/]|\\\\", re.IGNORECASE)
_UNWRITABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_MAX_KEY_BYTES = 1024
_NAME_THE_COPY = "set labels.images_root to the folder or S3 prefix that holds a copy of the images"


def looks_like_image(text: str) -> bool:
    return text.lower().endswith(IMAGE_SUFFIXES)


def heic_warnings(refs: Iterable[str]) -> list[str]:
    found = [ref.rpartition("/")[2] for ref in refs if ref[-5:].lower().endswith(_HEIC)]
    return [
        f"HEIC images cannot be read, and there are {len(found):,}, such as {quoted(name)}. "
        "Convert them to JPEG, or a run counts them as bad images."
        for name in found[:1]
    ]


def is_writable(text: str) -> bool:
    """False for control characters, and for bytes of a file name that are not text."""
    return not _UNWRITABLE.search(text)


def is_reference(cell: str) -> bool:
    return looks_like_image(cell) or cell[:5].lower() in ("s3://", "gs://")


class Resolver:
    """Resolves references against a folder or an S3 prefix. From S3, none can reach a local file.

    If the user named the base, a reference to another cloud or machine is taken to mean its copy there.
    """

    def __init__(self, base: str, *, named: bool = False) -> None:
        self._named = named
        self._in_s3 = base[:5].lower() == "s3://"
        self._bucket, _, prefix = base[5:].partition("/")
        self._prefix = prefix if not prefix or prefix.endswith("/") else prefix + "/"
        self._folder = "" if self._in_s3 else str(Path(base).absolute())

    def resolve(self, ref: str) -> str:
        if not ref:
            raise UnusableRowError("names no image")
        if not is_writable(ref):
            raise UnusableRowError(f"the reference {quoted(ref)} holds a character that is not text")
        if scheme := _SCHEME.match(ref):
            return self._uri(ref, (scheme[1] or scheme[2]).lower())
        if _WINDOWS_ROOT.match(ref):
            return self._copy(
                _WINDOWS_ROOT.sub("", ref, count=1), f"a Windows path is not followed; {_NAME_THE_COPY}"
            )
        return self._absolute(ref) if ref.startswith("/") else self._relative(ref)

    def _copy(self, path: str, otherwise: str) -> str:
        if not self._named:
            raise UnusableRowError(otherwise)
        return self._relative(path.lstrip("/\\"))

    def _absolute(self, path: str) -> str:
        if self._in_s3:
            return self._copy(path, f"it names a local file, and the images are in S3; {_NAME_THE_COPY}")
        return self._local(path)

    def _relative(self, ref: str) -> str:
        relative = ref.replace("\\", "/")
        return self._under_prefix(relative) if self._in_s3 else self._local(f"{self._folder}/{relative}")

    def _uri(self, ref: str, scheme: str) -> str:
        if scheme == "s3":
            return _checked_s3(ref)
        if scheme == "file":
            return self._absolute("/" + unquote(re.sub(r"(?i)^file:(//localhost)?/*", "", ref)))
        if scheme == "data":
            raise UnusableRowError("data: references are not fetched; save each image as a file")
        path = ref.partition("://")[2].partition("/")[2]
        if scheme.startswith("http"):
            path = unquote(re.split("[?#]", path)[0])
        return self._copy(path, f"{scheme}: references are not fetched; {_NAME_THE_COPY}")

    def _local(self, path: str) -> str:
        if len(path) > _MAX_KEY_BYTES or not is_writable(path):
            raise UnusableRowError(
                f"the path {quoted(path)} is not text, or over {_MAX_KEY_BYTES} characters"
            )
        return os.path.normpath(path)

    def _under_prefix(self, relative: str) -> str:
        # The prefix is part of a literal key, so only the reference's own dots and slashes are tidied.
        prefix, rest = self._prefix, posixpath.normpath(relative)
        while rest.startswith("../") and prefix:
            prefix, rest = prefix[: prefix.rfind("/", 0, -1) + 1], rest[3:]
        if rest.partition("/")[0] in (".", "..") or not is_writable(rest):
            raise UnusableRowError(f"{quoted(relative)} does not lead to an object in the bucket")
        return _checked_s3(f"s3://{self._bucket}/{prefix}{rest}")


def _checked_s3(uri: str) -> str:
    match = _S3_URI.fullmatch(uri)
    if not match:
        raise UnusableRowError(f"{quoted(uri)} is not of the form s3://bucket/key")
    if len(match[2].encode()) > _MAX_KEY_BYTES:
        raise UnusableRowError(f"the key is longer than S3's limit of {_MAX_KEY_BYTES} bytes")
    return uri if uri.startswith("s3") else "s3" + uri[2:]
