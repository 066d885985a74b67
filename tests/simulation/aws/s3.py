"""One versioned bucket, with conditional writes."""

import hashlib
import io
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tests.simulation.aws.session import refusal


@dataclass
class Version:
    id: str
    time: datetime
    data: bytes | None
    """None in a delete marker."""
    metadata: dict
    etag: str = ""

    def __post_init__(self):
        self.etag = f'"{hashlib.md5(self.data or b"").hexdigest()}"'

    def facts(self, size_field):
        common = {"VersionId": self.id, "LastModified": self.time}
        return common if self.data is None else common | {"ETag": self.etag, size_field: len(self.data)}


class S3:
    def __init__(self, world):
        self._world, self._written = world, 0
        self.versions: dict[str, list[Version]] = {}

    def read(self, place):
        """The bytes at a key or a URI, or None. As with `write` and `under`, it is no call of nestling's."""
        versions = self.versions.get(_key(place))
        return versions[-1].data if versions else None

    def write(self, place, data, metadata=None):
        time = self._world.scheduler.now().replace(microsecond=0)
        self._written += 1
        version = Version(f"v{self._written}", time, data, metadata or {})
        self.versions.setdefault(_key(place), []).append(version)
        if data is not None:
            self._world.on_object(_key(place), version)
        return version

    def under(self, place):
        prefix = _key(place)
        keys = (key for key in self.versions if key.startswith(prefix))
        return sorted(key for key in keys if self.versions[key][-1].data is not None)

    def head_object(self, Bucket, Key, VersionId=None):
        version = self._find(Key, VersionId, "404")
        return version.facts("ContentLength") | {"Metadata": dict(version.metadata)}

    def get_object(self, Bucket, Key, VersionId=None, IfMatch=None, Range=None):
        version = self._find(Key, VersionId, "NoSuchVersion" if VersionId else "NoSuchKey")
        if IfMatch not in (None, version.etag):
            raise refusal("PreconditionFailed")
        first, last = Range.removeprefix("bytes=").split("-") if Range else (0, "")
        body = io.BytesIO(version.data[int(first) : int(last) + 1 if last else None])
        return version.facts("ContentLength") | {"Metadata": dict(version.metadata), "Body": body}

    def download_file(self, bucket, key, path):
        Path(path).write_bytes(self._find(key, None, "404").data)

    def copy(self, source, bucket, key, Config):
        self.write(key, self._find(source["Key"], None, "404").data)

    def put_object(self, Bucket, Key, Body, IfMatch=None, IfNoneMatch=None, Metadata=None, ContentType=None):
        if IfNoneMatch and self.read(Key) is not None:
            raise refusal("PreconditionFailed")
        if IfMatch and self._find(Key, None, "NoSuchKey").etag != IfMatch:
            raise refusal("PreconditionFailed")
        if not isinstance(Body, bytes):
            Body.seek(0)  # As botocore does, when it sends a request again.
            Body = Body.read()
        return self.write(Key, Body, Metadata).facts("Size")

    def copy_object(self, Bucket, Key, CopySource):
        source = self._find(CopySource["Key"], CopySource.get("VersionId"), "NoSuchKey")
        return self.write(Key, source.data, source.metadata).facts("Size")

    def delete_object(self, Bucket, Key, VersionId=None):
        if VersionId is None:
            self.write(Key, None)
        elif kept := [version for version in self.versions.pop(Key, []) if version.id != VersionId]:
            self.versions[Key] = kept
        return {}

    def delete_objects(self, Bucket, Delete):
        for item in Delete["Objects"]:
            self.delete_object(Bucket, **item)
        return {}

    def list_objects_v2(self, Bucket, Prefix="", Delimiter=None, StartAfter="", MaxKeys=None):
        objects, folders = [], {}
        for key in self.under(Prefix):
            folder, slash, _ = key.removeprefix(Prefix).partition("/")
            if Delimiter and slash:
                folders[folder] = {"Prefix": f"{Prefix}{folder}/"}
            elif key > StartAfter:
                objects.append({"Key": key, **self.versions[key][-1].facts("Size")})
        found = {"Contents": objects[:MaxKeys], "CommonPrefixes": list(folders.values())}
        return {field: items for field, items in found.items() if items} | {"IsTruncated": False}

    def list_object_versions(self, Bucket, Prefix=""):
        found = {}
        for key in sorted(key for key in self.versions if key.startswith(Prefix)):
            for age, version in enumerate(reversed(self.versions[key])):
                entry = {"Key": key, "IsLatest": age == 0, **version.facts("Size")}
                found.setdefault("DeleteMarkers" if version.data is None else "Versions", []).append(entry)
        return found

    def _find(self, key, version_id, code):
        versions = [version for version in self.versions.get(key, []) if version_id in (None, version.id)]
        if not versions or versions[-1].data is None:
            raise refusal(code, "The specified key does not exist.")
        return versions[-1]


def _key(place):
    return place.split("/", 3)[3] if place.startswith("s3://") else place
