"""Publishes this deployment's job and serving code in the bucket, under its digest."""

import hashlib

from nestling import bundles
from nestling.aws.bucket import Bucket
from nestling.core.errors import NestlingError
from nestling.core.storage.archives import as_tar_gz

JOBS, SERVING, ARCHIVE = "jobs/", "serving/", "code.tar.gz"
_BOOTSTRAP = "bootstrap.py"


def publish(bucket: Bucket) -> str:
    """Returns the prefix. Code there never changes, so a version is served by the code that made it."""
    prefix, objects = _bundled()
    sizes = {item["Key"]: item["Size"] for item in bucket.objects(prefix)}
    for name, data in objects.items():
        if sizes.get(prefix + name) != len(data):
            bucket.put(prefix + name, data)
    return prefix


def restore(bucket: Bucket, prefix: str) -> None:
    """Put back serving code that has been deleted, from this deployment or the bucket's earlier versions."""
    for key in (f"{prefix}{SERVING}{name}" for name in (_BOOTSTRAP, ARCHIVE)):
        if bucket.head(key):
            continue
        if _bundled()[0] == prefix:
            publish(bucket)
        elif versions := bucket.versions_of(key):
            bucket.put(key, bucket.open(key, VersionId=versions[0]["VersionId"]).read())
        else:
            raise NestlingError(
                f"{bucket.uri(key)} has been deleted, and this stack has other code now. A version runs "
                "only with the code that made it, so make a new one with `nestling run`."
            )


def prefix_of(key: str) -> str:
    return "/".join(key.split("/")[:2]) + "/"


def _bundled() -> tuple[str, dict[str, bytes]]:
    objects = {
        f"{JOBS}{_BOOTSTRAP}": bundles.bootstrap(),
        f"{JOBS}{ARCHIVE}": as_tar_gz(bundles.job_files()),
        f"{SERVING}{_BOOTSTRAP}": bundles.bootstrap(),
        f"{SERVING}{ARCHIVE}": as_tar_gz(bundles.serving_files()),
    }
    return f"code/{hashlib.sha256(b''.join(objects.values())).hexdigest()[:20]}/", objects
