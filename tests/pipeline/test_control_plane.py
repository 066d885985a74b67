"""Releases and runs that meet AWS's quotas, one-way changes and uncatchable errors."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from nestling.core.settings.schema import EndpointSettings as Sizing
from nestling.core.storage.documents import now
from nestling.pipeline.release import decisions
from nestling.pipeline.release import endpoint as housekeeping
from nestling.pipeline.train import control
from tests.pipeline.test_retries import over_quota
from tests.pipeline.test_rollout import Endpoint
from tests.pipeline.uploads import answer_with, planned

AUTOSCALED = Sizing(max_instances=4)


def after_a_live_release(services, sizing, **settings):
    """The endpoint is on the config of an earlier release, which had `sizing`."""
    endpoint = Endpoint(services, running=1, **settings)
    endpoint.state["EndpointConfigName"] = config = services.stack.resource("birds", "r0", "abcd")

    def add(history):
        earlier = history.active.model_copy(
            update={"number": 0, "config": config, "endpoint": sizing}, deep=True
        )
        earlier.finish("live")
        history.releases.insert(0, earlier)

    services.projects.update_history("birds", add)
    services.scaling.apply(services.endpoints.name("birds"), sizing)
    endpoint.deletions = []
    answer_with(services, DeleteEndpoint=endpoint.deletions.append)
    return endpoint


def answer_first(client, operation, status, body):
    event = f"before-call.{client.meta.service_model.service_id.hyphenize()}.{operation}"
    client.meta.events.register_first(event, lambda **_: (SimpleNamespace(status_code=status), body))


def refuse_updates(services, code, message):
    error = {"Error": {"Code": code, "Message": message}}
    answer_first(services.clients["sagemaker"], "UpdateEndpoint", 400, error)


def change_release(services, change):
    services.projects.update_history("birds", lambda history: change(history.releases[-1]))


def last(services):
    return services.projects.history("birds").releases[-1]


def scales(services):
    return bool(services.scaling.targets(services.endpoints.name("birds")))


def test_a_fleet_larger_than_its_quota_fails_at_once_with_the_reason_and_scaling_stays(services):
    endpoint = after_a_live_release(services, AUTOSCALED, instances=5)
    refuse_updates(services, "ResourceLimitExceeded", over_quota(limit=4, wanted=5))
    assert [endpoint.deploy(), endpoint.deploy()] == ["Deploy", "Failed"]
    assert "request delta of 5" in last(services).reasons[0]
    assert scales(services)
    assert {"EndpointName": services.endpoints.name("birds")} not in endpoint.deletions


@pytest.mark.parametrize(
    ("code", "message"),
    [("ResourceLimitExceeded", over_quota(limit=1, wanted=1)), ("ValidationException", "Rate exceeded")],
)
def test_scaling_stays_on_during_a_wait_which_ends_with_its_reason(services, code, message):
    endpoint = after_a_live_release(services, AUTOSCALED)
    refuse_updates(services, code, message)
    assert (endpoint.deploy(), scales(services)) == ("Wait", True)

    long_ago = now() - timedelta(hours=3.9)
    change_release(services, lambda release: setattr(release.step("deploy"), "started", long_ago))
    assert [endpoint.deploy(), endpoint.deploy()] == ["Deploy", "Failed"]
    assert message in last(services).reasons[0]
    assert scales(services)


def test_the_sweep_notices_scaling_that_a_dead_release_left_off(services):
    after_a_live_release(services, AUTOSCALED).deploy()
    change_release(services, lambda release: release.finish("failed"))
    assert not scales(services)
    housekeeping.repair(services, "birds", services.projects.history("birds"))
    assert services.projects.history("birds").active


def test_instances_become_serverless_by_a_new_endpoint_once_the_old_has_gone(services):
    endpoint, created = after_a_live_release(services, Sizing(), serverless_memory_mb=2048), []
    answer_with(services, CreateEndpoint=created.append)
    assert (endpoint.deploy(), len(endpoint.deletions)) == ("Wait", 1)
    endpoint.state["EndpointStatus"] = "Deleting"
    assert (endpoint.deploy(), created) == ("Wait", [])

    missing = {"Error": {"Code": "ValidationException", "Message": "Could not find endpoint"}}
    answer_first(services.clients["sagemaker"], "DescribeEndpoint", 400, missing)
    endpoint.deploy()
    assert [request["EndpointConfigName"] for request in created] == [last(services).config]
    assert not endpoint.updates
    assert "deleted and made again" in last(services).reasons[0]


def test_an_update_from_serverless_is_undone_by_deleting_since_it_cannot_go_back(services):
    endpoint = after_a_live_release(services, Sizing(serverless_memory_mb=2048))
    endpoint.state["ProductionVariants"] = [{"CurrentServerlessConfig": {}}]
    endpoint.deploy()
    (update,) = endpoint.updates
    assert "DeploymentConfig" not in update

    endpoint.state |= {"EndpointConfigName": update["EndpointConfigName"], "ProductionVariants": [{}]}
    change_release(services, lambda release: setattr(release, "undoing", True))
    endpoint.deploy()
    assert (len(endpoint.updates), len(endpoint.deletions)) == (1, 1)


def test_an_error_that_no_state_can_catch_is_read_from_the_execution(services):
    Endpoint(services, running=1)
    run = planned(services, name="more.csv")
    failed = {"status": "FAILED", "error": "States.Runtime", "cause": "Invalid path"}
    answer_first(services.clients["stepfunctions"], "DescribeExecution", 200, failed)
    for _ in range(control.MAX_RECOVERIES + 1):
        control.recover(services, services.runs.get(run.id))
    change_release(services, lambda release: setattr(release, "recoveries", decisions.MAX_RECOVERIES))
    decisions.reconcile(services, "birds")
    release = services.projects.history("birds").releases[0]
    for reasons in (services.runs.get(run.id).reasons, release.reasons):
        assert "FAILED (States.Runtime: Invalid path)" in reasons[0]
