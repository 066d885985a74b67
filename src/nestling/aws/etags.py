"""The ETags of a manifest's images, listed where they lie close together, and else asked for one by one."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError, ParamValidationError

from nestling.aws.clients import Clients, error_code, is_denied
from nestling.core.storage.layout import S3Uri

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

# A page of a thousand keys takes about as long to fetch and parse as this many single keys do in parallel.
_KEYS_WORTH_A_PAGE = 50
# After this many single keys, another page shows whether the rest lie closer together.
_SPARSE_BATCH = 500
_THREADS = 32


@dataclass
class Listing:
    etags: dict[str, str] = field(default_factory=dict)
    """By URI. A missing image has no entry."""
    denied_buckets: set[str] = field(default_factory=set)


def list_etags(clients: Clients, uris: Iterable[str]) -> Listing:
    keys = defaultdict(list)
    for bucket, key in map(S3Uri.parse, uris):
        keys[bucket].append(key)
    listing = Listing()
    for bucket, wanted in keys.items():
        try:
            listing.etags.update(_find(clients["s3"], bucket, sorted(set(wanted))))
        except ParamValidationError:
            continue  # No bucket can have this name, so its images are missing.
        except ClientError as error:
            if is_denied(error):
                listing.denied_buckets.add(bucket)
            elif error_code(error) not in ("NoSuchBucket", "InvalidBucketName"):
                raise
    return listing


def _find(s3: "S3Client", bucket: str, wanted: list[str]) -> Iterator[tuple[str, str]]:
    prefix = os.path.commonprefix([wanted[0], wanted[-1]])  # noqa: RUF071  (an S3 prefix is any characters)
    lookup = set(wanted)
    position, after = 0, ""
    while position < len(wanted):
        # Jump to just before the next wanted key, so a bucket full of other things is never walked.
        after = max(after, wanted[position][:-1])
        page = s3.list_objects_v2(Bucket=bucket, Prefix=prefix, StartAfter=after)
        for item in page.get("Contents", []):
            after = item["Key"]
            if after in lookup:
                yield str(S3Uri(bucket, after)), item["ETag"].strip('"')
        if not page["IsTruncated"]:
            return
        before, position = position, bisect_right(wanted, after, position)
        if position - before < _KEYS_WORTH_A_PAGE:
            batch = wanted[position : position + _SPARSE_BATCH]
            with ThreadPoolExecutor(_THREADS) as pool:
                etags = zip(batch, pool.map(partial(_etag, s3, bucket), batch), strict=True)
                yield from ((str(S3Uri(bucket, key)), etag) for key, etag in etags if etag)
            position += len(batch)


def _etag(s3: "S3Client", bucket: str, key: str) -> str | None:
    """A listing, not a HEAD, so that it needs the same permission as a page does."""
    found = s3.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
    return next((item["ETag"].strip('"') for item in found if item["Key"] == key), None)
