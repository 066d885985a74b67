"""The split ledger, the cache and a run's own files, deleted or damaged."""

import pytest

from nestling.analysis.splits.ledger import Ledger
from nestling.core.dataset.examples import Example
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset import submit
from tests.operators.conftest import KEYS, PROJECT
from tests.simulation.programs import CLASSES, photo


def remembered(operator):
    """Each image's hash, split and fingerprint."""
    return {image.tobytes() for image in Ledger.from_bytes(operator.s3.read(KEYS.ledger)).images}


@pytest.mark.parametrize(
    ("for_good", "left", "remedy"),
    [
        (False, None, "restored from the bucket's earlier versions"),
        (False, b"", "restored from the bucket's earlier versions"),
        (True, None, "rebuilt from the project's runs"),
        (True, b"no ledger", "rebuilt from the project's runs"),
    ],
)
def test_a_lost_ledger_comes_back_and_no_image_moves(operator, for_good, left, remedy):
    before = remembered(operator)
    operator.delete(KEYS.ledger, for_good=for_good)
    if left is not None:
        operator.s3.write(KEYS.ledger, left)
    run = operator.run(photos=9, split={"seed": 5})
    assert run.status == "registered"
    assert remedy in run.warnings[0]
    assert before < remembered(operator)


def test_a_ledger_that_cannot_be_rebuilt_is_refused_until_a_run_is_forced(operator):
    (first,) = operator.runs
    operator.delete(KEYS.ledger, for_good=True)
    operator.delete_run(first)
    refused = operator.run(photos=6)
    assert (refused.status, operator.s3.read(KEYS.ledger)) == ("failed", None)
    assert first.id in refused.reasons[0]
    assert "`nestling run --force`" in refused.reasons[0]
    forced = operator.run(photos=6, force=True)
    assert (forced.status, "split afresh" in forced.warnings[0]) == ("registered", True)


def test_a_first_run_has_no_ledger_to_miss(operator):
    assert not [warning for warning in operator.runs[0].warnings if "ledger" in warning]


@pytest.mark.parametrize("lost", ["cache/", "dataset", "training", "plan"])
def test_a_retry_makes_again_what_finished_steps_have_lost(operator, lost):
    operator.world.faults.set("break a job", ["process", "split", "train", "evaluate"].index("evaluate"))
    run = operator.run(photos=6)
    assert (run.status, run.step("evaluate").status) == ("failed", "failed")
    operator.world.faults.mend()
    operator.delete(getattr(RunKeys(run.id), lost, lost))
    run = operator.retry(run)
    assert run.status == "registered", run.reasons


@pytest.mark.parametrize("fault", ["missing", "unreadable"])
def test_a_bad_local_image_needs_another_run_and_the_failure_says_so(operator, tmp_path, fault):
    def run():
        return operator.submit(submit.upload_images(operator.services.bucket, PROJECT, files, lambda: None))

    files = []
    for line, (label, number) in enumerate([(c, n) for c in CLASSES[:2] for n in range(6)], start=1):
        (path := tmp_path / f"{line}.png").write_bytes(photo(label, number))
        files.append(Example(str(path), label, line))
    sound = path.read_bytes()
    path.unlink() if fault == "missing" else path.write_bytes(b"no image")
    assert "use `nestling run` again. A retry uploads nothing" in run().reasons[0]
    path.write_bytes(sound)
    assert run().status == "registered"


@pytest.mark.parametrize("cancelled", [False, True])
def test_deleting_a_run_does_not_change_a_cumulative_dataset(operator, cancelled):
    other = operator.run(classes=CLASSES[1:])
    if cancelled:
        operator.services.runs.update(other.id, lambda run: run.finish("cancelled", []))
    operator.delete_run(other)
    operator.s3.write(RunKeys(operator.runs[0].id).labels, b"no table")
    operator.sweep()
    run = operator.run(dataset={"mode": "cumulative"})
    assert sum(run.splits.values()) == (10 if cancelled else 15)
