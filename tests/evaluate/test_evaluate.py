"""`evaluate`, through its real job, on a version that the first release trained to tell colours apart."""

import csv
import json
import random
import tarfile

import pytest
import typer
from PIL import Image

import nestling
from nestling.cli.evaluations import evaluate
from nestling.cli.invocation import Invocation
from nestling.core.dataset.splits import DatasetRow
from nestling.core.gate.statistics import wilson_interval
from nestling.core.runs.run import Plan
from nestling.core.storage.archives import as_tar_gz
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.pipeline.review.evidence import Evidence
from nestling.reports.offline import render_report
from tests.upgrade.freeze import COLOURS, write_colours
from tests.upgrade.frozen import RUNS

KEYS = RunKeys(RUNS["live"])
GREEN, RED, BLUE = COLOURS


@pytest.fixture
def photos(tmp_path):
    """Four new images of each colour, with their true classes."""
    return [(path, path.parent.name) for path in sorted(write_colours(tmp_path, range(500, 504)).glob("*/*"))]


@pytest.fixture
def listed(tmp_path):
    def listed(rows, *more):
        with (tmp_path / "set.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("image", "label", *more), *rows])
        return tmp_path / "set.csv"

    return listed


def training_image(old, path):
    row = DatasetRow.model_validate_json(old.bucket.get(KEYS.split("train", ".jsonl")).splitlines()[0])
    path.write_bytes(old.bucket.get_span(row.pixels))
    return path, sorted(COLOURS)[row.label]


def test_it_scores_changes_nothing_and_is_kept_with_the_version(project, old, jobs, call, photos, listed):
    def stored():
        ours = ("evaluations/", "images/", "code/")
        return [(v["Key"], v["VersionId"]) for v in old.bucket.versions("") if not v["Key"].startswith(ours)]

    before, source = stored(), listed([(photos[0][0], RED), *photos[1:]])
    found = project.evaluate(1, source)
    assert (found.accuracy, found.images, found.trained_on) == (11 / 12, 12, 0)
    assert found.confusion[RED] == {GREEN: 1, RED: 4, BLUE: 0}
    figures = [(name, each.images, each.precision, each.recall) for name, each in found.classes.items()]
    assert figures == [(RED, 5, 1, 0.8), (GREEN, 3, 0.75, 1), (BLUE, 4, 1, 1)]
    assert [(each.line, each.label, each.predicted) for each in found.mistakes] == [(2, RED, GREEN)]
    assert stored() == before

    assert (project.evaluate(1, source), len(jobs)) == (found, 1)
    assert project.evaluations(1) == [found]
    assert [[each.id for each in version.evaluations] for version in project.versions()] == [
        [found.id],
        [],
        [],
    ]
    page = call("GET", f"/projects/old/versions/1/evaluations/{found.id}")
    assert (page["accuracy"], len(page["pictured"])) == (found.accuracy, 1)
    call("GET", f"/projects/old/versions/2/evaluations/{found.id}", status=404)
    call("GET", "/projects/old/versions/1/evaluations/..", status=400)
    assert "set.csv" in render_report(old, [Evidence(old, RUNS["live"])], None)


def test_a_group_counts_once_in_the_interval(project, photos, listed):
    found = project.evaluate(1, listed([(path, label, label) for path, label in photos], "group"))
    assert (found.families, found.interval) == (3, pytest.approx(wilson_interval(1, 3)))


@pytest.mark.parametrize("embeddings", ["kept", "gone"])
def test_training_images_and_their_relatives_are_set_apart(
    project, old, photos, listed, tmp_path, embeddings
):
    path, label = training_image(old, tmp_path / "seen.png")
    Image.open(path).save(tmp_path / "again.bmp")
    # Plain colours are all alike, so the strangers are patchworks.
    for seed, (stranger, _) in enumerate(photos):
        Image.frombytes("RGB", (2, 2), random.Random(seed).randbytes(12)).save(stranger)
    if embeddings == "gone":
        old.clients["s3"].delete_object(Bucket=old.bucket.name, Key=KEYS.split("train", ".npy"))
    found = project.evaluate(1, listed([*photos, (path, label), (tmp_path / "again.bmp", label)]))
    assert (found.trained_on, found.relatives, found.unseen.images) == (1, 1, 12)
    assert found.warnings[0].startswith("The version trained on 1 of these 14 images, and on relatives of")


def test_a_version_whose_dataset_is_gone_is_scored_and_says_what_it_could_not_check(
    project, old, photos, listed
):
    old.clients["s3"].delete_object(Bucket=old.bucket.name, Key=KEYS.split("train", ".jsonl"))
    found = project.evaluate(1, listed(photos))
    assert (found.accuracy, found.trained_on, found.relatives) == (1, None, None)
    assert "dataset is gone" in found.warnings[0]


def test_a_class_that_it_lacks_counts_as_wrong_until_it_is_renamed(project, photos, listed):
    source = listed([(path, "crimson" if label == RED else label) for path, label in photos])
    found = project.evaluate(1, source)
    assert (found.accuracy, found.lacked_classes, found.known.accuracy) == (8 / 12, ["crimson"], 1)
    for renames in ({"crimson": RED}, {RED: "crimson"}, {RED: GREEN, "crimson": GREEN}):
        assert project.evaluate(1, source, {"labels": {"rename": renames}}).accuracy == 1


def test_a_bad_image_costs_its_row_up_to_the_share_allowed(project, photos, listed):
    photos[0][0].write_bytes(b"no image")
    photos[1][0].unlink()
    found = project.evaluate(1, listed(photos), {"dataset.max_bad_share": 0.2})
    assert found.images == 10
    assert sorted((each.line, each.kind) for each in found.problems) == [(2, "unreadable"), (3, "missing")]
    with pytest.raises(SystemExit, match="2 of 12 images"):
        project.evaluate(1, listed(photos), {"dataset.max_bad_share": 0.1})
    assert len(project.evaluations(1)) == 1


def test_it_fails_only_under_a_floor_that_the_caller_gives(project, jobs, photos, listed, monkeypatch):
    project.settings.set({"gate.min_accuracy": 0.99})
    source = listed([(photos[0][0], RED), *photos[1:]])
    assert project.evaluate(1, source).raise_for_status().reasons == []
    with pytest.raises(nestling.NestlingError, match=r"min_recall of 90\.0% for 'red'"):
        project.evaluate(1, source, {"gate.min_recall": 0.9}).raise_for_status()

    monkeypatch.setattr(Invocation, "project", lambda self, name: project)
    for floor, status in ((0.9, 0), (0.95, 1)):
        with pytest.raises(typer.Exit) as ended:
            evaluate(Invocation(as_json=True), 1, source, "p", assignments=[f"gate.min_accuracy={floor}"])
        assert ended.value.exit_code == status
    assert len(jobs) == 1


def test_what_cannot_be_scored_is_refused_before_any_upload(project, old, photos, listed):
    for number, rows, settings, words in [
        (9, photos, None, "no version 9"),
        (1, [(path, label.upper()) for path, label in photos], None, "none of version 1's classes"),
        (1, photos, {"gate.max_loss": 0.5}, "gate.max_loss does nothing here"),
    ]:
        with pytest.raises(nestling.InputError, match=words):
            project.evaluate(number, listed(rows), settings)
    assert not list(old.bucket.keys("images/"))


def test_a_multi_label_version_is_scored_tag_by_tag(project, old, photos, listed):
    key = S3Uri.parse(old.runs.get(RUNS["live"]).model).key
    with tarfile.open(fileobj=old.bucket.open(key), mode="r|gz") as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    card = json.loads(files["model.json"]) | {"task": "multi-label"}
    old.bucket.put(key, as_tar_gz(files | {"model.json": json.dumps(card).encode()}))
    old.bucket.write(KEYS.plan, old.bucket.read(KEYS.plan, Plan).model_copy(update={"task": "multi-label"}))
    old.runs.update(RUNS["live"], lambda run: setattr(run, "task", "multi-label"))

    assert project.evaluate(1, listed(photos)).accuracy == 1
    source = listed([(photos[0][0], f"{GREEN}|crimson"), *photos[1:]])
    found = project.evaluate(1, source, {"labels.rename.crimson": RED})
    assert (found.measure, found.confusion, found.wrong) == ("mean average precision", None, 1)
    assert (found.classes[RED].missed, found.classes[RED].recall) == (1, 0.8)
    assert (found.mistakes[0].labels, found.mistakes[0].predicted) == ([GREEN, RED], [GREEN])
    assert project.evaluate(1, source).lacked_classes == ["crimson"]
