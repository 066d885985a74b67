"""Finding a project's finished evaluations on labelled sets."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from nestling.aws.bucket import Bucket
from nestling.core.models.evaluations import PREFIX, SetResult
from nestling.core.storage.names import project_of


def results_by_run(bucket: Bucket, project: str) -> dict[str, list[SetResult]]:
    return _under(bucket, f"{PREFIX}{project}/")


def results_of(bucket: Bucket, run: str) -> list[SetResult]:
    return _under(bucket, f"{PREFIX}{project_of(run)}/{run}/").get(run, [])


def _under(bucket: Bucket, prefix: str) -> dict[str, list[SetResult]]:
    """By run, newest first."""
    keys = [key for key in bucket.keys(prefix) if key.endswith("/result.json")]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda key: bucket.read(key, SetResult), keys))
    found = defaultdict(list)
    for key, result in sorted(
        zip(keys, results, strict=True), key=lambda pair: pair[1].created, reverse=True
    ):
        found[key.split("/")[2]].append(result)
    return dict(found)
