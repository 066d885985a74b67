"""The Deploy step, against an endpoint that is on an earlier release's config."""

import pytest

from functions import on_decision, release_steps
from tests.pipeline.conftest import CONTEXT, sample
from tests.pipeline.uploads import answer_with, registered


class Endpoint:
    """moto cannot update an endpoint."""

    def __init__(self, services, running, **settings):
        self.services, self.updates = services, []
        self.state = {
            "EndpointStatus": "InService",
            "EndpointConfigName": "earlier",
            "ProductionVariants": [{"CurrentInstanceCount": running}],
        }
        answer_with(services, DescribeEndpoint=lambda request: self.state, UpdateEndpoint=self.updates.append)
        answer_with(services, ListEndpointConfigs=lambda request: {"EndpointConfigs": []})
        services.projects.change_settings("birds", {"endpoint": {"bake_seconds": 300, **settings}})
        services.registry.set_approval(registered(services), "approved", "")
        on_decision.handler(sample("on_decision"), CONTEXT)
        services.projects.update_history("birds", self._verified)

    def _verified(self, history):
        release, settings = history.active, self.services.projects.settings("birds")
        release.settings, release.endpoint = settings.release, settings.endpoint
        self.services.bucket.put("artifact.tar.gz", b"a model")
        release.artifact, release.tried = self.services.bucket.uri("artifact.tar.gz"), "already"
        for step in ("compile", "verify"):
            release.step(step).end()

    def deploy(self):
        return release_steps.handler(sample("release_steps") | {"action": "deploy"}, CONTEXT)["next"]

    @property
    def routing(self):
        (update,) = self.updates
        return update["DeploymentConfig"]["BlueGreenUpdatePolicy"]["TrafficRoutingConfiguration"]


def test_one_instance_moves_all_at_once_under_an_alarm_on_the_new_config_alone(services):
    endpoint = Endpoint(services, running=1)
    assert endpoint.deploy() == "Wait"
    assert endpoint.routing == {"Type": "ALL_AT_ONCE", "WaitIntervalInSeconds": 300}
    (update,) = endpoint.updates
    (named,) = update["DeploymentConfig"]["AutoRollbackConfiguration"]["Alarms"]
    (alarm,) = services.clients["cloudwatch"].describe_alarms(AlarmNames=[named["AlarmName"]])["MetricAlarms"]
    assert {"Name": "EndpointConfigName", "Value": update["EndpointConfigName"]} in alarm["Dimensions"]


@pytest.mark.parametrize(("running", "canary"), [(2, 1), (3, 1), (40, 4)])
def test_an_update_keeps_the_autoscaled_count_and_sizes_its_canary_from_it(services, running, canary):
    endpoint = Endpoint(services, running, max_instances=50)
    endpoint.deploy()
    assert endpoint.updates[0]["RetainAllVariantProperties"]
    assert endpoint.routing["CanarySize"]["Value"] == canary


def test_a_fixed_count_that_was_changed_is_not_retained(services):
    endpoint = Endpoint(services, running=4)
    endpoint.deploy()
    assert not endpoint.updates[0]["RetainAllVariantProperties"]
    assert endpoint.routing["Type"] == "ALL_AT_ONCE"


def test_check_comes_only_once_the_endpoint_is_in_service_on_the_new_config(services):
    endpoint = Endpoint(services, running=1)
    endpoint.deploy()
    config = endpoint.updates[0]["EndpointConfigName"]
    endpoint.state |= {"EndpointStatus": "Updating", "EndpointConfigName": config}
    assert endpoint.deploy() == "Wait"
    endpoint.state["EndpointStatus"] = "InService"
    assert (endpoint.deploy(), len(endpoint.updates)) == ("Check", 1)


def test_an_update_that_ends_in_service_on_the_old_config_was_rolled_back(services):
    endpoint = Endpoint(services, running=1)
    assert [endpoint.deploy(), endpoint.deploy()] == ["Wait", "Failed"]
    history = services.projects.history("birds")
    assert (history.releases[0].status, history.live) == ("rolled back", None)
