"""Putting this deployment's job and serving code in the bucket, under its digest."""

import hashlib

from nestling import bundles
from nestling.aws.bucket import Bucket
from nestling.core.archives import as_tar_gz

JOBS, SERVING, ARCHIVE = "jobs/", "serving/", "code.tar.gz"


def publish(bucket: Bucket) -> str:
    """Returns the prefix. Code there never changes, so a version is served by the code that made it."""
    objects = {
        f"{JOBS}bootstrap.py": bundles.bootstrap(),
        f"{JOBS}{ARCHIVE}": as_tar_gz(bundles.job_files()),
        f"{SERVING}bootstrap.py": bundles.bootstrap(),
        f"{SERVING}{ARCHIVE}": as_tar_gz(bundles.serving_files()),
    }
    prefix = f"code/{hashlib.sha256(b''.join(objects.values())).hexdigest()[:20]}/"
    present = set(bucket.keys(prefix))
    for name, data in objects.items():
        if prefix + name not in present:
            bucket.put(prefix + name, data)
    return prefix
