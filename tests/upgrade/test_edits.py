"""The corrections, kept labels and queue labels that 0391d0b stored become edits."""

import gzip
import json

import pytest

from nestling.aws.image_cache import ImageCache
from nestling.aws.plans import read_plan
from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import Row
from nestling.core.runs.run import MODEL_METADATA
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.pipeline.dataset import corrections, edit_log
from nestling.pipeline.dataset.current import project_dataset
from nestling.pipeline.dataset.submit import upload_manifest
from tests.upgrade.frozen import FORMAT_2

RUNS = FORMAT_2.said("runs")


def name_of(image):
    return image.uri.rpartition("/")[2]


@pytest.fixture
def home(services, monkeypatch):
    """The frozen home, with what freezing left out: its images, which the cache has, and S3's metadata."""
    home = FORMAT_2.open(monkeypatch)
    bucket, cache = home.bucket, ImageCache.of(home.bucket, read_plan(home.bucket, RUNS["labelled"]))
    sources = cache.sources(rows_of(home, "labelled"))
    images = cache.images_of(source.sha256 for source in sources.values())
    for uri, source in sources.items():
        bucket.put(S3Uri.parse(uri).key, bucket.get_span(images[source.sha256].pixels))
    policy = home.runs.get(RUNS["live"]).manifest.key
    home.clients["s3"].delete_object(
        Bucket=bucket.name, Key=policy, VersionId=bucket.head(policy)["VersionId"]
    )
    bucket.put(policy, b"{}", Metadata={MODEL_METADATA: RUNS["first"]})
    return home


def rows_of(home, run):
    return list(home.bucket.read_lines(RunKeys(RUNS[run]).rows, Row))


def dataset_of(home):
    return {
        name_of(row): row.label for row in project_dataset(home, "old", home.projects.settings("old")).rows
    }


def test_what_people_said_in_either_mode_becomes_edits_in_its_order(home):
    edits = edit_log.load(home, "old").edits
    assert [(name_of(e), e.kind, e.labels) for e in edits if not e.adds] == [
        ("stray-52.png", "confirm", ("green",)),
        ("stray-51.png", "drop", ()),
        ("stray-50.png", "label", ("red",)),
        ("stray-50.png", "drop", ()),
        ("stray-52.png", "label", ("red",)),
    ]
    queued = json.loads(FORMAT_2.files["suggestions/old/labels.json"].read_bytes())["labels"]
    assert {edit.uri: list(edit.labels) for edit in edits if edit.adds} == queued
    assert all(edit.sha256[:16] == edit.uri.split("/")[-2] for edit in edits)
    assert json.loads(gzip.decompress(home.bucket.get("projects/old/edits.json.gz")))["format"] == 1
    assert edit_log.load(home, "tags").edits == []


def test_they_outlast_the_original_labels_and_can_be_undone(home):
    # The release brought stray-51.png back when the queue was saved, although a person had dropped it.
    expected = {name_of(row): row.label for row in rows_of(home, "corrected") if "stray-51" not in row.uri}
    assert dataset_of(home) == expected
    first = rows_of(home, "first")
    upload_manifest(home.bucket, "old", "again", [Example(r.uri, r.label, r.line) for r in first], {})
    assert dataset_of(home) == expected
    stray = next(row.uri for row in first if "stray-51" in row.uri)
    corrections.undo(home, "old", [corrections.NamedImage(stray)])
    assert dataset_of(home) == expected | {"stray-51.png": "green"}
