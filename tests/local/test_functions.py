import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from nestling.local import control
from tests.local.stack import BUCKET, MACHINE, eventually, gone, processing_request, unique


def start(stack, job=None, event=None):
    given = json.dumps({"event": event or {}, "job": job or {}})
    return stack["stepfunctions"].start_execution(stateMachineArn=MACHINE, input=given)["executionArn"]


def finished(stack, execution):
    def probe():
        described = stack["stepfunctions"].describe_execution(executionArn=execution)
        return described["status"] != "RUNNING" and described

    return eventually(probe)


def test_a_function_sees_its_own_variables_and_none_of_the_users(stack):
    environment = stack.call({})["environment"]
    assert environment["GREETING"] == "hello"
    assert "A_SECRET_OF_THE_USER" not in environment
    assert stack.connection.secret_key not in environment.values()


def test_a_layer_adds_packages_but_hides_none(stack):
    assert stack.call({"import": True}) == {"layer": "layer", "shadowed": False}


def test_a_function_recovers_from_a_dead_worker(stack):
    assert stack.call({"exit": True})["errorType"] == "Runtime.ExitError"
    assert "pid" in stack.call({})


def test_twenty_invocations_share_a_few_workers(stack):
    with ThreadPoolExecutor(20) as pool:
        workers = {answer["pid"] for answer in pool.map(stack.call, [{"sleep": 0.1}] * 20)}
    assert 1 < len(workers) <= 4


def test_a_failing_event_is_retried_and_then_dead_lettered(stack):
    before = stack.log("/aws/lambda/tiny", "2").count("about to raise")
    stack.put("bad.poison", b"")
    (letter,) = eventually(lambda: stack.messages("dead-letters"))
    assert letter["requestPayload"]["detail"]["object"]["key"] == "bad.poison"
    assert stack.log("/aws/lambda/tiny", "2").count("about to raise") == before + 2


def test_a_function_can_do_only_what_its_role_allows(stack):
    def outcome(service, operation, **arguments):
        answer = stack.call({"call": {"service": service, "operation": operation, "arguments": arguments}})
        return answer.get("errorMessage", "done")

    stack.put("open/a", b"")
    stack.put("closed/a", b"")
    stack["sagemaker"].create_model_package_group(ModelPackageGroupName="open-group")
    assert outcome("s3", "get_object", Bucket=BUCKET, Key="open/a") == "done"
    assert outcome("sagemaker", "describe_model_package_group", ModelPackageGroupName="open-group") == "done"
    assert outcome("sts", "get_caller_identity") == "done"
    assert "s3:GetObject on" in outcome("s3", "get_object", Bucket=BUCKET, Key="closed/a")
    assert "s3:ListBucket on" in outcome("s3", "get_object", Bucket=BUCKET, Key="open/missing")
    assert "AccessDenied" in outcome(
        "sagemaker", "describe_model_package_group", ModelPackageGroupName="other"
    )
    for service, operation in [
        ("sqs", "list_queues"),
        ("sns", "list_topics"),
        ("cloudwatch", "list_metrics"),
    ]:
        assert "not authorized" in outcome(service, operation)
    datum = [{"MetricName": "calls", "Value": 1}]
    assert outcome("cloudwatch", "put_metric_data", Namespace="Open", MetricData=datum) == "done"
    assert "not authorized" in outcome("cloudwatch", "put_metric_data", Namespace="Other", MetricData=datum)
    assert outcome("cloudwatch", "delete_alarms", AlarmNames=["open-1"]) == "done"
    assert "alarm:other" in outcome("cloudwatch", "delete_alarms", AlarmNames=["open-1", "other"])
    refused = {(call.action, call.resource) for call in control.calls(stack.home) if not call.allowed}
    assert ("s3:GetObject", f"arn:aws:s3:::{BUCKET}/closed/a") in refused


def test_a_state_machine_catches_a_functions_exception_by_name(stack):
    assert json.loads(finished(stack, start(stack, event={"raise": True}))["output"]) == "the feeder is empty"


def test_a_sync_task_returns_the_finished_job(stack):
    job = json.loads(finished(stack, start(stack, processing_request("pass")))["output"])
    assert job["ProcessingJobStatus"] == "Completed"
    assert job["Tags"] == {"MANAGED_BY_AWS": "STARTED_BY_STEP_FUNCTIONS"}


def test_a_failed_job_fails_its_task_and_its_name_stays_taken(stack):
    request = processing_request("open('/opt/ml/output/message', 'w').write('no birds'); exit(1)")
    first = finished(stack, start(stack, request))
    assert (first["error"], json.loads(first["cause"])["ExitMessage"]) == ("States.TaskFailed", "no birds")
    assert finished(stack, start(stack, request))["error"] == "SageMaker.ResourceInUseException"


@pytest.mark.parametrize(
    ("job", "error", "cause"),
    [
        (processing_request("pass", name="other"), "SageMaker.AmazonSageMakerException", "not authorized"),
        (processing_request("pass", name="job_1"), "SageMaker.AmazonSageMakerException", "ProcessingJobName"),
        ({"Padding": "x" * 270_000}, "States.DataLimitExceeded", "256 KiB"),
    ],
)
def test_a_task_is_held_to_its_role_and_to_the_limits(stack, job, error, cause):
    execution = finished(stack, start(stack, job))
    assert execution["error"] == error
    assert cause in execution["cause"]


@pytest.mark.parametrize(
    ("error", "state"),
    [
        ("States.Runtime", {"Resource": "arn:aws:states:::aws-sdk:nothing:atAll"}),
        ("States.DataLimitExceeded", {"Arguments": "{% $pad('', 270000) %}"}),
    ],
)
def test_a_catch_of_everything_misses_what_it_misses_on_aws(stack, error, state):
    catch = [{"ErrorEquals": ["States.ALL"], "Next": "Caught"}]
    task = {"Type": "Task", "Resource": "arn:aws:states:::lambda:invoke", "Catch": catch, "End": True}
    states = {"Try": task | state, "Caught": {"Type": "Succeed"}}
    definition = json.dumps({"QueryLanguage": "JSONata", "StartAt": "Try", "States": states})
    policy = json.dumps({"Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]})
    role = stack["iam"].create_role(RoleName=(name := unique()), AssumeRolePolicyDocument=policy)["Role"]
    stack["iam"].put_role_policy(RoleName=name, PolicyName="all", PolicyDocument=policy)
    machine = stack["stepfunctions"].create_state_machine(
        name=name, definition=definition, roleArn=role["Arn"]
    )
    started = stack["stepfunctions"].start_execution(stateMachineArn=machine["stateMachineArn"])
    assert finished(stack, started["executionArn"])["error"] == error


def test_twenty_executions_at_once_each_run_their_own_job(stack):
    names = [unique() for _ in range(20)]
    executions = [start(stack, processing_request("pass", name)) for name in names]
    assert [json.loads(finished(stack, each)["output"])["ProcessingJobName"] for each in executions] == names


def test_a_name_can_be_started_again_only_while_it_runs(stack):
    given = json.dumps({"event": {"sleep": 1}, "job": {}})
    request = {"stateMachineArn": MACHINE, "name": unique(), "input": given}
    (execution,) = {stack["stepfunctions"].start_execution(**request)["executionArn"] for _ in range(2)}
    finished(stack, execution)
    with pytest.raises(stack["stepfunctions"].exceptions.ExecutionAlreadyExists):
        stack["stepfunctions"].start_execution(**request)


def test_stopping_an_execution_stops_its_job(stack):
    name = unique()
    execution = start(stack, processing_request("import os, time; print(os.getpid()); time.sleep(600)", name))
    (pid,) = eventually(lambda: stack.log("/aws/sagemaker/ProcessingJobs", name))
    stack["stepfunctions"].stop_execution(executionArn=execution)
    assert stack.settled("ProcessingJob", name)["ProcessingJobStatus"] == "Stopped"
    assert gone(int(pid))
    assert finished(stack, execution)["status"] == "ABORTED"


def test_a_task_that_times_out_stops_its_job(stack):
    request = processing_request("import time; time.sleep(600)", Environment={"PATIENCE": "1"})
    assert finished(stack, start(stack, request))["error"] == "States.Timeout"
    assert stack.settled("ProcessingJob", request["ProcessingJobName"])["ProcessingJobStatus"] == "Stopped"
