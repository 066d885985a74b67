"""A project left under automatic approval, while its labels change."""

import csv
import random

import pytest

from tests.e2e.laptop import FAST, eventually
from tests.e2e.releasing import settled

AUTOMATIC = (*FAST, "--set", "approval=automatic", "--set", "release.target=none")


@pytest.fixture
def upload(laptop, tmp_path):
    def upload(project, rows, *settings, status=0):
        with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("image", "label", "split")[: len(rows[0])], *rows])
        more = [part for setting in settings for part in ("--set", setting)]
        return laptop("run", tmp_path / "labels.csv", "-p", project, *AUTOMATIC, *more, status=status)

    return upload


def live(laptop, project):
    return next(version for version in laptop("versions", "-p", project) if version["live"])


def test_swapped_classes_wait_for_a_person_but_merged_ones_are_compared_and_released(laptop, shapes, upload):
    rows = [(path, path.parent.name) for path in sorted(shapes.glob("*/*"))]
    assert upload("watched", rows)["release"]["status"] == "live"

    other = {"circle": "stripes", "stripes": "circle"}
    swapped = [(path, other.get(label, label)) for path, label in rows]
    held = upload("watched", swapped)
    assert (held["status"], live(laptop, "watched")["version"]) == ("registered", 1)
    assert "20 from 'circle' to 'stripes', 20 from 'stripes' to 'circle'" in held["reasons"][0]

    merged = upload("watched", rows, "labels.rename.circle=plain", "labels.rename.stripes=plain")
    scores = laptop("show", merged["id"])["scores"]
    assert sorted(each["name"] for each in scores["classes"]) == ["plain", "tri angle é"]
    assert (scores["comparison"]["images"], scores["relabelled"]["changed"]) == (scores["test_images"], 0)
    assert merged["release"]["status"] == "live"

    renames = ("labels.rename.circle=plain", "labels.rename.stripes=plain")
    judged = upload("watched", rows, *renames, "gate.min_recall=0.5", "approval=manual")
    (train,) = (step for step in judged["steps"] if step["name"] == "train")
    assert (judged["trained_by"], judged["model"], train["jobs"]) == (merged["id"], merged["model"], [])
    assert "Every class's recall meets gate.min_recall of 50.0%." in judged["reasons"]
    assert "version 1 on the same images" in str(laptop("logs", judged["id"], "--step", "evaluate")["logs"])

    (warning,) = laptop("approve", held["version"], "-p", "watched", "--no-wait")["warnings"]
    assert "judged against version 1, which is no longer live" in warning
    eventually(lambda: live(laptop, "watched")["version"] == held["version"])
    settled(laptop, "watched")


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", ["beans", "birds"])
def test_labels_that_get_a_little_worse_each_time_do_not_wear_the_live_model_down(
    laptop, shared_data, upload, name
):
    photos, project = random.Random(0).sample(sorted((shared_data / name).glob("*/*")), 400), f"worn-{name}"
    classes, chance = sorted({path.parent.name for path in photos}), random.Random(1)
    test = [(path, path.parent.name, "test") for path in photos[:120]]
    true = [(path, path.parent.name, "") for path in photos[120:]]
    wrong = [(path, chance.choice([c for c in classes if c != label]), "") for path, label, _ in true]
    first = upload(project, [*test, *true], "gate.min_accuracy=0.3", "split.test=0.01")
    for step in range(1, 7):
        spoilt = round(0.08 * step * len(true))
        command = (
            project,
            [*test, *wrong[:spoilt], *true[spoilt:]],
            "gate.min_accuracy=0.3",
            "split.test=0.01",
        )
        run = upload(*command, status=None)
        print(step, run["status"], run["accuracy"], run["held"], live(laptop, project)["accuracy"])
    assert first["accuracy"] - live(laptop, project)["accuracy"] <= 0.05


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("name", "counts"), [("beans", (200, 300, 400)), ("birds", (600, 900, 1185))])
def test_a_dataset_that_grows_honestly_is_released_unattended(laptop, shared_data, upload, name, counts):
    photos = random.Random(0).sample(sorted((shared_data / name).glob("*/*")), counts[-1])
    for count in counts:
        rows = [(path, path.parent.name) for path in photos[:count]]
        run = upload(f"grown-{name}", rows, "gate.min_accuracy=0.5")
        assert (run["held"], run["release"]["status"]) == ([], "live")
