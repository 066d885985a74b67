"""Work that depends only on a frozen backbone is done and stored once, and each version has its own heads."""

import pytest

from nestling.core.models.neo import CompilerInput
from nestling.core.storage.archives import as_tar_gz
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.pipeline.operations.prune import prune
from tests.operators.conftest import PROJECT
from tests.simulation import programs
from tests.simulation.programs import CLASSES


@pytest.fixture
def frozen(operator, monkeypatch):
    """Versions 2 and 3 are pending. They have one backbone, and other classes."""
    monkeypatch.setattr(programs, "_train", programs.train_heads)
    assert operator.run(photos=6).version == 2
    assert operator.run(photos=6, classes=CLASSES).version == 3
    return operator


def compiler_input(operator, run):
    return operator.services.bucket.read(RunKeys(run.id).compiler_input, CompilerInput)


def test_new_heads_run_on_the_backbone_that_was_compiled_before(frozen):
    first = frozen.decide(2)
    frozen.do(lambda: prune(frozen.services, PROJECT, remove=True))
    second = frozen.decide(3)
    assert (second.status, second.compiler, second.compiled) == ("live", "a copy", first.compiled)
    assert (second.step("compile").jobs, second.step("compile").cached) == ([], True)
    assert "An earlier release" in second.verification.reason
    assert [frozen.ask(label) for label in CLASSES] == [(3, label) for label in CLASSES]
    (graph,) = {compiler_input(frozen, run).graph for run in frozen.runs[1:]}
    assert len(frozen.s3.versions[graph]) == 1
    assert not any(frozen.s3.read(RunKeys(run.id).neo_input) for run in frozen.runs[1:])


@pytest.mark.parametrize("change", ["deleted", "other settings"])
def test_it_is_compiled_again_if_the_earlier_result_cannot_stand(frozen, change):
    first = frozen.decide(2)
    if change == "deleted":
        frozen.delete(S3Uri.parse(first.compiled).key)
    else:
        frozen.services.projects.change_settings(PROJECT, {"release": {"target": "ml_m5"}})
    second = frozen.decide(3)
    assert (second.compiler, len(second.step("compile").jobs)) == ("a copy", 1)
    assert "An earlier release" not in second.verification.reason


def test_a_compiled_backbone_that_was_damaged_is_not_served_or_used_again(frozen):
    junk = as_tar_gz({"compiled.onnx": b"junk", "compiler.json": b'{"compiler": "a copy"}'})
    frozen.s3.write(S3Uri.parse(frozen.decide(2).compiled).key, junk)
    assert (frozen.decide(3).compiler, frozen.ask(CLASSES[2])) == (None, (3, CLASSES[2]))
    assert frozen.decide(frozen.run(photos=7, classes=CLASSES).version).compiler == "a copy"


def test_another_versions_heads_are_not_served(frozen):
    frozen.decide(2)
    theirs, ours = (RunKeys(run.id).neo_head for run in frozen.runs[1:])
    frozen.s3.write(ours, frozen.s3.read(theirs))
    assert (frozen.decide(3).compiler, frozen.ask(CLASSES[2])) == (None, (3, CLASSES[2]))


@pytest.mark.parametrize(
    ("reason", "jobs"),
    [("OperatorNotImplemented: Erf is not supported for frontend ONNX", 0), ("Could not download it", 1)],
)
def test_only_a_graph_that_neo_cannot_compile_is_not_offered_again(frozen, monkeypatch, reason, jobs):
    def refuse(*_):
        raise SystemExit(reason)

    monkeypatch.setattr(programs, "_compile", refuse)
    frozen.decide(2)
    second = frozen.decide(3)
    assert (second.status, second.compiler, len(second.step("compile").jobs)) == ("live", None, jobs)
    assert reason in second.reasons[0]
