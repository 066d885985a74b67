"""A local stack running a tiny application, and short ways to build requests for it."""

import io
import json
import tarfile
import textwrap
import time
import uuid
import zipfile
from functools import cached_property
from pathlib import Path

import boto3
import psutil
from botocore.config import Config

from nestling.local import control
from nestling.local.environment import Application

APP = Path(__file__).parent / "app"
BUCKET = "tiny-bucket"
ROLE = "arn:aws:iam::000000000000:role/tiny-jobs"
MACHINE = "arn:aws:states:us-east-1:000000000000:stateMachine:tiny"
RESOURCES = {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 1}

SERVING_SCRIPT = """
    import json, os, socket, time, flask

    def model_fn(folder):
        name = open(os.path.join(folder, "name")).read()
        if name == "unloadable":
            raise ValueError("the weights are damaged")
        return name

    def transform_fn(model, body, content_type, accept):
        text = body if isinstance(body, str) else body.decode()
        if text == "bad":
            return flask.Response("not a bird", 415)
        if text == "no delay?":
            connection = flask.request.environ["gunicorn.socket"]
            text = bool(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
            return flask.Response(json.dumps(text))
        if model == "broken":
            raise RuntimeError("no answer")
        if text.startswith("sleep"):
            print("sleeping" * text.endswith("say so"))
            time.sleep(float(text.split()[1]))
        print(json.dumps({"event": "prediction", "confidence": 0.75}))
        reply = {"model": model, "pid": os.getpid(), "text": text}
        attributes = flask.request.headers.get("X-Amzn-SageMaker-Custom-Attributes", "none")
        headers = {"X-Amzn-SageMaker-Custom-Attributes": attributes.upper()}
        return flask.Response(json.dumps(reply), mimetype=accept, headers=headers)
"""


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            data = textwrap.dedent(content).encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def application(greeting="hello", template=APP / "template.yaml"):
    code = {
        ".": zipped({"handler.py": (APP / "handler.py").read_text()}),
        "layer": zipped({"python/only_in_layer.py": "NAME = 'layer'", "python/yaml.py": ""}),
    }
    return Application("tiny", template, code, {"Greeting": greeting})


def unique(prefix="job"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def eventually(probe, seconds=120):
    """The probe's first true result. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.05)
    return result


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def uri(*parts):
    return "/".join([f"s3://{BUCKET}/jobs", *parts])


def processing_request(code, name=None, hosts=1, **fields):
    return {
        "ProcessingJobName": name or unique(),
        "RoleArn": ROLE,
        "AppSpecification": {"ImageUri": "any", "ContainerEntrypoint": ["python3", "-c", code]},
        "ProcessingResources": {"ClusterConfig": {**RESOURCES, "InstanceCount": hosts}},
        **fields,
    }


class Stack:
    def __init__(self, home):
        self.home = home
        self._clients = {}
        self.up()

    def up(self, app=None):
        self.connection, fresh = control.up(self.home, app or application())
        for client in self._clients.values():
            client.close()
        return fresh

    @cached_property
    def session(self):
        return boto3.Session(
            self.connection.access_key, self.connection.secret_key, None, self.connection.region
        )

    def __getitem__(self, service):
        if service not in self._clients:
            config = Config(proxies={}, retries={"total_max_attempts": 1}, max_pool_connections=50)
            url = self.connection.endpoint_url
            self._clients[service] = self.session.client(service, endpoint_url=url, config=config)
        return self._clients[service]

    def put(self, address, body):
        self["s3"].put_object(Bucket=BUCKET, Key=address.removeprefix(f"s3://{BUCKET}/"), Body=body)
        return address

    def get(self, address):
        return (
            self["s3"].get_object(Bucket=BUCKET, Key=address.removeprefix(f"s3://{BUCKET}/"))["Body"].read()
        )

    def keys(self, address):
        prefix = address.removeprefix(f"s3://{BUCKET}/")
        listed = self["s3"].list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])
        return [entry["Key"].removeprefix(prefix) for entry in listed]

    def untar(self, address):
        with tarfile.open(fileobj=io.BytesIO(self.get(address))) as archive:
            return {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}

    def messages(self, queue):
        url = self["sqs"].get_queue_url(QueueName=queue)["QueueUrl"]
        received = self["sqs"].receive_message(QueueUrl=url, MaxNumberOfMessages=10, VisibilityTimeout=3600)
        return [json.loads(message["Body"]) for message in received.get("Messages", [])]

    def call(self, event):
        return json.load(self["lambda"].invoke(FunctionName="tiny", Payload=json.dumps(event))["Payload"])

    def log(self, group, prefix):
        logs = self["logs"]
        if not logs.describe_log_groups(logGroupNamePrefix=group)["logGroups"]:
            return []
        events = logs.filter_log_events(logGroupName=group, logStreamNamePrefix=prefix)["events"]
        return [event["message"] for event in events]

    def statistics(self, namespace, metric, **dimensions):
        points = self["cloudwatch"].get_metric_statistics(
            Namespace=namespace,
            MetricName=metric,
            Dimensions=[{"Name": name, "Value": value} for name, value in dimensions.items()],
            StartTime=time.time() - 3600,
            EndTime=time.time() + 60,
            Period=60,
            Statistics=["Sum", "SampleCount"],
        )["Datapoints"]
        return sum(point["SampleCount"] for point in points), sum(point["Sum"] for point in points)

    def describe(self, kind, name):
        method = "describe_" + "".join(f"_{c.lower()}" if c.isupper() else c for c in kind).lstrip("_")
        return getattr(self["sagemaker"], method)(**{f"{kind}Name": name})

    def settled(self, kind, name):
        def probe():
            described = self.describe(kind, name)
            busy = ("inprogress", "stopping", "creating", "updating", "rollingback")
            return described[f"{kind}Status"].lower() not in busy and described

        return eventually(probe)

    def process(self, code, **options):
        request = processing_request(code, **options)
        self["sagemaker"].create_processing_job(**request)
        return self.settled("ProcessingJob", request["ProcessingJobName"])

    def script_definition(self, script, hosts=1, **hyperparameters):
        """What a training job and a tuning job's trials have in common, and the hyperparameters."""
        code = self.put(uri(unique("code"), "source.tar.gz"), tarred({"train.py": script, "sibling.py": ""}))
        definition = {
            "RoleArn": ROLE,
            "AlgorithmSpecification": {
                "TrainingImage": "any",
                "TrainingInputMode": "File",
                "MetricDefinitions": [{"Name": "score", "Regex": r"score=(\S+)"}],
            },
            "OutputDataConfig": {"S3OutputPath": uri("trained")},
            "ResourceConfig": {**RESOURCES, "InstanceCount": hosts},
            "StoppingCondition": {"MaxRuntimeInSeconds": 600},
        }
        return definition, {
            "sagemaker_program": '"train.py"',
            "sagemaker_submit_directory": code,
            **hyperparameters,
        }

    def start_training(self, script, hosts=1, hyperparameters=None, **fields):
        definition, values = self.script_definition(script, hosts, **hyperparameters or {})
        name = unique()
        self["sagemaker"].create_training_job(
            TrainingJobName=name, HyperParameters=values, **definition | fields
        )
        return name

    def model(self, behaviour):
        name = unique(behaviour)
        data = self.put(uri(name, "model.tar.gz"), tarred({"name": behaviour}))
        code = self.put(uri(name, "code.tar.gz"), tarred({"inference.py": SERVING_SCRIPT}))
        variables = {"SAGEMAKER_PROGRAM": "inference.py", "SAGEMAKER_SUBMIT_DIRECTORY": code}
        variables["SAGEMAKER_MODEL_SERVER_WORKERS"] = "1"
        container = {"Image": "any", "ModelDataUrl": data, "Environment": variables}
        self["sagemaker"].create_model(ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container)
        return name

    def config(self, behaviour, instances=1, **sizing):
        name = self.model(behaviour)
        sizing = sizing or {"InstanceType": "ml.m5.large", "InitialInstanceCount": instances}
        variant = {"VariantName": "main", "ModelName": name, **sizing}
        self["sagemaker"].create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
        return name

    def endpoint(self, behaviour, **options):
        name = unique("endpoint")
        self["sagemaker"].create_endpoint(
            EndpointName=name, EndpointConfigName=self.config(behaviour, **options)
        )
        self.settled("Endpoint", name)
        return name

    def ask(self, endpoint, body="hello"):
        return json.load(self["sagemaker-runtime"].invoke_endpoint(EndpointName=endpoint, Body=body)["Body"])
