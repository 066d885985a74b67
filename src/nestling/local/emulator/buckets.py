"""Joins ministack's buckets to our objects."""

import time
from typing import Any

from ministack.services import s3
from ministack.services.cloudformation import provisioners

from nestling.local.emulator import server
from nestling.local.home import ACCOUNT, REGION
from nestling.local.s3.store import UNVERSIONED, ObjectStore, StoredVersion
from nestling.local.s3.wire import arn, iso_time


class Buckets:
    def exists(self, bucket: str) -> bool:
        return bucket in s3._buckets

    def versioned(self, bucket: str) -> bool:
        return bool(s3._bucket_versioning.get(bucket) == "Enabled")

    def announce(self, version: StoredVersion, reason: str) -> None:
        if "EventBridgeConfiguration" not in s3._bucket_notifications.get(version.bucket, ""):
            return
        subject: dict[str, Any] = {"key": version.key, "sequencer": f"{version.sequence:018X}"}
        if version.id != UNVERSIONED:
            subject["version-id"] = version.id
        if version.file:
            subject |= {"size": version.size, "etag": version.etag}
        detail = {
            "version": "0",
            "bucket": {"name": version.bucket},
            "object": subject,
            "request-id": f"{version.sequence:016X}",
            "requester": ACCOUNT,
            "source-ip-address": "127.0.0.1",
            "reason": reason,
            **({} if version.file else {"deletion-type": "Delete Marker Created"}),
        }
        kind = "Object Created" if version.file else "Object Deleted"
        server.publish("aws.s3", kind, arn(version.bucket), detail)


def install(store: ObjectStore) -> None:
    def read(bucket_name: str, key: str, version_id: str | None = None) -> bytes | None:
        version = store.find(bucket_name, key, version_id or "")
        if not version or not version.file:
            return None
        with store.open(version.file) as file:
            return file.read()

    handlers = provisioners._RESOURCE_HANDLERS["AWS::S3::Bucket"]
    create = handlers["create"]

    def adopt(logical_id: str, properties: dict[str, Any], stack: str) -> Any:
        """A stack that is deployed from scratch takes over the bucket that outlived its predecessor."""
        s3._buckets.pop(properties.get("BucketName"), None)
        return create(logical_id, properties, stack)

    s3._get_object_data = read
    handlers["create"] = adopt
    provisioners.s3_bucket_name_conflict = lambda name: None


def restore(store: ObjectStore) -> None:
    """Bring back buckets that hold objects but that the last snapshot missed."""
    for bucket, versioned in store.occupied_buckets().items():
        if bucket not in s3._buckets:
            s3._buckets[bucket] = {"created": iso_time(time.time()), "objects": {}, "region": REGION}
        if versioned and bucket not in s3._bucket_versioning:
            s3._bucket_versioning[bucket] = "Enabled"
