"""Stand-ins for the versions of manifests that named erased images.

S3 cannot change a version, and a new version would be a new upload with a run of its own. So the version is
deleted, and its other rows lie beside it under a name that starts no run. They count as the same upload.
"""

import gzip
from collections.abc import Iterable
from datetime import datetime

from pydantic import TypeAdapter

from nestling.aws.bucket import Bucket
from nestling.core.dataset.rows import Row
from nestling.core.runs.run import Upload
from nestling.core.storage import formats

SUFFIX = ".redacted.gz"
_TIME_METADATA = "nestling-uploaded"


def key_of(upload: Upload) -> str:
    return f"{upload.key}.{upload.version_id.encode().hex()}{SUFFIX}"


def write(bucket: Bucket, upload: Upload, rows: Iterable[Row]) -> None:
    """It takes over the version's metadata, which names its run's overrides."""
    if head := bucket.head(upload.key, VersionId=upload.version_id):
        metadata = head.get("Metadata", {}) | {_TIME_METADATA: upload.time.isoformat()}
        adapter = TypeAdapter(Row)
        table = formats.table_header(Row) + b"".join(adapter.dump_json(row) + b"\n" for row in rows)
        bucket.put(key_of(upload), gzip.compress(table, compresslevel=1), Metadata=metadata)


def upload_of(bucket: Bucket, project: str, key: str) -> Upload | None:
    """The upload that this object stands in for, if it is a stand-in."""
    head = bucket.head(key) if key.endswith(SUFFIX) else None
    original, _, version = key.removesuffix(SUFFIX).rpartition(".")
    try:
        time = datetime.fromisoformat((head or {})["Metadata"][_TIME_METADATA]).astimezone()
        version_id = bytes.fromhex(version).decode()
    except (KeyError, ValueError):
        return None
    return Upload(project=project, bucket=bucket.name, key=original, version_id=version_id, time=time)


def rows_of(bucket: Bucket, upload: Upload) -> list[Row] | None:
    """None if the upload has no stand-in."""
    return list(bucket.read_lines(key_of(upload), Row)) if bucket.head(key_of(upload)) else None
