"""Ways in which AWS is awkward, and the laptop is too."""

from nestling.aws.clients import Clients
from nestling.aws.jobs import Jobs
from nestling.core.runs.steps import JobRef
from tests.local.stack import ROLE, SERVING_SCRIPT, tarred, unique, uri


def test_a_tail_is_found_behind_an_empty_page(stack):
    name = stack.process("[print(n) for n in range(5)]")["ProcessingJobName"]
    group = "/aws/sagemaker/ProcessingJobs"
    (stream,) = stack["logs"].describe_log_streams(logGroupName=group, logStreamNamePrefix=name)["logStreams"]
    page = stack["logs"].get_log_events(logGroupName=group, logStreamName=stream["logStreamName"], limit=2)
    assert page["events"] == []
    jobs = Jobs(Clients(stack.session, stack.connection.endpoint_url))
    job = JobRef(kind="processing", name=name)
    assert (jobs.tail(job, 2), jobs.tail(job, 9)) == (["3", "4"], list("01234"))


def test_what_a_job_is_doing_is_never_tensorflows_start_up_noise(stack):
    printed = [
        "Reading the dataset",
        "WARNING: All log messages before absl::InitializeLog() is called are written to STDERR",
        "I0000 00:00:1798516133.986699    5448 port.cc:153] oneDNN custom operations are on.",
    ]
    name = stack.process(f"print(*{printed}, sep=chr(10))")["ProcessingJobName"]
    jobs = Jobs(Clients(stack.session, stack.connection.endpoint_url))
    assert jobs.doing(JobRef(kind="processing", name=name)) == printed[0]


def test_a_server_with_neither_an_index_nor_wheels_does_not_start(stack, sagemaker):
    name = unique()
    code = stack.put(
        uri(name, "code.tar.gz"), tarred({"inference.py": SERVING_SCRIPT, "requirements.txt": "a"})
    )
    variables = {"SAGEMAKER_PROGRAM": "inference.py", "SAGEMAKER_SUBMIT_DIRECTORY": code}
    variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/opt/ml/model/wheels"}
    container = {"Image": "any", "Environment": variables}
    sagemaker.create_model(ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container)
    variant = {
        "VariantName": "main",
        "ModelName": name,
        "InstanceType": "ml.m5.large",
        "InitialInstanceCount": 1,
    }
    sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
    sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=name)
    assert "pip has no index" in stack.settled("Endpoint", name)["FailureReason"]
