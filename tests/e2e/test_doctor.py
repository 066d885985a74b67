"""`nestling doctor` on one laptop stack, with each fault put in and taken out again."""

import json
import re
from contextlib import contextmanager
from functools import partial

import boto3
import pytest
import tomli_w
from botocore.exceptions import ClientError

import nestling
from nestling import bundles
from nestling.aws.clients import Clients
from nestling.core.settings import Settings
from nestling.local.access import Access
from nestling.local.home import Home
from nestling.pipeline.operations.doctor import TASKS, Doctor
from nestling.pipeline.services import Services
from tests.e2e.laptop import eventually

PROCESSING = "ml.c5.2xlarge for processing job usage"
TENSORFLOW = "tensorflow-training:2.21.0-cpu-py312"


@pytest.fixture(scope="module", autouse=True)
def quiet(laptop):
    """These tests break the shared stack on purpose, which must not hit work that others left under way."""
    stack, states = laptop.services.stack, laptop.clients["stepfunctions"]
    for machine in (stack.train_machine, stack.release_machine):
        running = partial(states.list_executions, stateMachineArn=machine, statusFilter="RUNNING")
        eventually(lambda running=running: not running()["executions"])


@pytest.fixture
def lacking(laptop):
    file = laptop.home / "account.toml"
    yield lambda **limits: file.write_text(tomli_w.dumps(limits))
    file.unlink(missing_ok=True)


@pytest.fixture
def faults(laptop):
    """What a project with these settings is told has failed."""

    def examine(**settings):
        checks = Doctor(laptop.services, [Settings.model_validate(settings)]).examine()
        assert [check for check in checks if check.status == "not checked"] == []
        return {(check.area, check.subject): check.detail for check in checks if check.status == "failed"}

    return examine


def policy(effect, *actions):
    statement = {"Effect": effect, "Action": list(actions), "Resource": "*"}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def trusting(service):
    statement = {"Effect": "Allow", "Principal": {"Service": service}, "Action": "sts:AssumeRole"}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


@contextmanager
def denying(laptop, role, action):
    iam, where = laptop.clients["iam"], {"RoleName": role.rpartition("/")[2], "PolicyName": "fault"}
    iam.put_role_policy(PolicyDocument=policy("Deny", action), **where)
    try:
        yield
    finally:
        iam.delete_role_policy(**where)


def example(laptop, kind):
    return next(job.request for job in Doctor(laptop.services, [Settings()])._jobs if job.kind == kind)


def test_a_sound_stack_passes_every_check_and_nothing_is_started_or_stored(laptop, faults):
    script = {"entry_point": "train.py", "source_dir": "s3://b/code.tar.gz", "input_mode": "FastFile"}
    assert faults(training=script | {"keep_alive_minutes": 5}) == {}
    found = nestling.connect(home=laptop.home).project("sound").doctor()
    assert {check.status for check in found.checks} == {"passed"}, found.summary
    assert {check.area for check in found.checks} == {"requests", "quotas", "images", "neo", "roles"}
    assert not [key for key in laptop.services.bucket.keys("") if "/doctor" in key]
    assert not laptop.clients["sagemaker"].list_processing_jobs(NameContains="doctor")[
        "ProcessingJobSummaries"
    ]


def test_the_tasks_that_are_validated_are_the_state_machines_own():
    definitions = "".join(file.read_text() for file in (bundles.app_root() / "statemachines").iterdir())
    assert set(re.findall(r":::(\S*sagemaker:\S+)", definitions)) == {task for task, _ in TASKS.values()}


def test_the_command_exits_1_on_a_fault_and_ends_with_a_summary(laptop, lacking):
    lacking(quotas={PROCESSING: 0})
    found = laptop("doctor", "--stack", "nestling", "-p", "sound", status=1, env=laptop.env)
    assert (found["failed"], found["not_checked"]) == (1, 0)
    assert f"failed       quotas, {PROCESSING}: The quota is 0, and the settings need 1." in found["summary"]
    assert found["summary"].endswith("1 failed, 0 not checked.")


def test_quotas_follow_the_settings_and_bind_real_jobs(laptop, lacking, faults):
    spot, endpoint = "ml.c5.2xlarge for spot training job usage", "ml.c5.large for endpoint usage"
    lacking(quotas={spot: 1, endpoint: 3, PROCESSING: 0})
    found = faults(training={"spot": True}, tuning={"trials": 4, "parallel": 2}, endpoint={"instances": 2})
    assert {subject for _, subject in found} == {spot, endpoint, PROCESSING}
    with pytest.raises(ClientError, match=f"'{PROCESSING}' is 0 Instances"):
        laptop.clients["sagemaker"].create_processing_job(**example(laptop, "Processing"))


def test_a_field_that_step_functions_lacks_is_found_for_the_settings_that_send_it(laptop, lacking, faults):
    lacking(unknown_fields=["TensorBoardOutputConfig"])
    assert faults() == {}
    assert faults(training={"mode": "finetune"}) == {
        (
            "requests",
            "training jobs",
        ): 'The field "TensorBoardOutputConfig" is not supported by Step Functions'
    }


def test_such_a_field_fails_a_real_execution_whatever_it_catches(laptop, lacking):
    lacking(unknown_fields=["Environment"])
    states = laptop.clients["stepfunctions"]
    role = states.describe_state_machine(stateMachineArn=laptop.services.stack.train_machine)["roleArn"]
    job = {
        "Type": "Task",
        "Resource": f"arn:aws:states:::{TASKS['Processing'][0]}",
        "Arguments": "{% $states.input %}",
        "Catch": [{"ErrorEquals": ["States.ALL"], "Next": "Caught"}],
        "End": True,
    }
    machine = {
        "QueryLanguage": "JSONata",
        "StartAt": "Job",
        "States": {"Job": job, "Caught": {"Type": "Succeed"}},
    }
    arn = states.create_state_machine(name="field", definition=json.dumps(machine), roleArn=role)
    request = json.dumps(example(laptop, "Processing"))
    execution = states.start_execution(stateMachineArn=arn["stateMachineArn"], input=request)["executionArn"]
    eventually(lambda: states.describe_execution(executionArn=execution)["status"] != "RUNNING")
    assert states.describe_execution(executionArn=execution)["error"] == "States.Runtime"
    with pytest.raises(ClientError, match="does not support validating"):
        states.validate_state_machine_definition(definition=json.dumps(machine))


def test_a_missing_image_is_found_and_stops_a_real_job(laptop, lacking, faults):
    lacking(missing_images=[TENSORFLOW])
    assert list(faults()) == [("images", TENSORFLOW)]
    with pytest.raises(ClientError, match="not found"):
        laptop.clients["sagemaker"].create_processing_job(**example(laptop, "Processing"))


def test_a_region_without_neo_is_a_fault_unless_nothing_is_compiled(laptop, lacking, faults):
    lacking(neo="absent")
    assert list(faults()) == [("neo", "us-east-1")]
    assert faults(release={"target": "none"}) == {}
    with pytest.raises(ClientError, match="UnknownOperationException"):
        laptop.clients["sagemaker"].describe_compilation_job(CompilationJobName="any")


def test_each_role_that_is_denied_something_is_named_with_the_action(laptop, faults):
    stack, states = laptop.services.stack, laptop.clients["stepfunctions"]
    machine = states.describe_state_machine(stateMachineArn=stack.release_machine)["roleArn"]
    with (
        denying(laptop, machine, "iam:PassRole"),
        denying(laptop, stack.job_role, "ecr:*"),
        denying(laptop, stack.endpoint_role, "s3:GetObject"),
    ):
        found = {subject: detail.partition(". ")[0] for (_, subject), detail in faults().items()}
    assert found == {
        "the release state machine's": "It is denied iam:PassRole",
        "the jobs'": "It is denied ecr:BatchGetImage",
        "the endpoints'": "It is denied s3:GetObject",
    }


@pytest.mark.parametrize(
    ("service", "bounded", "words"),
    [("ec2.amazonaws.com", False, "trust policy"), ("sagemaker.amazonaws.com", True, "denied s3:GetObject")],
)
def test_a_wrong_trust_policy_or_a_tight_boundary_is_found(laptop, service, bounded, words):
    iam, name = laptop.clients["iam"], f"elsewhere-{service}"
    boundary = iam.create_policy(PolicyName=name, PolicyDocument=policy("Allow", "ecr:*"))["Policy"]["Arn"]
    fields = {"PermissionsBoundary": boundary} if bounded else {}
    role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trusting(service), **fields)["Role"]["Arn"]
    iam.put_role_policy(RoleName=name, PolicyName="all", PolicyDocument=policy("Allow", "*"))
    services = Services(laptop.clients, laptop.services.stack.model_copy(update={"endpoint_role": role}))
    (failed,) = (check for check in Doctor(services, [Settings()]).examine() if check.status == "failed")
    assert words in failed.detail


def test_what_the_caller_may_not_ask_is_not_checked_and_no_arn_or_account_is_repeated(
    laptop, lacking, tmp_path
):
    lacking(neo="absent", quotas={PROCESSING: 0}, missing_images=[TENSORFLOW])
    iam, name = laptop.clients["iam"], "elsewhere-reader"
    role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trusting("ec2.amazonaws.com"))["Role"][
        "Arn"
    ]
    reading = policy("Allow", "s3:Get*", "s3:List*", "dynamodb:Query")
    iam.put_role_policy(RoleName=name, PolicyName="read", PolicyDocument=reading)
    keys = Access(Home(laptop.home).identity(), None, tmp_path / "calls").environment(role)
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION")
    clients = Clients(boto3.Session(*map(keys.get, names)), keys["AWS_ENDPOINT_URL"])
    checks = Doctor(Services(clients, laptop.services.stack), [Settings()]).examine()
    assert {check.status for check in checks} == {"not checked"}
    assert all("not authorized" in check.detail for check in checks)
    assert not re.search(r"\barn:|\d{12}|elsewhere", repr(checks))
