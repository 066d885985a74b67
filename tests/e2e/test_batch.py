import csv
import json

from tests.e2e.shapes import CLASSES, write_shapes


def test_a_folder_is_labelled_on_two_hosts_and_a_bad_file_costs_one_row(laptop, trained, tmp_path):
    photos = write_shapes(tmp_path / "photos", seeds=range(500, 504))
    (photos / "corrupt.png").write_bytes((photos / "circle" / "500.png").read_bytes()[:300])
    (photos / "empty.jpg").touch()
    command = ["label", photos, "--project", "shapes", "--version", 1, "--instances", 2]
    done = laptop(*command, "-o", tmp_path / "out")
    assert done["labelled"] == 12
    assert sorted(row["image"] for row in done["failed"]) == [
        str(photos / "corrupt.png"),
        str(photos / "empty.jpg"),
    ]

    with (tmp_path / "out" / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if not row["error"]]
    assert [row["label"] for row in rows] == [row["file"].split("/")[-2] for row in rows]
    lines = (tmp_path / "out" / "model-labelled.manifest").read_text().splitlines()
    metadata = [json.loads(line)["label-metadata"] for line in lines]
    assert [row["confidence"] for row in metadata] == sorted(float(row["confidence"]) for row in rows)
    assert {row["human-annotated"] for row in metadata} == {"no"}

    for name in ("csv", "manifest"):
        assert laptop("check", done[name])["classes"] == dict.fromkeys(CLASSES, 4)

    assert laptop(*command, "-o", tmp_path / "again")["labelled"] == 12
    jobs = laptop.clients["sagemaker"].list_transform_jobs(NameContains="shapes-batch")[
        "TransformJobSummaries"
    ]
    assert len(jobs) == 1
    assert laptop.clients["sagemaker"].list_models(NameContains="shapes-batch")["Models"] == []
