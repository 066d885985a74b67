"""S3 as SageMaker uses it on behalf of a role: inputs in, outputs out, and the tar.gz files between."""

import errno
import json
import posixpath
import shutil
import tarfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from nestling.local.access import Access
from nestling.local.messages import Document, invalid
from nestling.local.s3.api import ObjectApi
from nestling.local.s3.store import ObjectStore, StoredVersion
from nestling.local.s3.wire import arn, chunks
from nestling.local.sagemaker.schema import choose


def unpack(archive: BinaryIO, folder: Path, origin: str) -> None:
    """Unpack without letting any member, link or device reach outside the folder, or fill the disk."""
    folder.mkdir(parents=True, exist_ok=True)
    room = shutil.disk_usage(folder).free
    try:
        with tarfile.open(fileobj=archive, mode="r:gz") as members:
            for member in members:
                if (room := room - member.size) < 0:
                    raise OSError(errno.ENOSPC, f"{origin} unpacks to more than the disk has free")
                members.extract(member, folder, filter="data")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise invalid(f"{origin} is not a tar.gz archive that can be unpacked safely: {error}.") from error


def pack(folders: Iterable[Path], archive: Path) -> Path:
    """Pack the folders' contents as one tree. Weights barely shrink, so no time is spent compressing."""
    with tarfile.open(archive, "w:gz", compresslevel=0) as members:
        for folder in folders:
            for entry in sorted(folder.glob("*")):
                members.add(entry, entry.name)
    return archive


def split(uri: str) -> tuple[str, str]:
    if not uri.startswith("s3://"):
        raise invalid(f"{uri} is not an s3:// URI.")
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


def join(uri: str, *parts: str) -> str:
    return "/".join([uri.rstrip("/"), *parts])


def check_source(source: Document) -> None:
    split(source["S3Uri"])
    choose(source, "S3DataType", "S3Prefix", "ManifestFile")


class Storage:
    def __init__(self, store: ObjectStore, objects: ObjectApi, access: Access) -> None:
        self._store, self._objects, self._access = store, objects, access

    def open(self, role: str | None, uri: str) -> BinaryIO:
        return self._store.open(self._objects.readable(role, *split(uri)).file)

    def unpack(self, role: str | None, uri: str, folder: Path) -> None:
        with self.open(role, uri) as archive:
            unpack(archive, folder, uri)

    def write(self, role: str, uri: str, content: Iterable[bytes]) -> None:
        bucket, key = split(uri)
        self._store.require_bucket(bucket)
        self._access.require(role, "s3:PutObject", arn(bucket, key))
        self._store.commit(bucket, key, self._store.write(content))

    def upload(self, role: str, path: Path, uri: str) -> None:
        with path.open("rb") as file:
            self.write(role, uri, chunks(file, range(path.stat().st_size)))

    def delete(self, role: str, uri: str) -> None:
        self._access.require(role, "s3:DeleteObject", arn(*split(uri)))
        self._store.delete(*split(uri))

    def under(self, role: str | None, uri: str) -> dict[str, str]:
        """The URIs that start with this one, by the relative path that each gets in a container."""
        bucket, prefix = split(uri)
        self._store.require_bucket(bucket)
        self._access.require(role, "s3:ListBucket", arn(bucket), {"s3:prefix": prefix})
        found = {}
        for version in self._store.scan(bucket, prefix):
            if isinstance(version, StoredVersion) and not version.key.endswith("/"):
                base = prefix if version.key.startswith(prefix + "/") else posixpath.dirname(prefix)
                found[version.key[len(base) :].lstrip("/")] = f"s3://{bucket}/{version.key}"
        return found

    def source(self, role: str, source: Document) -> dict[str, str]:
        """The objects of an input channel."""
        uri = source["S3Uri"]
        found = self._listed(role, uri) if source["S3DataType"] == "ManifestFile" else self.under(role, uri)
        if not found:
            raise invalid(f'No S3 objects found under S3 URL "{uri}" given in input data source.')
        return found

    def stage(self, role: str, source: Document, folder: Path, host: int, hosts: int) -> None:
        objects = list(self.source(role, source).items())
        sharded = source.get("S3DataDistributionType") == "ShardedByS3Key"
        self.download(role, dict(objects[host::hosts] if sharded else objects), folder)

    def download(self, role: str | None, objects: dict[str, str], folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, uri in objects.items():
            if ".." in PurePosixPath(name).parts or name.startswith("/"):
                raise invalid(f"{uri} would be written outside its channel's folder. Rename it.")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with self.open(role, uri) as original, (folder / name).open("wb") as copy:
                shutil.copyfileobj(original, copy, 1 << 20)

    def _listed(self, role: str, uri: str) -> dict[str, str]:
        try:
            with self.open(role, uri) as file:
                head, *names = json.load(file)
            return {name: head["prefix"] + name for name in names}
        except (ValueError, KeyError, TypeError) as error:
            raise invalid(
                f'{uri} is not a manifest: [{{"prefix": "s3://..."}}, "relative/key", ...].'
            ) from error


class Mirror:
    """Keeps an S3 prefix up to date with a folder, sending only what changed since the last time."""

    def __init__(self, storage: Storage, role: str, folder: Path, uri: str, deletes: bool = False) -> None:
        self._storage, self._role, self._folder, self._uri = storage, role, folder, uri
        self._deletes = deletes
        folder.mkdir(parents=True, exist_ok=True)
        self._sent = self._files()

    def sync(self) -> None:
        present = self._files()
        # Oldest first, so a document that a job writes last also reaches the bucket last.
        for name, stamp in sorted(present.items(), key=lambda item: item[1]):
            if self._sent.get(name) != stamp:
                with suppress(FileNotFoundError):
                    self._storage.upload(self._role, self._folder / name, join(self._uri, name))
        for name in self._sent.keys() - present.keys() if self._deletes else ():
            self._storage.delete(self._role, join(self._uri, name))
        self._sent = present

    def _files(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        with suppress(FileNotFoundError):
            for path in self._folder.rglob("*"):
                with suppress(FileNotFoundError):
                    if path.is_file() and not path.is_symlink():
                        status = path.stat()
                        stamps[path.relative_to(self._folder).as_posix()] = (
                            status.st_mtime_ns,
                            status.st_size,
                        )
        return stamps
