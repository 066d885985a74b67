"""A model is asked about known images before any caller can reach it."""

import time

import pytest

from nestling.pipeline.operations import teardown
from nestling.pipeline.release import decisions, endpoint
from tests.operators.conftest import PROJECT


def test_a_model_that_answers_wrongly_takes_no_traffic(operator):
    operator.run(photos=6)
    operator.world.faults.set("ship a model that answers wrongly", 0)
    release = operator.decide(2)
    assert (release.status, release.config, operator.ask()[0]) == ("failed", None, 1)
    assert "It failed its smoke test, and took no traffic" in release.reasons[0]
    endpoints, services = operator.world.endpoints, operator.services
    assert endpoints.misled == {services.smoke_tests.name(PROJECT)}
    assert list(endpoints.all) == [services.endpoints.name(PROJECT)]
    assert list(endpoints.configs) == [operator.history.live.config]


def test_a_model_that_does_not_start_leaves_the_endpoint_alone(operator):
    operator.run(photos=6)
    operator.world.faults.set("fail a rollout", 0)
    release = operator.decide(2)
    assert (release.status, release.config, operator.ask()[0]) == ("failed", None, 1)
    assert "did not start on its smoke-test endpoint" in release.reasons[0]


def test_a_rollback_does_not_wait_for_another_smoke_test(operator):
    operator.run(photos=6, approval="automatic")
    operator.world.trace.clear()
    assert (operator.decide(2, "rejected").status, operator.ask()[0]) == ("live", 1)
    assert [line for line in operator.world.trace if "update_endpoint" in line]
    assert not [line for line in operator.world.trace if "-trial" in line]


@pytest.mark.parametrize("stopped", [False, True])
def test_a_model_that_goes_wrong_after_its_smoke_test_is_taken_off_again(operator, stopped):
    services, world = operator.services, operator.world
    operator.run(photos=6)
    if stopped:
        operator.do(lambda: teardown.stop_endpoint(services, PROJECT))
        operator.decide(1, "rejected")

    def release():
        decisions.decide(services, PROJECT, 2, "approved", by="a person")
        if stopped:
            endpoint.start(services, PROJECT)
        while not (operator.history.active and operator.history.active.tried):
            time.sleep(0.01)
        world.endpoints._is_wrong[operator.history.active.artifact] = True

    operator.do(release)
    ended = operator.history.releases[-1]
    assert "for a known image" in ended.reasons[0]
    if stopped:
        assert (ended.status, world.endpoints.all) == ("failed", {})
    else:
        assert (ended.status, operator.ask()[0]) == ("rolled back", 1)
