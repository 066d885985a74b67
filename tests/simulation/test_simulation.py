import pytest

from tests.simulation import promises
from tests.simulation.bugs import BUGS
from tests.simulation.schedules import Step, draw, explain, play, shrink

LIVE = Step("start with version 1 live")
UPLOAD = "upload, to be approved automatically"
# For each bug, the promise that it breaks, and a schedule that shows it.
EXPOSED = {
    "no-hashes": (promises.STAYS_ERASED, [LIVE, Step("erase", 1), Step(UPLOAD, 1)]),
    "second-tab": (
        promises.NO_LOST_EDIT,
        [LIVE, Step("correct from two tabs at once"), Step("upload no source")],
    ),
    "by-number": (promises.SERVES_APPROVED, [LIVE, Step("delete a group"), Step(UPLOAD, 1)]),
    "by-words": (promises.NOT_STUCK, [LIVE, Step("break a job"), Step(UPLOAD, 2)]),
    "lost-ledger": (promises.NO_LEAK, [LIVE, Step("delete the ledger"), Step(UPLOAD, 1)]),
}


@pytest.mark.parametrize("seed", range(12))
def test_a_drawn_schedule_keeps_every_promise(seed):
    if broken := play(draw(seed)).broken:
        pytest.fail(explain(seed, broken), pytrace=False)


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_that_is_put_back_breaks_its_promise(bug):
    promise, steps = EXPOSED[bug]
    assert play(steps).broken is None
    assert play(steps, bug).broken.promise == promise


def test_a_failure_shrinks_to_the_step_that_causes_it():
    cause = Step("delete the ledger")
    steps = [LIVE, Step("sweep"), cause, Step("write a version's metadata")]
    assert shrink(steps, promises.NO_LEAK, "lost-ledger") == [LIVE, cause]


def test_a_schedule_plays_alike_every_time():
    steps = [LIVE, Step("kill a handler after a write", 7), Step(UPLOAD, 1, 3), Step("reject", 0, 0)]
    first, second = play(steps), play(steps)
    assert first.counts["kill a handler after a write"] == 1
    assert first.trace == second.trace
