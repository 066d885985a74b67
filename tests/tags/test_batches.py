"""What `nestling label` writes for tags reads back as the same tags."""

import json

import pytest

from nestling.core.labels.files import read_labels
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage.layout import S3Uri
from nestling.pipeline import batch
from tests.pipeline.conftest import services  # noqa: F401

TAGS = ["=1+1", 'a|b; "c", d', "sea é"]


def collected(bucket, given):
    images = [batch.BatchImage(f"in/{number}.jpg", 1, "") for number in range(len(given) + 1)]
    for number, tags in enumerate(given):
        chances = {tag: 0.9 - number / 100 if tag in tags else 0.05 for tag in TAGS}
        answer = {
            "label": TAGS[0],
            "confidence": 1,
            "unknown": False,
            "probabilities": chances,
            "labels": tags,
        }
        bucket.put(f"out/answers/{number}.jpg.out", json.dumps({"predictions": [answer]}).encode())
    return batch.collect(bucket, batch.Batch("p", 1, S3Uri("photos", "in/"), images), "out/", "multi-label")


@pytest.mark.parametrize(
    ("given", "task"),
    [([TAGS[1:], [], TAGS[:1], TAGS], "auto"), ([TAGS[:1], TAGS[1:2], [], TAGS[2:]], "multi-label")],
)
def test_both_files_read_back_without_the_unanswered_image(services, tmp_path, given, task):  # noqa: F811
    answers = collected(services.bucket, given)
    assert [answer.confidence for answer in answers][::4] == [None, 0.95]
    wanted = {f"s3://photos/in/{number}.jpg": (tuple(tags), False) for number, tags in enumerate(given)}
    files = {
        "a.csv": batch.to_csv(batch.with_files(answers, {})),
        "a.manifest": batch.to_manifest(answers),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
        with (tmp_path / name).open("rb") as file:
            reading = read_labels(file, name, base="", settings=LabelSettings(task=task))
        assert {e.uri: (e.tags, e.confirmed) for e in reading.examples} == wanted, name
