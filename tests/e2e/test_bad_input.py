import random
import shutil

import pytest

from tests.e2e.laptop import FAST, Laptop, eventually
from tests.e2e.releasing import subscribe


@pytest.mark.parametrize(
    ("body", "words"), [(b"", "empty"), (b'{"source-ref": "s3://nestling-local/a.jpg"}\n', "label")]
)
def test_an_empty_or_unlabelled_manifest_fails_in_plan_before_any_job(laptop, body, words):
    run = laptop.ended(laptop.put_manifest("unlabelled", body))
    assert (run.status, run.step("plan").status) == ("failed", "failed")
    assert run.reasons[0].startswith("labels.manifest")
    assert words in run.reasons[0]
    assert [job for step in run.steps for job in step.jobs] == []


def test_images_in_a_bucket_that_the_stack_may_not_read_say_how_to_give_access(laptop):
    laptop.clients["s3"].create_bucket(Bucket="elsewhere")
    rows = [(f"s3://elsewhere/{number}.jpg", f"class {number % 2}") for number in range(10)]
    assert (
        "Add elsewhere to the stack's ImageBuckets"
        in laptop.ended(laptop.put_manifest("denied", rows)).reasons[0]
    )


def test_too_many_corrupt_images_fail_a_run_with_their_lines(laptop, shapes, tmp_path):
    shutil.copytree(shapes, tmp_path / "images")
    paths = sorted((tmp_path / "images").glob("*/*"))
    for number, path in enumerate(paths[:4]):
        path.write_bytes(path.read_bytes()[: 200 + number])
    lines = [f"{path.relative_to(tmp_path)};{path.parent.name}" for path in paths]
    (tmp_path / "labels.csv").write_text("\r\n".join(["Image;Label", *lines, "images/gone.png;circle"]))
    run = laptop("run", tmp_path / "labels.csv", "--project", "corrupt", *FAST, status=1)
    assert run["reasons"][0].startswith("5 of 61 images (8.2%) cannot be used")
    problems = laptop("show", run["id"])["data_report"]["problems"]
    assert sorted((p["line"], p["kind"]) for p in problems) == [
        *((n, "unreadable") for n in (2, 3, 4, 5)),
        (62, "missing"),
    ]
    assert "5 of 61 images" in laptop.call("logs", run["id"]).stdout


def test_shuffled_labels_are_declined_until_a_person_overrules_the_gate(laptop, shapes):
    news, rows = subscribe(laptop, "muddled"), laptop.put_images(shapes, "muddled")
    laptop(
        "settings",
        "set",
        "--project",
        "muddled",
        "model.backbone=resnet18",
        "approval=automatic",
        "processing.instances=2",
        "tracking.enabled=false",
    )
    labels = random.Random(0).sample([label for _, label in rows], len(rows))
    run = laptop.ended(laptop.put_manifest("muddled", zip([uri for uri, _ in rows], labels, strict=True)))
    assert run.status == "declined"
    assert "is below gate.min_accuracy of 80.0%" in run.reasons[0]
    assert laptop("versions", "--project", "muddled") == []

    overruled = laptop("register", run.id, "--reason", "only a trial")
    assert (overruled["version"], overruled["override"]["reason"]) == (1, "only a trial")
    assert [version["approval"] for version in laptop("versions", "--project", "muddled")] == ["pending"]
    assert eventually(lambda: news() == ["declined", "awaiting approval"], 30)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["show", "nonsense"], "is not a run's id"),
        (["show", "shapes-0123456789"], "There is no run"),
        (["approve", "9", "--project", "shapes"], "has no version 9"),
        (["predict", __file__, "--project", "nowhere"], "There is no project 'nowhere'"),
        (["run", "no-such-folder", "--project", "shapes"], "no-such-folder cannot be read"),
    ],
)
def test_a_mistake_about_the_stack_gets_words_and_status_2(laptop, trained, arguments, words):
    assert words in laptop(*arguments, status=2)["error"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", ".", "--project", "Bad Name"], "cannot be a project's name"),
        (["run", ".", "--project", "p", "--set", "gate.min_acc=1"], "Did you mean gate.min_accuracy"),
        (["run", "."], "--project"),
        (["aprove"], "approve"),
        (["check", __file__], "is not a label file"),
    ],
)
def test_a_mistake_in_the_command_is_refused_before_any_stack_starts(tmp_path, arguments, words):
    assert words in Laptop(tmp_path / "home")(*arguments, status=2)["error"]
    assert not (tmp_path / "home").exists()


def test_check_needs_no_stack(shapes, tmp_path):
    read = Laptop(tmp_path / "home")("check", shapes)
    assert (read["examples"], set(read["classes"].values()), read["skipped"]) == (60, {20}, [])
    assert not (tmp_path / "home").exists()


def test_the_shells_aws_settings_cannot_steer_a_local_command(laptop):
    hostile = {"AWS_PROFILE": "no-such-profile", "AWS_USE_FIPS_ENDPOINT": "true", "AWS_REGION": "eu-west-1"}
    assert laptop("env", env=hostile) == laptop.env
    assert "no project 'any'" in laptop("settings", "show", "-p", "any", env=hostile, status=2)["error"]
