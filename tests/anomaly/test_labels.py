"""Which task a source gets, and how its defects are split."""

import json

import pytest

import nestling
from nestling.analysis.splits.assignment import assign
from nestling.analysis.splits.ledger import Ledger
from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError
from nestling.core.labels.good_parts import MIN_DEFECTS, choose_task
from nestling.core.settings import resolve
from nestling.core.settings.schema import SplitSettings
from nestling.core.tasks.project import NormalClass
from nestling.core.tasks.split_rules import SPLIT_RULES
from tests.splits.made_up import row

GOOD = {"labels": {"normal": "good"}}


def check(source, settings=None):
    return nestling.connect().check(source, settings)


def write(folder, **counts):
    for name, count in counts.items():
        (inner := folder.joinpath(*name.split("__"))).mkdir(parents=True)
        for number in range(count):
            (inner / f"{number:03}{'_mask' * ('truth' in name)}.png").touch()
    return folder


def choose(settings=GOOD, standing=None, learnt=(), split=None, **counts):
    examples = [
        Example("", name, 0, split=None if name == "good" else split)
        for name, count in counts.items()
        for _ in range(count)
    ]
    return choose_task("single-label", examples, resolve(settings), standing, learnt)


@pytest.mark.parametrize("defects", [{}, {"test__crack": 30, "ground_truth__crack": 30, "test__hole": 1}])
def test_mvtecs_layout_needs_no_setting(tmp_path, defects):
    found = check(write(tmp_path, train__good=9, test__good=3, **defects))
    assert (found.task, found.normal, found.warnings) == ("anomaly", "good", [])
    assert found.classes == {"good": 12} | ({"crack": 30, "hole": 1} if defects else {})


@pytest.mark.parametrize(("defects", "task"), [(0, "anomaly"), (6, "anomaly"), (MIN_DEFECTS, "single-label")])
def test_a_lookout_for_vision_manifest_needs_no_setting(tmp_path, defects, task):
    lines = []
    for at, name in enumerate(["normal"] * 9 + ["anomaly"] * defects):
        (tmp_path / f"{at}.jpg").touch()
        metadata = {"class-name": name, "type": "groundtruth/image-classification"}
        lines.append(
            {"source-ref": f"{at}.jpg", "anomaly-label": int(at > 8), "anomaly-label-metadata": metadata}
        )
    (tmp_path / "train.manifest").write_text("\n".join(map(json.dumps, lines)))
    found = check(tmp_path / "train.manifest")
    assert (found.task, found.normal) == (task, "normal")


@pytest.mark.parametrize("counts", [{"good": 9}, {"good": 9, "crack": 2}])
def test_one_class_is_refused_with_the_setting_that_would_do(tmp_path, counts):
    with pytest.raises(InputError, match=r"If 'good' is the class of good parts, name it in labels\.normal"):
        check(write(tmp_path, **counts))
    assert check(tmp_path, GOOD).task == "anomaly"


def test_class_names_alone_make_no_detector(tmp_path):
    found = check(write(tmp_path, normal=9, anomaly=9))
    assert (found.task, found.normal) == ("single-label", None)


def test_only_defects_with_enough_images_outside_test_are_learnt():
    assert choose(good=50, crack=MIN_DEFECTS - 1).task == "anomaly"
    assert choose(good=50, crack=99, split="test").task == "anomaly"
    grown = choose(good=50, crack=MIN_DEFECTS, hole=5, dent=1)
    assert (grown.task, grown.defects) == ("single-label", ["crack"])
    assert "leaves 'dent', 'hole' to the detector" in grown.note
    assert choose(good=50, hole=5, dent=5, learnt=["good", "hole"]).defects == ["hole"]


def test_labels_task_overrules_the_numbers():
    def asking(task):
        return {"labels": {"normal": "good", "task": task}}

    assert choose(asking("anomaly"), good=50, crack=99).task == "anomaly"
    assert choose(asking("single-label"), good=50, crack=5).defects == ["crack"]
    plain = choose({"labels": {"task": "single-label"}}, NormalClass(name="good"), good=50, crack=5)
    assert (plain.task, plain.normal) == ("single-label", None)


def test_a_projects_class_of_good_parts_follows_a_renaming():
    assert (
        choose({"labels": {"rename": {"ok": "good"}}}, NormalClass(name="ok"), good=9).normal.name == "good"
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"training": {"mode": "finetune"}}, "fine-tuning"),
        ({"training": {"entry_point": "a.py", "source_dir": "s3://b/a.tar.gz"}}, "your own script"),
        ({"tuning": {"trials": 4}}, "tuning"),
        ({"model": {"unknown_rate": 0}}, "model.unknown_rate"),
    ],
)
def test_what_a_detector_cannot_join_is_refused_unless_nobody_asked_for_one(settings, words):
    with pytest.raises(InputError, match=words):
        choose(GOOD | settings, good=50, crack=50)
    unasked = choose(settings, NormalClass(name="good", inferred=True), good=50, crack=50)
    assert unasked.normal is None
    assert words in unasked.note


def test_other_refusals_say_what_to_mend():
    with pytest.raises(InputError, match="Did you mean 'Good'"):
        choose(Good=9)
    with pytest.raises(InputError, match="fitted on defects outside the test split"):
        choose(GOOD | {"decision": {"costs": {"*": {"good": 9}}}}, good=9, crack=9, split="test")
    with pytest.raises(InputError, match="these labels are tags"):
        choose_task("multi-label", [], resolve(GOOD), None)


def test_a_lone_defect_is_tested_on_and_no_image_moves_as_more_come():
    def split(rows, ledger):
        return assign(rows, ledger, SplitSettings(), SPLIT_RULES["anomaly"].with_normal("good"))

    rows = [row(number, "good") for number in range(20)] + [row("first", "crack")]
    first = split(rows, Ledger.empty())
    assert (first.classes, first.splits[-1], first.findings) == (["crack", "good"], "test", [])
    later = split(
        rows + [row(f"c{n}", "crack") for n in range(19)], Ledger.from_bytes(first.ledger.to_bytes())
    )
    assert later.splits[:21] == first.splits
    assert [later.splits[20:].count(each) for each in ("train", "validation", "test")] == [14, 3, 3]
