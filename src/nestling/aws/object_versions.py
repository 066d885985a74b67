"""Every version that the bucket holds, and removing them for good. An ordinary delete frees nothing."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from nestling.aws.clients import Clients
from nestling.core.errors import NestlingError

_PER_REQUEST = 1000


class ObjectVersion(NamedTuple):
    key: str
    id: str
    size: int
    time: datetime
    latest: bool
    marker: bool
    """It stands for a deletion, and holds no bytes."""


def list_versions(clients: Clients, bucket: str, prefix: str) -> list[ObjectVersion]:
    found = []
    for page in clients["s3"].get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix):
        found += [
            ObjectVersion(v["Key"], v["VersionId"], v["Size"], v["LastModified"], v["IsLatest"], marker=False)
            for v in page.get("Versions", [])
        ]
        found += [
            ObjectVersion(m["Key"], m["VersionId"], 0, m["LastModified"], m["IsLatest"], marker=True)
            for m in page.get("DeleteMarkers", [])
        ]
    return found


def erase(clients: Clients, bucket: str, versions: Sequence[ObjectVersion]) -> None:
    """Each is named by its id, so whatever has been written to its key since it was listed stays."""
    s3, plain = clients["s3"], []
    for version in versions:
        if version.key.isprintable():
            plain.append(version)
        else:  # A request for many is XML, which cannot hold every character that a key can.
            s3.delete_object(Bucket=bucket, Key=version.key, VersionId=version.id)
    for start in range(0, len(plain), _PER_REQUEST):
        some = plain[start : start + _PER_REQUEST]
        reply = s3.delete_objects(
            Bucket=bucket,
            Delete={"Objects": [{"Key": v.key, "VersionId": v.id} for v in some], "Quiet": True},
        )
        for error in reply.get("Errors", []):
            raise NestlingError(
                f"s3://{bucket}/{error['Key']} could not be removed ({error['Code']}: {error['Message']}). "
                "That needs s3:DeleteObjectVersion on the bucket. It is safe to repeat the command."
            )
