"""Finding a manifest's images in a bucket of any size."""

from bisect import bisect_left, bisect_right

import pytest

from nestling.aws.etags import list_etags


class Numbered:
    """S3's listing of five million objects, which are never stored. It counts the keys that it returns."""

    keys = range(5_000_000)

    def __init__(self):
        self.pages = []

    @staticmethod
    def name(number):
        return f"photos/{number:07}.jpg"

    def list_objects_v2(self, Bucket, Prefix, StartAfter="", MaxKeys=1000):
        first = max(
            bisect_left(self.keys, Prefix, key=self.name), bisect_right(self.keys, StartAfter, key=self.name)
        )
        rest = self.keys[first : bisect_left(self.keys, Prefix + "~", key=self.name)]
        page = [{"Key": self.name(number), "ETag": f'"{number}"'} for number in rest[:MaxKeys]]
        self.pages.append(len(page))
        return {"Contents": page, "IsTruncated": len(rest) > MaxKeys}


@pytest.mark.parametrize(
    ("numbers", "most_requests", "most_keys"),
    [
        (range(0, 5_000_000, 500), 10_000, 35_000),
        (range(100_000, 110_000), 12, 12_000),
        ([*range(0, 1_000_000, 1000), *range(2_000_000, 2_020_000)], 1_600, 30_000),
    ],
    ids=["sparse", "dense", "sparse, then dense"],
)
def test_the_work_follows_the_manifests_size_and_not_the_buckets(numbers, most_requests, most_keys):
    s3 = Numbered()
    etags = {f"s3://b/{s3.name(number)}": str(number) for number in numbers}
    absent = ["s3://b/photos/0100500", "s3://b/photos/0100500.png"]
    assert list_etags({"s3": s3}, [*etags, *absent]).etags == etags
    assert len(s3.pages) <= most_requests
    assert sum(s3.pages) <= most_keys
