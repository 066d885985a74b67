"""What `check` tells people about a source."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

import nestling
from nestling.core.settings import parse_assignments
from tests.e2e.laptop import Laptop

TABLE = """\
image,label,data set,Tile ID,camera
a.jpg,Jay,training,t1,x
b.jpg,jay,training,t1,x
c.jpg,jay,testing,t2,x
gone.jpg,crow,,t3,x
"""
# These sources are too small for a run, unless they add to others.
SMALL = {"dataset.mode": "cumulative", "dataset.max_bad_share": 0.5}
UNGROUPED = SMALL | {"labels.group": "none"}


@pytest.fixture
def check(tmp_path):
    return nestling.connect(home=tmp_path / "home").check


@pytest.fixture
def dataset(tmp_path):
    folder = tmp_path / "set"
    folder.mkdir()
    (folder / "labels.csv").write_text(TABLE)
    for name in ("a.jpg", "b.jpg", "c.jpg", "spare.jpg", "paper.pdf"):
        (folder / name).touch()
    return folder


def test_check_shows_all_that_was_understood(check, dataset):
    found = check(dataset, UNGROUPED).to_dict()
    assert (found["task"], found["splits"]) == ("single-label", {"train": 2, "test": 1})
    assert found["columns"] == {
        "image": "image",
        "label": "class",
        "data set": "split",
        "Tile ID": "ignored",
        "camera": "ignored",
    }
    assert found["files"] == ["labels.csv"]
    assert [file["path"] for file in found["passed_over"]] == ["paper.pdf", "spare.jpg"]
    assert found["missing"] == [{"line": 5, "path": str(dataset / "gone.jpg")}]
    assert "'Jay' as 'jay'" in found["warnings"][0]


def test_the_command_says_the_same_in_words_and_exits_2_if_no_image_exists(dataset, tmp_path):
    laptop = Laptop(tmp_path / "home")
    options = [f"--set={name}={value}" for name, value in UNGROUPED.items()]
    shown = laptop.call("check", dataset, *options).stdout
    for words in (
        "Task: single-label",
        "Declared splits: train 2, test 1. A run divides the other 1.",
        "Columns ignored: 'Tile ID', 'camera'.",
        "Passed over 'spare.jpg': it has no label in the label file.",
        f"line 5: {dataset}/gone.jpg does not exist",
    ):
        assert words in shown
    (tmp_path / "alone").mkdir()
    alone = (dataset / "labels.csv").rename(tmp_path / "alone/labels.csv")
    assert "labels.images_root" in laptop("check", alone, *options, status=2)["error"]


def test_check_fails_where_a_run_would(check, dataset):
    with pytest.raises(nestling.InputError, match="1 of 4 images"):
        check(dataset, {"labels.group": "none"})
    with pytest.raises(nestling.InputError, match="needs two classes"):
        check(dataset, UNGROUPED | {"dataset.mode": "replace"})


def test_a_class_that_the_terminal_cannot_show_is_printed_with_escapes(tmp_path):
    (tmp_path / "a.csv").write_text("".join(f"s3://b/{n}.jpg,{'éx'[n % 2]}\n" for n in range(6)), "utf-8")
    command = [sys.executable, "-m", "nestling.cli", "check", tmp_path / "a.csv"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "NESTLING_HOME": str(tmp_path / "home")}
    assert b"\\xe9" in subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def test_classes_are_counted_and_judged_under_their_new_names(check, dataset):
    found = check(
        dataset, SMALL | {"labels.group": "Tile ID", "labels.rename": {"jay": "Jay", "rook": "crow"}}
    )
    assert found.classes == {"Jay": 3, "crow": 1}
    assert [warning[:24] for warning in found.warnings] == [
        "Class 'crow' has 1 image",
        "labels.rename has 'rook'",
    ]


def test_tags_that_are_merged_count_an_image_once(check, dataset):
    (dataset / "labels.csv").write_text("image,tags\na.jpg,sea|lake\nb.jpg,lake|sky\nc.jpg,\n")
    found = check(dataset, SMALL | {"labels.rename": {"sea": "water", "lake": "water"}})
    assert (found.task, found.examples, found.classes) == ("multi-label", 3, {"sky": 1, "water": 2})


def test_heic_is_named_and_never_passed_over(check, tmp_path):
    with zipfile.ZipFile(tmp_path / "phone.zip", "w") as archive:
        for name in ("cat/IMG_1.HEIC", "cat/2.jpg", "dog/3.avif"):
            archive.writestr(name, "")
    found = check(tmp_path / "phone.zip", SMALL)
    assert (found.classes, found.passed_over) == ({"cat": 2, "dog": 1}, [])
    assert "HEIC images cannot be read, and there are 1, such as 'IMG_1.HEIC'" in found.warnings[0]


def test_public_layouts_read_as_their_publishers_meant(check, shared_data, monkeypatch):
    for name, meant in json.loads((shared_data / "layouts/readings.json").read_text()).items():
        monkeypatch.chdir(shared_data / "layouts" / name)
        found = check(meant["source"], parse_assignments(meant.get("set", ())))
        wanted = (name, meant["task"], meant["classes"], meant.get("splits", {}), [])
        assert (name, found.task, found.classes, found.splits, found.missing) == wanted
        if meant.get("unset") == "refused":
            with pytest.raises(nestling.InputError, match=meant["set"][0].partition("=")[0]):
                check(meant["source"])
