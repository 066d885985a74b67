"""What a student is given to learn from, and what follows from that. The training itself is stood in for."""

import base64
import hashlib
import json

import pytest

from nestling.core.models.selection import SELECTION_FILE, ModelSelection, NetworkSelection
from nestling.core.models.students import StudentStart
from nestling.core.runs.run import Plan
from nestling.core.storage.archives import as_tar_gz
from nestling.core.storage.layout import STUDENT_WEIGHTS, RunKeys
from nestling.core.traffic.keys import captures, traffic
from nestling.pipeline.erasure.erase import erase_images
from nestling.pipeline.erasure.survey import Selection
from nestling.serving.images import decode
from tests.operators.conftest import PROJECT
from tests.simulation import programs
from tests.simulation.programs import CLASSES, photo
from training.data.originals import as_png

SIZE = {"model": {"prefer": "size"}, "approval": "automatic"}
NEW = [photo(label, number) for label in CLASSES[:2] for number in (50, 51)]


@pytest.fixture
def given(operator, monkeypatch):
    """The channels of each training job from here on."""
    train, channels = programs._train, []

    def as_student(world, request, scratch):
        channels.append(programs.inputs(request))
        done = train(world, request, scratch)
        network = NetworkSelection(kept="student", why="")
        recipe = ModelSelection(
            backbone="", size=8, heads=["probe"], why="", tried=[], images=0, network=network
        )
        output = done["ModelArtifacts"]["S3ModelArtifacts"].replace("model.tar", "output.tar")
        world.s3.write(output, as_tar_gz({SELECTION_FILE: recipe.model_dump_json().encode()}))
        return done

    monkeypatch.setattr(programs, "_train", as_student)
    monkeypatch.setattr(
        operator.world, "on_training", lambda *_: None
    )  # It expects every image to have a URI.
    operator.s3.write(STUDENT_WEIGHTS, b"weights")
    return channels


def capture(operator, images):
    def line(image):
        sent = {
            "observedContentType": "image/png",
            "encoding": "BASE64",
            "data": base64.b64encode(image).decode(),
        }
        about = {"eventId": sha256(image)[:8], "inferenceTime": "2026-01-01T00:00:00Z"}
        return json.dumps({"captureData": {"endpointInput": sent}, "eventMetadata": about}) + "\n"

    operator.s3.write(f"{captures(PROJECT)}{len(images)}.jsonl", "".join(map(line, images)).encode())


def sha256(image):
    return hashlib.sha256(image).hexdigest()


def table(operator, key):
    return list(map(json.loads, operator.s3.read(key).splitlines()))


def unlabelled(operator, run):
    return {line["sha256"] for line in table(operator, RunKeys(run.id).unlabelled)}


def start(operator, run):
    return operator.services.bucket.read(RunKeys(run.id).student_start, StudentStart)


def test_a_student_gets_the_captures_but_for_labelled_images_and_relatives_of_held_out_ones(operator, given):
    keys = RunKeys(operator.runs[0].id)
    held = [row for split in ("test", "validation") for row in table(operator, keys.split(split, ".jsonl"))]
    originals = [operator.s3.read(row["uri"]) for row in held]
    other_shots = [as_png(decode(image, 8).point(lambda level: level * 0.97)) for image in originals]
    capture(operator, [*NEW, *originals, *other_shots, b"no image"])
    run = operator.run(**SIZE)
    assert run.status == "registered"
    # The tiny train split limits how many are looked at.
    assert set() < unlabelled(operator, run) <= set(map(sha256, NEW))
    assert {"student", "unlabelled", "pixels"} <= given[0].keys()
    assert not [key for key in operator.s3.versions if key.startswith(f"{traffic(PROJECT)}students/")]


def test_a_retrain_starts_from_the_live_student_unless_that_learnt_what_it_may_not(operator, given):
    first = operator.run(photos=8, **SIZE)
    grown = operator.run(photos=9, **SIZE)
    assert ("start" in given[0], given[1]["start"]) == (False, first.model)
    dropped = table(operator, RunKeys(grown.id).split("train", ".jsonl"))[0]["uri"]
    fewer = operator.run(photos=9, dataset={"drop": [dropped]}, **SIZE)
    assert "start" not in given[2]
    assert "1 image that this run may not learn from" in start(operator, fewer).why


def test_stating_a_default_that_the_run_would_have_replaced_trains_another_student(operator, given):
    chosen, stated = operator.run(**SIZE), operator.run(training={"epochs": 4}, **SIZE)
    plans = [operator.services.bucket.read(RunKeys(run.id).plan, Plan) for run in (chosen, stated)]
    assert ([plan.stated for plan in plans], len(given)) == ([[], ["epochs"]], 2)


def test_erasing_a_capture_names_the_student_which_is_neither_reused_nor_started_from(operator, given):
    capture(operator, NEW)
    first = operator.run(**SIZE)
    # Its model is the first one's, whatever has been captured since.
    operator.delete(captures(PROJECT))
    judged = operator.run(gate={"min_accuracy": 0.6}, **SIZE)
    assert (judged.trained_by, unlabelled(operator, judged)) == (first.id, set(map(sha256, NEW)))

    capture(operator, NEW)
    selection = Selection(hashes=[sha256(NEW[0])])
    erased = operator.do(lambda: erase_images(operator.services, PROJECT, selection, remove=True))
    assert erased.versions == [first.version, judged.version]
    capture(operator, NEW[:2])
    again = operator.run(**SIZE)
    assert (again.reused, again.trained_by, start(operator, again).model) == (None, None, None)
    assert unlabelled(operator, again) == set(map(sha256, NEW[1:]))


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"training": {"mode": "finetune"}}, "training.mode"),
        ({"labels": {"normal": CLASSES[1]}}, "labels.normal"),
    ],
)
def test_what_cannot_go_with_a_student_is_refused_at_plan(operator, settings, name):
    run = operator.run(**SIZE, **settings)
    assert (run.status, run.current.name) == ("failed", "plan")
    assert name in run.reasons[0]
    assert "model.prefer" in run.reasons[0]


def test_every_run_gives_its_models_size_and_speed(operator):
    first, again = operator.runs[0], operator.run(approval="automatic")
    assert first.megabytes > 0 < first.milliseconds
    assert (again.reused, again.megabytes, again.milliseconds) == (
        first.id,
        first.megabytes,
        first.milliseconds,
    )
    assert operator.told(f"{first.megabytes:g} MB")
