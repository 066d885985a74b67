"""Each state that an endpoint can be in has one name, and a decision from an old page is refused."""

import pytest

from nestling.core.errors import ConflictError
from nestling.core.history import VersionSnapshot
from nestling.pipeline.release import decisions, endpoint
from nestling.pipeline.release.endpoint import serving_of
from tests.api.test_edits import project_on
from tests.operators.conftest import KEYS, PROJECT
from tests.simulation.programs import CLASSES, photo


def standing(operator):
    serving = serving_of(operator.services, PROJECT, operator.history)
    return serving.state, serving.live and serving.live.version, serving.releasing


def seen(operator, number):
    return VersionSnapshot.of(operator.services.registry.version(PROJECT, number), operator.history)


def approve(operator, number, saw):
    operator.do(lambda: decisions.decide(operator.services, PROJECT, number, "approved", by="me", seen=saw))


def test_a_release_is_moving_until_it_is_live(operator):
    operator.run(photos=6)
    assert standing(operator) == ("live", 1, None)
    decisions.decide(operator.services, PROJECT, 2, "approved", by="me")
    assert standing(operator) == ("moving", 1, 2)
    operator.sweep()
    assert standing(operator) == ("live", 2, None)


def test_during_a_release_explain_uses_the_version_that_answers(operator, tmp_path):
    operator.run(photos=6)
    decisions.decide(operator.services, PROJECT, 2, "approved", by="me")
    assert standing(operator) == ("moving", 1, 2)
    explained = project_on(operator.services, PROJECT).explain(photo(CLASSES[0], 99), tmp_path)
    assert explained.version == operator.ask()[0] == 1


def test_an_endpoint_that_is_rejected_deleted_or_stopped_says_which(operator):
    operator.decide(1, "rejected")
    assert standing(operator) == ("rejected but serving", 1, None)
    operator.sagemaker("delete_endpoint", EndpointName=f"nestling-{PROJECT}")
    assert standing(operator) == ("down", None, None)
    assert "No version is approved" in serving_of(operator.services, PROJECT, operator.history).warning
    operator.do(lambda: endpoint.stop(operator.services, PROJECT))
    assert standing(operator) == ("stopped", None, None)


def test_an_approval_is_refused_if_a_colleague_rejected_the_version_meanwhile(operator):
    operator.run(photos=6)
    saw = seen(operator, 2)
    operator.decide(2, "rejected")
    with pytest.raises(ConflictError, match="Version 2 is now rejected, by the decision of a person"):
        approve(operator, 2, saw)
    assert operator.ask()[0] == 1
    approve(operator, 2, seen(operator, 2))
    assert operator.ask()[0] == 2


def test_an_approval_is_refused_if_another_version_went_live_meanwhile(operator):
    operator.run(photos=6)
    operator.run(photos=7)
    saw = seen(operator, 2)
    operator.decide(3)
    with pytest.raises(ConflictError, match="has gone from version 1 to version 3"):
        approve(operator, 2, saw)
    assert operator.ask()[0] == 3


def test_decisions_that_cancel_out_still_count_as_a_change(operator):
    operator.run(photos=6)
    operator.decide(2, "rejected")
    saw = seen(operator, 2)
    operator.decide(2)
    operator.decide(2, "rejected")
    with pytest.raises(ConflictError, match="Version 2 is now rejected"):
        approve(operator, 2, saw)


def test_the_sweep_gives_up_on_an_artifact_that_cannot_be_built_and_says_so_once(operator):
    run_files = {key: operator.s3.read(key) for key in operator.s3.under("runs/")}
    operator.delete("runs/")
    operator.delete("releases/")
    for _ in range(6):
        troubles = operator.sweep().troubles
        operator.world.scheduler.run(3600)
    assert [release.status for release in operator.history.releases] == ["live", *["failed"] * 3]
    assert "It cannot be built without" in troubles[0]
    assert operator.told("the sweep has stopped trying") == 1
    for key, data in run_files.items():
        operator.s3.write(key, data)
    operator.do(lambda: endpoint.start(operator.services, PROJECT))
    assert (operator.history.releases[-1].status, operator.sweep().troubles) == ("live", [])


def test_a_rejected_version_is_taken_down_if_the_live_one_cannot_be_put_back(operator):
    operator.run(photos=6)
    decisions.decide(operator.services, PROJECT, 2, "approved", by="me")
    operator.world.events.send("sweep", {})
    while not operator.history.releases[-1].sent or operator.history.releases[-1].version != 2:
        operator.world.scheduler.run(0.2)
    operator.delete_run(operator.runs[0])
    operator.delete(KEYS.release(1))
    operator.decide(2, "rejected")
    assert operator.ask()[0] == 2
    for _ in range(5):
        operator.world.scheduler.run(3600)
        operator.sweep()
    assert operator.services.endpoints.state(PROJECT) is None
    assert operator.told("Version 1 could not be put back") == 1


def test_a_release_outlives_requests_that_are_sent_twice(operator, monkeypatch):
    operator.run(photos=6)
    monkeypatch.setattr(operator.world.faults, "fires", lambda name: name == "repeat a write")
    assert (operator.decide(2).status, operator.ask()[0]) == ("live", 2)
    operator.do(lambda: endpoint.stop(operator.services, PROJECT))
    operator.do(lambda: endpoint.remove_endpoint(operator.services, PROJECT))
    assert operator.services.endpoints.state(PROJECT) is None
