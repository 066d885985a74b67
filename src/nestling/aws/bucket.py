"""The stack's bucket: bytes, documents, tables of rows, and conditional writes."""

import gzip
import io
import random
import tarfile
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar, cast

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

from nestling.aws.clients import Clients, error_code, unless_missing
from nestling.core.dataset.splits import DatasetRow, Span, SplitName
from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.storage import formats
from nestling.core.storage.layout import RunKeys, S3Uri

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

Model = TypeVar("Model", bound=BaseModel)
Line = TypeVar("Line")
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
_SWAP_ATTEMPTS = 40
_WRITER_METADATA = "nestling-writer"
# One request carries at most 5 GB, which a million embeddings can exceed.
PART_BYTES = 128 * 2**20


class Bucket:
    def __init__(self, clients: Clients, name: str) -> None:
        self._clients = clients
        self.name = name

    @property
    def _s3(self) -> "S3Client":
        return self._clients["s3"]

    def uri(self, key: str) -> str:
        return str(S3Uri(self.name, key))

    def head(self, key: str, **options: Any) -> dict[str, Any] | None:
        with unless_missing():
            return dict(self._s3.head_object(Bucket=self.name, Key=key, **options))
        return None

    def open(self, key: str, **options: Any) -> IO[bytes]:
        with unless_missing():
            return cast(IO[bytes], self._s3.get_object(Bucket=self.name, Key=key, **options)["Body"])
        raise NotFoundError(f"{self.uri(key)} does not exist.")

    def open_buffered(self, key: str, **options: Any) -> io.BufferedReader:
        """For readers that take a little at a time."""
        return io.BufferedReader(cast(io.RawIOBase, self.open(key, **options)))

    def get(self, key: str) -> bytes | None:
        return self._get_with_etag(key)[0]

    def get_span(self, span: Span) -> bytes:
        return self.open(span.shard, Range=f"bytes={span.offset}-{span.offset + span.length - 1}").read()

    def put(self, key: str, body: bytes | IO[bytes], **options: Any) -> str:
        """Returns the new object's version id."""
        return str(self._s3.put_object(Bucket=self.name, Key=key, Body=body, **options).get("VersionId"))

    def put_once(self, key: str, body: bytes, metadata: Mapping[str, str]) -> str | None:
        """Create an object, and return its version id, or None if another writer has the key.

        botocore sends a request again when its answer is lost, so a plain put can make two versions.
        """
        writer = uuid.uuid4().hex
        for _ in range(_SWAP_ATTEMPTS):
            try:
                return self.put(key, body, IfNoneMatch="*", Metadata={**metadata, _WRITER_METADATA: writer})
            except ClientError as error:
                if error_code(error) not in _LOST_RACE:
                    raise
            if head := self.head(key):
                return str(head["VersionId"]) if writer in head["Metadata"].values() else None
        raise NestlingError(f"{self.uri(key)} kept changing while it was being written. Try again.")

    def upload(self, key: str, path: Path) -> None:
        with path.open("rb") as body:
            if path.stat().st_size <= PART_BYTES:
                self.put(key, body)
                return
            config = TransferConfig(PART_BYTES, max_concurrency=2, multipart_chunksize=PART_BYTES)
            config.max_in_memory_upload_chunks = 2
            self._s3.upload_fileobj(body, self.name, key, Config=config)

    def copy(self, key: str, to: str) -> None:
        config = TransferConfig(PART_BYTES, multipart_chunksize=PART_BYTES)
        self._s3.copy({"Bucket": self.name, "Key": key}, self.name, to, Config=config)

    def download(self, key: str, path: Path) -> Path:
        self._s3.download_file(self.name, key, str(path))
        return path

    def unpack(self, uri: str, folder: Path) -> Path:
        """Extracts one of the bucket's .tar.gz archives, such as a model."""
        with tarfile.open(fileobj=self.open(S3Uri.parse(uri).key), mode="r|gz") as archive:
            archive.extractall(folder, filter="data")
        return folder

    def objects(self, prefix: str) -> Iterator[dict[str, Any]]:
        return self._clients.pages("s3", "list_objects_v2", "Contents", Bucket=self.name, Prefix=prefix)

    def keys(self, prefix: str) -> Iterator[str]:
        return (item["Key"] for item in self.objects(prefix))

    def folders(self, prefix: str) -> list[str]:
        found = self._clients.pages(
            "s3", "list_objects_v2", "CommonPrefixes", Bucket=self.name, Prefix=prefix, Delimiter="/"
        )
        return [item["Prefix"].removeprefix(prefix).rstrip("/") for item in found]

    def versions(self, prefix: str) -> Iterator[dict[str, Any]]:
        """Every version of every object that has not been deleted."""
        present = set(self.keys(prefix))
        found = self._clients.pages("s3", "list_object_versions", "Versions", Bucket=self.name, Prefix=prefix)
        return (version for version in found if version["Key"] in present)

    def versions_of(self, key: str) -> list[dict[str, Any]]:
        """What one key has held, newest first, even if it has been deleted."""
        found = self._clients.pages("s3", "list_object_versions", "Versions", Bucket=self.name, Prefix=key)
        return [version for version in found if version["Key"] == key]

    def last_sound(self, key: str, kind: type[Model]) -> Model | None:
        """The newest version of a document that can be read."""
        for version in self.versions_of(key):
            with suppress(formats.DamagedError, NotFoundError):
                return formats.read(
                    kind, self.open(key, VersionId=version["VersionId"]).read(), self.uri(key)
                )
        return None

    def find(
        self, key: str, kind: type[Model], salvage: Callable[[], Model | None] = lambda: None
    ) -> Model | None:
        """`salvage` may supply a document that is missing or damaged."""
        return self._read_or_salvage(key, kind, self.get(key), salvage)[0]

    def read(self, key: str, kind: type[Model]) -> Model:
        return formats.read(kind, self.open(key).read(), self.uri(key))

    def write(self, key: str, document: BaseModel) -> None:
        self.put(key, document.model_dump_json().encode(), ContentType="application/json")

    def read_lines(self, key: str, kind: type[Line], mentioning: str | None = None) -> Iterator[Line]:
        """Stream a table that `write_lines` stored. Rows that lack the string `mentioning` are not parsed."""
        text = b"" if mentioning is None else to_json(mentioning)
        try:
            with gzip.open(self.open(key)) as lines:
                wanted = chain([lines.readline()], (line for line in lines if text in line))
                yield from formats.read_table(kind, wanted, self.uri(key))
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise formats.DamagedError(f"{self.uri(key)} is damaged ({error}).") from error

    def read_splits(
        self, run: str, *splits: SplitName, only: Container[int] | None = None
    ) -> Iterator[DatasetRow]:
        """Stream the rows of a run's dataset. `only` has positions, which count on through the splits."""
        lines = chain.from_iterable(self.open_buffered(RunKeys(run).split(each, ".jsonl")) for each in splits)
        wanted = (line for at, line in enumerate(lines) if only is None or at in only)
        return map(DatasetRow.model_validate_json, wanted)

    def write_lines(self, key: str, kind: type[Line], items: Iterable[Line]) -> None:
        """Store a table as gzipped JSON Lines, whose first line gives the format."""
        adapter = TypeAdapter(kind)
        with tempfile.TemporaryFile() as file:
            with gzip.open(file, "wb", compresslevel=1) as lines:
                lines.write(formats.table_header(kind))
                lines.writelines(adapter.dump_json(item) + b"\n" for item in items)
            file.seek(0)
            self.put(key, file)

    def update(
        self,
        key: str,
        kind: type[Model],
        change: Callable[[Model], object],
        absent: Callable[[], Model],
        salvage: Callable[[], Model | None] = lambda: None,
        on_salvaged: Callable[[Model], object] = lambda document: None,
    ) -> Model:
        """Apply `change` to the newest document. It runs again if another writer gets there first.

        What `salvage` supplies in place of a missing or damaged document is stored, changed or not.
        `on_salvaged` is then called, unless another writer stored a readable document first.
        """
        document, salvaged = None, False

        def apply(old: bytes | None) -> bytes | None:
            nonlocal document, salvaged
            found, salvaged = self._read_or_salvage(key, kind, old, salvage)
            document = found or absent()
            before = None if salvaged else document.model_dump_json()
            change(document)
            after = document.model_dump_json()
            return None if after == before else after.encode()

        self.swap(key, apply)
        assert document is not None
        if salvaged:
            on_salvaged(document)
        return document

    def swap(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """Replace an object only if nobody else has since it was read; otherwise `change` runs again."""
        for attempt in range(_SWAP_ATTEMPTS):
            old, etag = self._get_with_etag(key)
            new = change(old)
            if new is None or new == old:
                return
            try:
                self.put(key, new, **({"IfMatch": etag} if etag else {"IfNoneMatch": "*"}))
            except ClientError as error:
                # A conditional write finds no key if the object has just been deleted.
                if error_code(error) not in (*_LOST_RACE, "NoSuchKey"):
                    raise
                time.sleep(random.uniform(0, 0.05 * (attempt + 1)))
            else:
                return
        raise NestlingError(f"{self.uri(key)} kept changing while it was being written. Try again.")

    def _read_or_salvage(
        self, key: str, kind: type[Model], data: bytes | None, salvage: Callable[[], Model | None]
    ) -> tuple[Model | None, bool]:
        try:
            if data is not None:
                return formats.read(kind, data, self.uri(key)), False
        except formats.DamagedError:
            if copy := salvage():
                return copy, True
            raise
        return (copy := salvage()), copy is not None

    def _get_with_etag(self, key: str) -> tuple[bytes | None, str | None]:
        with unless_missing():
            response = self._s3.get_object(Bucket=self.name, Key=key)
            return response["Body"].read(), response["ETag"]
        return None, None
