"""The ETags of a manifest's images, found by listing, which costs a thousandth of asking for each."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError, ParamValidationError

from nestling.aws.clients import Clients, error_code
from nestling.core.storage.layout import S3Uri

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client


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
            listing.etags.update(_find(clients["s3"], bucket, sorted(wanted)))
        except ParamValidationError:
            continue  # No bucket can have this name, so its images are missing.
        except ClientError as error:
            if error_code(error) in ("AccessDenied", "AccessDeniedException", "AllAccessDisabled"):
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
        position = bisect_right(wanted, after) if page["IsTruncated"] else len(wanted)
