"""What is served is what was judged: every way of asking a version gives its evaluation's answers."""

import csv

import pytest

import nestling
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.tasks.task import TASKS
from tests.e2e.shapes import write_shapes

pytestmark = [pytest.mark.long, pytest.mark.ci]


@pytest.mark.parametrize(("prefer", "backbone"), [("balanced", "resnet18"), ("speed", "dinov2-small")])
def test_the_endpoint_a_batch_evaluate_and_an_export_answer_as_the_verdict_saw(
    laptop, tmp_path, prefer, backbone
):
    photos, bucket, project = (
        write_shapes(tmp_path / "photos"),
        laptop.services.bucket,
        ("-p", f"as-{prefer}"),
    )
    settings = (f"model.prefer={prefer}", f"model.backbone={backbone}", "tracking.enabled=false")
    run = laptop("run", photos, *project, *(word for each in settings for word in ("--set", each)))
    assert ("It is quantised" in run["recipe"]["summary"]) == (prefer == "speed")
    assert (laptop("approve", 1, *project)["compiler"] is None) == (prefer == "speed")

    judged = list(bucket.read_lines(RunKeys(run["id"]).predictions, TASKS[run["task"]].prediction))
    # Each is filed under the label that it was given, so that `evaluate` must find no mistake.
    files = [tmp_path / "test" / each.predicted / f"{at}.png" for at, each in enumerate(judged)]
    for file, each in zip(files, judged, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(bucket.get(S3Uri.parse(each.uri).key))

    laptop("export", 1, *project, "-o", tmp_path / "export")
    laptop("label", tmp_path / "test", *project, "-o", tmp_path / "batch")
    with (tmp_path / "batch/predictions.csv").open(encoding="utf-8-sig", newline="") as table:
        batch = {row["file"]: row for row in csv.DictReader(table)}
    for answers in (
        laptop("predict", *files, *project)["predictions"],
        [each.to_dict() for each in nestling.load(tmp_path / "export").predict(files)],
        [batch[str(file)] for file in files],
    ):
        assert [each["label"] for each in answers] == [each.predicted for each in judged]
        confidences = [float(each["confidence"]) for each in answers]
        assert confidences == pytest.approx([each.confidence for each in judged], abs=1e-3)
    assert laptop("evaluate", 1, tmp_path / "test", *project)["accuracy"] == 1

    laptop("explain", files[0], *project, "-o", tmp_path / "why")
    assert list((tmp_path / "why").iterdir())
    assert laptop("suggest", write_shapes(tmp_path / "new", range(50, 52)), *project, "-o", tmp_path / "ask")
    assert laptop.denied() == []
