import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from botocore.exceptions import ClientError

from tests.local.stack import RESOURCES, eventually, gone, unique, uri


@pytest.fixture(scope="module")
def endpoint(stack):
    name = stack.endpoint("blue")
    yield name
    stack["sagemaker"].delete_endpoint(EndpointName=name)


def outcome(stack, endpoint, body="hello"):
    try:
        return stack.ask(endpoint, body)["model"]
    except ClientError as error:
        return error.response["Error"]["Code"]


@contextmanager
def constant_calls(stack, endpoint):
    outcomes, done = [], threading.Event()

    def call():
        while not done.is_set():
            outcomes.append(outcome(stack, endpoint, "sleep 0.02"))

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(call)
        try:
            yield outcomes
        finally:
            done.set()
        calling.result()


def update(stack, endpoint, config, **options):
    stack["sagemaker"].update_endpoint(EndpointName=endpoint, EndpointConfigName=config, **options)
    return stack.settled("Endpoint", endpoint)


def canary(seconds, *alarms):
    size = {"Type": "CAPACITY_PERCENT", "Value": 50}
    routing = {"Type": "CANARY", "WaitIntervalInSeconds": seconds, "CanarySize": size}
    rollback = {"AutoRollbackConfiguration": {"Alarms": [{"AlarmName": a} for a in alarms]}} if alarms else {}
    return {"BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": routing}, **rollback}


def error_alarm(stack, endpoint, config):
    dimensions = {"EndpointName": endpoint, "VariantName": "main", "EndpointConfigName": config}
    stack["cloudwatch"].put_metric_alarm(
        AlarmName=config,
        Namespace="AWS/SageMaker",
        MetricName="Invocation5XXErrors",
        Dimensions=[{"Name": name, "Value": value} for name, value in dimensions.items()],
        Statistic="Sum",
        Period=60,
        EvaluationPeriods=1,
        Threshold=0,
        ComparisonOperator="GreaterThanThreshold",
        TreatMissingData="notBreaching",
    )
    return config


def test_a_reply_on_an_instances_first_connection_is_not_held_back(stack, endpoint):
    assert stack.ask(endpoint, "no delay?") is True


def test_headers_reach_the_model_and_come_back(stack, endpoint):
    response = stack["sagemaker-runtime"].invoke_endpoint(
        EndpointName=endpoint, Body=b"wren", Accept="application/x-bird", CustomAttributes="top=3"
    )
    assert json.load(response["Body"])["text"] == "wren"
    assert (response["ContentType"], response["CustomAttributes"]) == ("application/x-bird", "TOP=3")
    assert response["InvokedProductionVariant"] == "main"


def test_a_models_refusal_keeps_its_status_and_is_counted(stack, endpoint):
    with pytest.raises(stack["sagemaker-runtime"].exceptions.ModelError) as caught:
        stack.ask(endpoint, "bad")
    response = caught.value.response
    assert (response["OriginalStatusCode"], response["OriginalMessage"]) == (415, "not a bird")
    where = {"EndpointName": endpoint, "VariantName": "main"}
    assert eventually(lambda: stack.statistics("AWS/SageMaker", "Invocation4XXErrors", **where)[1]) == 1


def test_oversized_and_misaddressed_requests_are_refused(stack, endpoint):
    assert outcome(stack, endpoint, b"x" * (6 * 2**20 + 1)) == "ValidationError"
    assert outcome(stack, "nowhere") == "ValidationError"


def test_a_metric_filter_reads_the_endpoints_log(stack, endpoint):
    stack.ask(endpoint)
    eventually(lambda: stack.log(f"/aws/sagemaker/Endpoints/{endpoint}", "main/"))
    stack["logs"].put_metric_filter(
        logGroupName=f"/aws/sagemaker/Endpoints/{endpoint}",
        filterName="confidence",
        filterPattern='{ $.event = "prediction" }',
        metricTransformations=[
            {"metricName": "Sure", "metricNamespace": "Tiny", "metricValue": "$.confidence"}
        ],
    )
    stack.ask(endpoint)
    eventually(lambda: stack.statistics("Tiny", "Sure")[0])
    count, total = stack.statistics("Tiny", "Sure")
    assert total / count == 0.75


def test_a_dead_instance_is_replaced(stack, endpoint):
    pid = stack.ask(endpoint)["pid"]
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: gone(pid))
    assert stack.ask(endpoint)["pid"] != pid


def test_a_model_that_does_not_load_fails_a_create_and_undoes_an_update(stack, endpoint):
    failed = stack.describe("Endpoint", stack.endpoint("unloadable"))
    assert failed["EndpointStatus"] == "Failed"
    assert "the weights are damaged" in failed["FailureReason"]

    before = stack.describe("Endpoint", endpoint)["EndpointConfigName"]
    after = update(stack, endpoint, failed["EndpointConfigName"])
    assert (after["EndpointStatus"], after["EndpointConfigName"]) == ("InService", before)
    assert outcome(stack, endpoint) == "blue"


def test_an_unsafe_update_is_refused(stack, endpoint):
    with pytest.raises(ClientError, match="use ALL_AT_ONCE"):
        update(stack, endpoint, stack.config("green"), DeploymentConfig=canary(0))
    with pytest.raises(ClientError, match="do not exist: imagined"):
        update(stack, endpoint, stack.config("green", 2), DeploymentConfig=canary(0, "imagined"))
    serverless = {"MemorySizeInMB": 1024, "MaxConcurrency": 1}
    with pytest.raises(ClientError, match="cannot be updated to a serverless one"):
        update(stack, endpoint, stack.config("green", ServerlessConfig=serverless))
    with pytest.raises(ClientError, match=r"ResourceLimitExceeded.* is 8 Instances"):
        update(stack, endpoint, stack.config("green", 9))


def test_a_model_in_a_vpc_needs_two_subnets(sagemaker):
    with pytest.raises(ClientError, match="at least two subnets"):
        sagemaker.create_model(
            ModelName=unique(),
            PrimaryContainer={"Image": "any"},
            VpcConfig={"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]},
        )


def test_a_canary_rolls_back_a_broken_model_and_rolls_out_a_good_one(stack, sagemaker):
    name = stack.endpoint("blue", instances=2)
    broken, green = stack.config("broken", 2), stack.config("green")

    with constant_calls(stack, name) as outcomes:
        described = update(
            stack, name, broken, DeploymentConfig=canary(600, error_alarm(stack, name, broken))
        )
    assert described["EndpointConfigName"].startswith("blue")
    assert set(outcomes) == {"blue", "ModelError"}
    old_pid = stack.ask(name)["pid"]

    # The broken fleet's errors are still in the period, and must not alarm for the next fleet.
    guarded = canary(2, error_alarm(stack, name, green))
    with constant_calls(stack, name) as outcomes:
        described = update(stack, name, green, DeploymentConfig=guarded, RetainAllVariantProperties=True)
    assert described["EndpointConfigName"] == green
    assert described["ProductionVariants"][0]["CurrentInstanceCount"] == 2
    assert set(outcomes) == {"blue", "green"}
    assert "blue" in outcomes[outcomes.index("green") :]
    assert {outcome(stack, name) for _ in range(4)} == {"green"}
    assert gone(old_pid)

    new_pid = stack.ask(name)["pid"]
    with ThreadPoolExecutor(1) as pool:
        last = pool.submit(stack.ask, name, "sleep 1 and say so")
        eventually(lambda: "sleeping" in stack.log(f"/aws/sagemaker/Endpoints/{name}", "main/"))
        sagemaker.delete_endpoint(EndpointName=name)
        assert stack.describe("Endpoint", name)["EndpointStatus"] == "Deleting"
        with pytest.raises(ClientError, match="already existing"):
            sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=green)
    assert last.result()["model"] == "green"
    assert eventually(lambda: gone(new_pid))
    eventually(lambda: not sagemaker.list_endpoints(NameContains=name)["Endpoints"])


def test_requests_past_the_concurrency_limit_are_refused(stack, sagemaker):
    name = stack.endpoint("blue", ServerlessConfig={"MemorySizeInMB": 1024, "MaxConcurrency": 1})
    with ThreadPoolExecutor(4) as pool:
        outcomes = set(pool.map(lambda _: outcome(stack, name, "sleep 1"), range(4)))
    assert outcomes == {"blue", "ThrottlingException"}
    sagemaker.delete_endpoint(EndpointName=name)


def test_a_scalable_target_is_kept_and_pins_the_instance_type(stack, endpoint):
    scaling = stack["application-autoscaling"]
    target = {
        "ServiceNamespace": "sagemaker",
        "ResourceId": f"endpoint/{endpoint}/variant/main",
        "ScalableDimension": "sagemaker:variant:DesiredInstanceCount",
    }
    scaling.register_scalable_target(**target, MinCapacity=1, MaxCapacity=3)
    scaling.put_scaling_policy(**target, PolicyName="load", PolicyType="TargetTrackingScaling")
    assert (
        scaling.describe_scalable_targets(ServiceNamespace="sagemaker")["ScalableTargets"][0]["MaxCapacity"]
        == 3
    )
    assert scaling.describe_scaling_policies(**target)["ScalingPolicies"][0]["PolicyName"] == "load"
    with pytest.raises(ClientError, match="Deregister"):
        update(stack, endpoint, stack.config("green", InstanceType="ml.c5.large", InitialInstanceCount=1))

    call = {"service": "application-autoscaling", "operation": "deregister_scalable_target"}
    assert "cloudwatch:DescribeAlarms" in stack.call({"call": call | {"arguments": target}})["errorMessage"]

    scaling.deregister_scalable_target(**target)
    with pytest.raises(scaling.exceptions.ObjectNotFoundException):
        scaling.deregister_scalable_target(**target)


def test_a_transform_job_spreads_objects_over_hosts_and_survives_a_bad_one(stack, sagemaker):
    name = unique()
    for key, body in {"a": "wren\njay\n", "b": "owl\n", "c": "bad"}.items():
        stack.put(uri(name, "in", key), body)
    sagemaker.create_transform_job(
        TransformJobName=name,
        ModelName=stack.model("blue"),
        BatchStrategy="SingleRecord",
        TransformInput={
            "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri(name, "in/")}},
            "SplitType": "Line",
        },
        TransformOutput={"S3OutputPath": uri(name, "out"), "AssembleWith": "Line"},
        TransformResources={"InstanceType": RESOURCES["InstanceType"], "InstanceCount": 2},
    )
    assert "1 of 3 objects failed" in stack.settled("TransformJob", name)["FailureReason"]
    assert stack.keys(uri(name, "out/")) == ["a.out", "b.out"]
    rows = [json.loads(row) for key in "ab" for row in stack.get(uri(name, f"out/{key}.out")).splitlines()]
    assert [row["text"] for row in rows] == ["wren\n", "jay\n", "owl\n"]
    assert len({row["pid"] for row in rows}) == 2
