"""`suggest` through the real job, and the labels that come back."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from PIL import Image, ImageDraw

from nestling import InputError
from nestling.core.dataset.splits import DatasetRow
from nestling.core.gate.statistics import wilson_interval
from nestling.core.labels.folders import open_path
from nestling.core.settings.schema import LabelSettings
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset import manifests
from nestling.pipeline.dataset.current import project_dataset
from nestling.pipeline.train import control
from nestling.pipeline.train.plan import make_plan
from tests.loop.conftest import ordinary, photo
from tests.upgrade.frozen import RUNS

PURPLE = (190, 55, 200)


def trained_on(old):
    line = old.bucket.get(RunKeys(RUNS["live"]).split("train", ".jsonl")).splitlines()[0]
    return old.bucket.get_span(DatasetRow.model_validate_json(line).pixels)


def as_bmp(data):
    Image.open(io.BytesIO(data)).save(buffer := io.BytesIO(), "BMP")
    return buffer.getvalue()


def test_a_folder_gives_a_new_class_first_and_nothing_labelled_or_twice(project, old, jobs, tmp_path):
    usual = ordinary(range(500, 510))
    files = {f"usual-{number}.png": data for number, data in enumerate(usual)}
    files |= {f"purple-{seed}.png": photo(PURPLE, seed) for seed in range(8)}
    files |= {"known.png": trained_on(old), "known.bmp": as_bmp(trained_on(old)), "broken.png": b"no image"}
    files["usual-0.bmp"] = as_bmp(usual[0])
    (folder := tmp_path / "new").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)

    found = project.suggest(folder, output=tmp_path / "ten", count=10)
    assert [("purple" in each.file, each.kind) for each in found.images[:4]] == [(True, "new")] * 4
    assert [each.split for each in found.images] == ["train"] * 9 + ["test"]
    assert project.suggest(folder, output=tmp_path / "again", count=10).images == found.images
    assert len(jobs) == 1
    everything = project.suggest(folder, output=tmp_path / "all", count=100)
    assert (len(everything.images), everything.labelled, everything.unreadable) == (38, 2, 1)
    sure = [each for each in everything.images if each.kind == "unsure" and each.confidence > 0.9]
    assert {each.reason.partition(".")[0] for each in sure} == {"The model is sure of it"}
    assert not [each.file for each in everything.images if "known" in each.file]


def test_a_known_image_with_a_new_spot_is_offered(project, old, tmp_path):
    image = Image.open(io.BytesIO(trained_on(old))).resize((224, 224), Image.Resampling.BICUBIC)
    (folder := tmp_path / "new").mkdir()
    image.save(folder / "same.png")
    ImageDraw.Draw(image).ellipse(
        (100, 100, 114, 114), fill=tuple(c - 15 for c in image.getpixel((107, 107)))
    )
    image.save(folder / "spot.png")
    found = project.suggest(folder, output=tmp_path / "out")
    assert (found.labelled, ["spot" in each.file for each in found.images]) == (1, [True])


@pytest.mark.parametrize("settings", [{}, {"attribute": "defect type", "group": "tile"}], ids=str)
def test_the_label_file_and_label_studios_export_go_back_in(project, send, tmp_path, settings):
    if settings:
        project.settings.set({"labels": settings})
    send(ordinary(range(500, 505)))
    found = project.suggest(output=tmp_path, count=10)
    with open_path(found.csv, LabelSettings(**settings)) as reading:
        assert [(e.uri, e.label, e.split, e.confirmed) for e in reading.examples] == [
            (each.uri, each.label, each.split, False) for each in found.images
        ]
    tasks = json.loads(found.tasks.read_bytes())
    control = ElementTree.parse(tmp_path / "label-studio.xml").find("Choices").get("name")
    assert {task["predictions"][0]["result"][0]["from_name"] for task in tasks} == {control}
    exported = [{"data": task["data"], "annotations": task["predictions"]} for task in tasks]
    (tmp_path / "export.json").write_text(json.dumps(exported))
    with open_path(tmp_path / "export.json", LabelSettings(**settings)) as reading:
        assert not reading.missing
        assert [(e.uri.rpartition("/")[2], e.label, e.split, e.confirmed) for e in reading.examples] == [
            (each.uri.rpartition("/")[2], each.label, each.split, True) for each in found.images
        ]


def test_saving_adds_to_the_dataset_and_random_captures_measure_accuracy(project, old, send, call, tmp_path):
    send(ordinary(range(500, 512)))
    found = project.suggest(output=tmp_path, count=30)
    address, (hard, *_, first, second, _) = f"/projects/old/suggestions/{found.id}", found.images
    assert call("GET", f"{address}/image?uri={hard.uri}")["image"].startswith("/9j/")
    for uri, labels in (
        ("s3://b/other.png", ["red"]),
        (hard.uri, []),
        (hard.uri, [" "]),
        (hard.uri, ["a", "b"]),
    ):
        call("POST", f"{address}/labels", {"images": [{"uri": uri, "labels": labels}]}, status=400)

    given = {hard.uri: ["purple"], first.uri: [first.label], second.uri: ["purple"]}
    saved = call("POST", f"{address}/labels", {"images": [{"uri": u, "labels": g} for u, g in given.items()]})
    run = old.runs.get(saved["id"])
    settings = old.projects.settings("old", manifests.overrides(old, run.manifest)[0])
    rows = {row.uri: row for row in project_dataset(old, "old", settings, run).listed}
    assert len(rows) > 3
    assert [(rows[uri].split, rows[uri].confirmed) for uri in given] == [
        ("train", True),
        *[("test", True)] * 2,
    ]
    assert {each["uri"]: each["given"] for each in call("GET", address)["images"] if each["given"]} == given

    def measured():
        (accuracy,) = call("GET", "/projects/old/suggestions")["live_accuracy"]
        return accuracy["images"], accuracy["accuracy"], tuple(accuracy["interval"])

    assert measured() == (2, 0.5, wilson_interval(0.5, 2))
    # A label that comes in a file counts too, and the model's own answers there do not.
    table = list(csv.reader(found.csv.read_text("utf-8-sig").splitlines()))
    table[-1][2] = "yes"
    with found.csv.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(table)
    key = "manifests/old/checked.csv"
    run = control.on_object(old, key, old.bucket.put(key, found.csv.read_bytes()))
    with pytest.raises(InputError, match="no person confirmed are left out: 26"):
        make_plan(old, run)
    assert measured()[:2] == (3, 2 / 3)
    more = project.suggest(output=tmp_path / "more", count=100).images
    assert (len(more), {each.uri for each in more} & given.keys()) == (36 - 4, set())
    assert project.watch().live_accuracy.images == 3


def test_a_slip_is_explained(project, tmp_path):
    with pytest.raises(InputError, match=r"captures nothing.*Or name a folder"):
        project.suggest(output=tmp_path)
    with pytest.raises(InputError, match="from 1 to 1,000"):
        project.suggest(output=tmp_path, count=0)
