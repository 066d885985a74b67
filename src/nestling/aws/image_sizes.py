"""The sizes of a few of a manifest's images, from their headers, since a function cannot decode an image."""

import hashlib
import heapq
import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import imagesize
from botocore.exceptions import ClientError

from nestling.aws.clients import Clients
from nestling.core.storage.layout import S3Uri

_SAMPLE = 9
# A TIFF's header may come last, so the whole of any file that can be trained on is read.
_MAX_BYTES = 64 * 2**20


def sample_sizes(clients: Clients, uris: Iterable[str]) -> list[tuple[int, int]]:
    """Upright heights and widths. The sample goes by a hash, so that it seldom changes as a dataset grows."""
    s3 = clients["s3"]

    def size(uri: str) -> tuple[int, int]:
        bucket, key = S3Uri.parse(uri)
        try:
            with s3.get_object(Bucket=bucket, Key=key)["Body"] as body:
                width, height = imagesize.get(io.BytesIO(body.read(_MAX_BYTES)))
        except ClientError:
            return 0, 0  # Process says what is wrong with it.
        return height, width

    sample = heapq.nsmallest(_SAMPLE, uris, key=lambda uri: hashlib.sha256(uri.encode()).digest())
    with ThreadPoolExecutor(3) as pool:
        return [found for found in pool.map(size, sample) if min(found) > 0]
