"""Removing some images from stored files, with one rewriter for each container format.

The rewriters know no document's fields, so a new field or an older format needs no code here. A record of an
erased image is dropped, and its URI in any other text is replaced. Each returns the very bytes that it was
given if there is nothing to remove.
"""

import gzip
import hashlib
import io
import json
import re
import tarfile
import tomllib
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import tomli_w
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from nestling.core.dataset.erasures import PLACEHOLDER
from nestling.core.models.references import REFERENCES_FILE
from nestling.serving.postprocessing import BANK_FILE, unit_rows

_OPAQUE = (".npy", ".npz", ".f16", ".onnx", ".safetensors", ".keras", ".h5", ".so", ".whl", ".zip")
_UNREADABLE = (ValueError, EOFError, OSError, zlib.error, tarfile.TarError)
_SCHEME = re.compile("s3://")
# The label readers quote a file by the path that it had before it was uploaded.
_QUOTED = re.compile(r"(?<!\w)'(?:[^'\n]*[/\\])?([^'\n/\\]+)'(?!\w)")
_NAME_GOES_ON = re.compile(r"[\w/-]|\.\w")


class Traces(BaseModel):
    """All that stands for some images in stored files."""

    hashes: set[str] = Field(default_factory=set)
    etags: set[str] = Field(default_factory=set)
    uris: set[str] = Field(default_factory=set)
    copies: set[str] = Field(default_factory=set)
    """The SHA-256 of each copy that the cache made, which a release sends to the endpoint."""
    spans: set[tuple[str, int]] = Field(default_factory=set)
    """The shard and the offset of each cached copy."""
    embeddings: set[str] = Field(default_factory=set)
    """The SHA-256 of each row that a model's bank may hold."""
    requests: set[str] = Field(default_factory=set)
    """The ids of the captured requests that held any of them."""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def bank_rows(embeddings: NDArray[np.floating]) -> set[str]:
    """What `Traces.embeddings` has for these embeddings, of shape (images, width)."""
    return {sha256(row.tobytes()) for row in unit_rows(embeddings).astype(np.float16)}


def as_npy(array: NDArray[Any]) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def without_rows(npy: bytes, erased: Sequence[bool]) -> bytes:
    """An array with a row for each record of a table. One of another length has lost its rows already."""
    array = np.load(io.BytesIO(npy))
    return as_npy(array[~np.array(erased)]) if any(erased) and len(array) == len(erased) else npy


class Redactor:
    def __init__(self, traces: Traces) -> None:
        self.traces = traces
        self._identifiers = traces.hashes | traces.etags | traces.uris
        self._contents = traces.hashes | traces.copies

    def is_image(self, data: bytes) -> bool:
        return sha256(data) in self._contents

    def is_record(self, value: Any) -> bool:
        """Whether a JSON value is about one of the images: it names it, or is an object whose field does."""
        if isinstance(value, str):
            return value in self._identifiers
        if not isinstance(value, dict):
            return False
        if isinstance(shard := value.get("shard"), str):
            return (shard, value.get("offset")) in self.traces.spans
        fields = (item if name == "etags" else [item] for name, item in value.items())  # As an edit has.
        return any(self.is_record(item) for items in fields for item in items)

    def text(self, text: str) -> str:
        parts, done = [], 0
        for start in (found.start() for found in _SCHEME.finditer(text)):
            for end in (start + length for length in self._lengths):
                if (
                    start >= done
                    and text[start:end] in self._spellings
                    and not _NAME_GOES_ON.match(text, end)
                ):
                    parts += [text[done:start], PLACEHOLDER]
                    done = end
        text = "".join([*parts, text[done:]])
        return _QUOTED.sub(self._quoted, text) if "'" in text else text

    def value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.value(item) for item in value if not self.is_record(item)]
        if isinstance(value, dict):
            kept = ((key, item) for key, item in value.items() if key not in self._identifiers)
            # Another image's URI may start with an erased one, and must stay whole.
            return {
                k: item if k == "uri" and not self.is_record(item) else self.value(item) for k, item in kept
            }
        return self.text(value) if isinstance(value, str) else value

    def file(self, name: str, data: bytes) -> bytes | None:
        """The file without the images, or None if it is one of them."""
        if self.is_image(data):
            return None
        with suppress(*_UNREADABLE):
            if name.endswith(".gz"):
                plain = gzip.decompress(data)
                new = self.file(name.removesuffix(".gz"), plain)
                return data if new is plain else new and gzip.compress(new, compresslevel=1, mtime=0)
            if name.endswith(".tar"):
                return self._tar(data)
            if name.endswith(".jsonl"):
                return self._lines(data)
            if name.endswith(".json"):
                return self._document(data, json.loads, _to_json)
            if name.endswith(".toml"):
                return self._document(data, lambda data: tomllib.loads(data.decode()), tomli_w.dumps)
            if name.rpartition("/")[2] == BANK_FILE:
                return self._bank(data)
        if name.endswith(_OPAQUE) or b"s3://" not in data:
            return data
        text = data.decode(errors="surrogateescape")  # A log, or a damaged file of any kind.
        return data if (redacted := self.text(text)) == text else redacted.encode(errors="surrogateescape")

    def references(self, document: bytes) -> list[bool]:
        """Which rows of a model's bank are erased, by the `reference.json` beside it."""
        return [self.is_record(image) for image in json.loads(document)["images"]]

    def _document(self, data: bytes, load: Callable[[bytes], Any], dump: Callable[[Any], str]) -> bytes:
        new = self.value(old := load(data))
        return data if _to_json(new) == _to_json(old) else dump(new).encode()

    def _lines(self, data: bytes) -> bytes:
        lines = []
        for line in data.splitlines():
            if not self.is_record(old := json.loads(line)):
                lines.append(line if (new := self.value(old)) == old else _to_json(new).encode())
        new_data = b"".join(line + b"\n" for line in lines)
        return data if new_data.rstrip() == data.rstrip() else new_data

    def _bank(self, data: bytes, erased: Sequence[bool] | None = None) -> bytes:
        bank = np.load(io.BytesIO(data))
        if erased is None or len(erased) != len(bank):
            erased = [sha256(row.tobytes()) in self.traces.embeddings for row in bank]
        # An empty bank cannot be searched. With a row of zeros, every image is unknown.
        return as_npy(np.zeros_like(bank[:1])) if all(erased) else without_rows(data, erased)

    def _tar(self, data: bytes) -> bytes:
        members = list(tar_members(data))
        old = {member.name: content for member, content in members if member.isfile()}
        new = {n: None if n in self._identifiers else self.file(n, content) for n, content in old.items()}
        for name in old:
            references = old.get(name.removesuffix(BANK_FILE) + REFERENCES_FILE)
            if name.endswith(BANK_FILE) and references:
                new[name] = self._bank(old[name], self.references(references))
        if new == old:
            return data
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
            for member, _ in members:
                if (content := new.get(member.name, b"")) is not None:
                    member.size = len(content)
                    member.pax_headers = {k: v for k, v in member.pax_headers.items() if k != "size"}
                    archive.addfile(member, io.BytesIO(content))
        return buffer.getvalue()

    def _quoted(self, found: re.Match[str]) -> str:
        return PLACEHOLDER if found[1] in self._file_names else found[0]

    @cached_property
    def _file_names(self) -> set[str]:
        return {uri.rpartition("/")[2] for uri in self.traces.uris}

    @cached_property
    def _spellings(self) -> set[str]:
        """Each URI as it is, and as a line of JSON in a log has it."""
        return {spelling for uri in self.traces.uris for spelling in (uri, json.dumps(uri)[1:-1])}

    @cached_property
    def _lengths(self) -> list[int]:
        return sorted(set(map(len, self._spellings)), reverse=True)


def tar_members(data: bytes) -> Iterable[tuple[tarfile.TarInfo, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            file = archive.extractfile(member) if member.isfile() else None
            yield member, file.read() if file else b""


def blanked(data: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    """A shard with zeros at these offsets and lengths, so that the offsets of its other images still hold."""
    shard = bytearray(data)
    for offset, length in spans:
        shard[offset : offset + length] = bytes(len(shard[offset : offset + length]))
    return bytes(shard)


def blanked_tar(data: bytes, hashes: set[str]) -> bytes:
    """As `blanked`, for an archive whose members' names start with their image's hash."""
    with suppress(*_UNREADABLE):
        members = (member for member, _ in tar_members(data) if member.name[:64] in hashes)
        return blanked(data, [(member.offset_data, member.size) for member in members])
    return data


def _to_json(value: Any) -> str:
    # As pydantic writes it, since readers look for a name in a line before they parse it.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
