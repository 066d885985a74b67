import io
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from tests.local.stack import BUCKET, eventually, unique


@pytest.fixture
def at():
    return {"Bucket": BUCKET, "Key": unique("a b+ü%/../x")}


def test_each_version_keeps_its_bytes_and_metadata(s3, at):
    first = s3.put_object(**at, Body=b"0123456789", Metadata={"run": "one"}, ContentType="text/csv")
    s3.put_object(**at, Body=b"later")

    old = s3.get_object(**at, VersionId=first["VersionId"])
    assert (old["Body"].read(), old["Metadata"], old["ContentType"]) == (
        b"0123456789",
        {"run": "one"},
        "text/csv",
    )
    assert s3.get_object(**at)["Body"].read() == b"later"
    for asked, expected in {"2-4": b"234", "8-": b"89", "-3": b"789", "7-99": b"789"}.items():
        part = s3.get_object(**at, VersionId=first["VersionId"], Range=f"bytes={asked}")
        assert part["Body"].read() == expected
    with pytest.raises(ClientError, match="InvalidRange"):
        s3.get_object(**at, Range="bytes=5-")


def test_removing_a_delete_marker_brings_the_object_back(s3, at):
    s3.put_object(**at, Body=b"kept")
    marker = s3.delete_object(**at)
    with pytest.raises(s3.exceptions.NoSuchKey):
        s3.get_object(**at)
    listed = s3.list_object_versions(Bucket=BUCKET, Prefix=at["Key"])
    assert [(v["Key"], v["IsLatest"]) for v in listed["Versions"]] == [(at["Key"], False)]

    s3.delete_object(**at, VersionId=marker["VersionId"])
    assert s3.get_object(**at)["Body"].read() == b"kept"


@pytest.mark.parametrize("condition", ["IfNoneMatch", "IfMatch"])
def test_one_of_many_conditional_writers_wins(s3, at, condition):
    value = s3.put_object(**at, Body=b"start")["ETag"] if condition == "IfMatch" else "*"

    def write(number):
        try:
            s3.put_object(**at, Body=str(number), **{condition: value})
        except ClientError as error:
            return error.response["Error"]["Code"]
        return number

    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(write, range(12)))
    assert outcomes.count("PreconditionFailed") == 11
    assert int(s3.get_object(**at)["Body"].read()) in outcomes


def test_listings_page_through_keys_folders_and_versions(s3):
    prefix = unique("list") + "/"
    for name in ["a", "a", "a", "b/1", "b/2", "c d+e", "é/1"]:
        s3.put_object(Bucket=BUCKET, Key=prefix + name, Body=b"")

    def listed(operation, query, **options):
        pages = s3.get_paginator(operation).paginate(
            Bucket=BUCKET, Prefix=prefix, PaginationConfig={"PageSize": 1}, **options
        )
        return [name.removeprefix(prefix) for name in pages.search(query) if name]

    for operation in ("list_objects", "list_objects_v2"):
        assert listed(operation, "Contents[].Key") == ["a", "b/1", "b/2", "c d+e", "é/1"]
        assert listed(operation, "CommonPrefixes[].Prefix", Delimiter="/") == ["b/", "é/"]
    assert listed("list_object_versions", "Versions[].Key", Delimiter="/") == ["a", "a", "a", "c d+e"]


def test_large_objects_go_up_across_and_down_in_parts(s3, at):
    content, config = os.urandom(11 << 20), TransferConfig(5 << 20, multipart_chunksize=5 << 20)
    s3.upload_fileobj(io.BytesIO(content), **at, Config=config)
    s3.copy(at, BUCKET, "copied", Config=config)
    s3.download_fileobj(BUCKET, "copied", received := io.BytesIO(), Config=config)
    assert received.getvalue() == content
    assert s3.head_object(**at)["ETag"].endswith('-3"')


def test_a_bucket_goes_only_when_it_is_empty(s3):
    s3.create_bucket(Bucket=(bucket := unique("plain")))
    for body in (b"one", b"two"):
        assert "VersionId" not in s3.put_object(Bucket=bucket, Key="key", Body=body)
    with pytest.raises(ClientError, match="BucketNotEmpty"):
        s3.delete_bucket(Bucket=bucket)
    s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "key"}]})
    s3.delete_bucket(Bucket=bucket)
    with pytest.raises(s3.exceptions.NoSuchBucket):
        s3.get_object(Bucket=bucket, Key="key")


def test_an_upload_is_announced_with_its_version(stack, s3):
    written = s3.put_object(Bucket=BUCKET, Key="watched/a b.manifest", Body=b"abc")
    (event,) = eventually(lambda: stack.messages("seen"))
    subject = event["detail"]["object"]
    assert (subject["key"], subject["size"]) == ("watched/a b.manifest", 3)
    assert (subject["version-id"], subject["etag"]) == (written["VersionId"], written["ETag"].strip('"'))


def test_what_is_not_supported_is_refused_by_name(s3, at):
    with pytest.raises(ClientError, match="x-amz-tagging"):
        s3.put_object(**at, Body=b"", Tagging="a=b")
    with pytest.raises(ClientError, match="acl"):
        s3.get_object_acl(**at)


def test_a_deleted_version_leaves_not_even_its_key_on_the_disk(stack, s3):
    key = unique("forget")
    version = s3.put_object(Bucket=BUCKET, Key=key, Body=b"")["VersionId"]
    s3.delete_object(Bucket=BUCKET, Key=key, VersionId=version)
    assert not [path for path in stack.home.glob("data/*.db*") if key.encode() in path.read_bytes()]
