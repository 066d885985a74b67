"""Each state that an endpoint can be in has one name, and a decision from an old page is refused."""

import pytest

from nestling.core.errors import ConflictError
from nestling.core.history import VersionSnapshot
from nestling.pipeline.release import decisions, endpoint
from nestling.pipeline.release.endpoint import serving_of
from tests.operators.conftest import PROJECT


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
