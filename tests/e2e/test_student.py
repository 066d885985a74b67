"""A student on a real stack, with random weights and a tiny teacher, so that nothing is downloaded."""

import json

import pytest
from PIL import Image

from nestling.core.models.backbones import STUDENT, BackboneConfig
from nestling.core.storage.layout import STUDENT_WEIGHTS
from nestling.core.traffic.keys import traffic
from tests.backbones.weights import write_random_mobilenet
from tests.e2e.laptop import FAST, Laptop
from tests.upgrade import planted

SIZE = (
    *FAST,
    "--set",
    "model.prefer=size",
    "--set",
    "training.epochs=1",
    "--set",
    "training.unfreeze_blocks=1",
)


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    """A stack of its own, since what is planted would take real networks' places in other tests."""
    stack = Laptop(tmp_path_factory.mktemp("home"))
    stack("up")
    key = BackboneConfig(backbone="resnet18").backbone_key()
    planted.plant(stack, {key: planted.convolutional_network(224)})
    stack.services.bucket.upload(STUDENT_WEIGHTS, write_random_mobilenet(tmp_path_factory.mktemp("weights")))
    yield stack
    stack("down")


def photos(folder, seeds):
    """Large enough for the cache to keep only the pixels of the teacher's size."""
    for path in list(planted.write_colours(folder, seeds, ("green", "red")).glob("*/*.png")):
        with Image.open(path) as image:
            image.resize((240, 240), Image.Resampling.NEAREST).save(path.with_suffix(".bmp"))
        path.unlink()
    return folder


@pytest.fixture(scope="module")
def student(laptop, tmp_path_factory):
    """Version 2, which is live. Version 1 had no student, and was asked for suggestions."""
    known, pool = photos(tmp_path_factory.mktemp("known"), range(20)), tmp_path_factory.mktemp("pool")
    laptop("run", known, "-p", "small", *FAST, "--set", "approval=automatic")
    laptop("suggest", photos(pool, range(50, 55)), "-p", "small", "--count", 2, "-o", pool / "next")
    run = laptop("run", known, "-p", "small", *SIZE)
    laptop("approve", run["version"], "-p", "small")
    return run


@pytest.mark.timeout(900)
def test_a_student_is_taught_judged_beside_its_teacher_and_served(laptop, student, tmp_path):
    network = student["recipe"]["network"]
    assert (network["kept"], network["config"]["backbone"], student["baseline"]) == ("student", STUDENT, 1)
    assert 0 < network["unlabelled"] <= 10
    assert not list(laptop.services.bucket.keys(f"{traffic('small')}students/"))
    assert student["teacher_accuracy"] == laptop("versions", "-p", "small")[0]["accuracy"]
    assert any("its teacher's is" in reason for reason in student["reasons"])
    assert student["milliseconds"] > 0

    exported = laptop("export", 2, "-p", "small", "-o", tmp_path / "device", "--format", "onnx")
    assert exported["size"] == network["config"]["size"]
    size = (tmp_path / "device/portable.onnx").stat().st_size / 1e6
    assert student["megabytes"] == pytest.approx(size, rel=0.02)

    (release,) = (each for each in laptop("releases", "-p", "small")["releases"] if each["version"] == 2)
    assert release["compiler"], release["reasons"]
    new = photos(tmp_path / "new", [99])
    answers = laptop("predict", new, "-p", "small")["predictions"]
    assert [each["label"] for each in answers] == ["green", "red"]
    laptop("explain", new / "red", "-p", "small", "-o", tmp_path / "heat")
    assert list((tmp_path / "heat").iterdir())
    assert laptop.denied() == []


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_what_follows_a_release_works_with_a_student(laptop, student, tmp_path):
    project, new = ("-p", "small"), photos(tmp_path / "new", range(100, 130))
    assert laptop("watch", new, *project)["reasons"] == []
    assert len(laptop("suggest", new, *project, "--count", 4, "-o", tmp_path / "next")["images"]) == 4
    scored = laptop("evaluate", 2, new, *project)
    assert (scored["images"], scored["trained_on"]) == (60, 0)
    batch = laptop("label", new, *project, "-o", tmp_path / "answers")
    assert batch["labelled"] == 60
    assert laptop("watch", planted.dim(new), *project)["drifted"]

    costs = f"decision.costs={json.dumps({'red': {'green': 5}}).replace(':', ' =')}"
    priced = laptop("policy", 2, *project, "--set", costs)
    assert (priced["trained_by"], priced["teacher_accuracy"]) == (student["id"], student["teacher_accuracy"])
    promoted = laptop("promote", 2, *project, "--to", "line")
    assert (promoted["accuracy"], promoted["megabytes"]) == (student["accuracy"], student["megabytes"])

    again = laptop("run", photos(tmp_path / "more", range(22)), *project, *SIZE)
    assert "It started from live version 2." in again["recipe"]["summary"]
    assert laptop.denied() == []
