import pytest

from nestling.aws.endpoints import update_options
from nestling.core.settings.schema import Endpoint


def routing(options):
    return options["DeploymentConfig"]["BlueGreenUpdatePolicy"]["TrafficRoutingConfiguration"]


def test_one_instance_moves_all_at_once_under_its_alarm():
    options = update_options(Endpoint(), 1, "errors", 300)
    assert routing(options) == {"Type": "ALL_AT_ONCE", "WaitIntervalInSeconds": 300}
    assert options["DeploymentConfig"]["AutoRollbackConfiguration"] == {"Alarms": [{"AlarmName": "errors"}]}


@pytest.mark.parametrize(("running", "canary"), [(2, 1), (3, 1), (40, 4)])
def test_an_update_keeps_the_autoscaled_count_and_sizes_its_canary_from_it(running, canary):
    options = update_options(Endpoint(instances=1, max_instances=50), running, "errors", 300)
    assert (options["RetainAllVariantProperties"], routing(options)["CanarySize"]["Value"]) == (True, canary)


def test_a_fixed_count_that_was_changed_is_not_retained():
    options = update_options(Endpoint(instances=1), 4, "errors", 300)
    assert (options["RetainAllVariantProperties"], routing(options)["Type"]) == (False, "ALL_AT_ONCE")
