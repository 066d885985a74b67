import csv
import json

import pytest

from nestling.core.errors import NestlingError
from nestling.core.settings import Settings
from nestling.core.storage.layout import S3Uri
from nestling.pipeline import batch as job
from nestling.pipeline import batch as results
from tests.e2e.shapes import CLASSES, write_shapes


def transform_jobs(laptop):
    return laptop.clients["sagemaker"].list_transform_jobs(NameContains="shapes-batch")[
        "TransformJobSummaries"
    ]


def listed(laptop, folder, prefix):
    laptop.put_images(write_shapes(folder, seeds=[600]), prefix)
    source = S3Uri(laptop.services.bucket.name, f"{prefix}/")
    return job.Batch("shapes", 1, source, job.list_images(laptop.services, source))


def labelled(laptop, batch):
    outcome = job.transform(laptop.services, batch, Settings().processing, lambda name: None)
    return outcome, [
        answer.label
        for answer in results.collect(laptop.services.bucket, batch, outcome.output, "single-label")
    ]


def delete(laptop, key):
    laptop.clients["s3"].delete_object(Bucket=laptop.services.bucket.name, Key=key)


def test_a_folder_is_labelled_on_two_hosts_and_a_bad_file_costs_one_row(laptop, trained, tmp_path):
    photos = write_shapes(tmp_path / "photos", seeds=range(500, 504))
    (photos / "corrupt.png").write_bytes((photos / "circle" / "500.png").read_bytes()[:300])
    (photos / "empty.jpg").touch()
    (photos / "again").mkdir()
    (photos / "again" / "empty.jpg").touch()
    (photos / "two\nlines.jpg").touch()
    command = ["label", photos, "--project", "shapes", "--version", 1, "--instances", 2]
    earlier = len(transform_jobs(laptop))
    done = laptop(*command, "-o", tmp_path / "out")
    assert done["labelled"] == 12
    assert sorted(row["image"] for row in done["failed"]) == [
        ascii(str(photos / "two\nlines.jpg")),
        str(photos / "again" / "empty.jpg"),
        str(photos / "corrupt.png"),
        str(photos / "empty.jpg"),
    ]

    with (tmp_path / "out" / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if not row["error"]]
    assert [row["label"] for row in rows] == [row["file"].split("/")[-2] for row in rows]
    lines = (tmp_path / "out" / "model-labelled.manifest").read_text().splitlines()
    metadata = [json.loads(line)["label-metadata"] for line in lines]
    order = sorted((row["unknown"] == "False", float(row["confidence"])) for row in rows)
    assert [row["confidence"] for row in metadata] == [confidence for _, confidence in order]
    assert {row["human-annotated"] for row in metadata} == {"no"}

    for name in ("csv", "manifest"):
        assert laptop("check", done[name])["classes"] == dict.fromkeys(CLASSES, 4)

    assert laptop(*command, "-o", tmp_path / "again")["labelled"] == 12
    assert len(transform_jobs(laptop)) == earlier + 1
    assert laptop.clients["sagemaker"].list_models(NameContains="shapes-batch")["Models"] == []


def test_an_object_that_goes_missing_fails_the_job_but_costs_one_row(laptop, trained, tmp_path):
    batch = listed(laptop, tmp_path, "dwindling")
    delete(laptop, batch.images[0].key)
    outcome, labels = labelled(laptop, batch)
    assert batch.images[0].key in outcome.failure
    assert sorted(labels) == ["", *sorted(CLASSES)[1:]]


def test_a_batch_whose_answers_were_deleted_is_run_again(laptop, trained, tmp_path):
    batch = listed(laptop, tmp_path, "tidied")
    output = labelled(laptop, batch)[0].output
    # As a pruning that was cut short leaves it.
    for key in (f"{output}inputs.json", next(laptop.services.bucket.keys(f"{output}answers/"))):
        delete(laptop, key)
    with pytest.raises(NestlingError, match="was pruned"):
        job.require_whole(laptop.services, batch, output)
    assert sorted(labelled(laptop, batch)[1]) == sorted(CLASSES)
