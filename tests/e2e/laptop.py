"""A real local stack, driven as users drive it: through the command, and through boto3."""

import json
import os
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path

import boto3

from nestling.aws.clients import Clients
from nestling.aws.stack import Stack
from nestling.core.dataset.splits import SPLITS
from nestling.core.storage.layout import RunKeys
from nestling.core.storage.names import run_id
from nestling.local import control
from nestling.pipeline.services import Services

FAST = ("--set", "model.backbone=resnet18", "--set", "tracking.enabled=false")


def eventually(condition, seconds=1500, pause=0.2):
    """The first truthy value of `condition()`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return value


def ground_truth(uri, label):
    metadata = {"class-name": label, "type": "groundtruth/image-classification", "human-annotated": "yes"}
    return json.dumps({"source-ref": uri, "my-job": 0, "my-job-metadata": metadata}) + "\n"


class Laptop:
    def __init__(self, home, command=(sys.executable, "-m", "nestling.cli")):
        self.home, self.command = Path(home), command

    def call(self, *arguments, env=None, cwd=None):
        variables = {**os.environ, "NESTLING_HOME": str(self.home), **(env or {})}
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(
            command, env=variables, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def __call__(self, *arguments, status=0, **options):
        """The JSON that a command prints."""
        done = self.call(*arguments, "--json", **options)
        assert status in (done.returncode, None), done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)

    @cached_property
    def env(self):
        return self("env")

    @cached_property
    def clients(self):
        env = self.env
        session = boto3.Session(
            env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], region_name=env["AWS_DEFAULT_REGION"]
        )
        return Clients(session, env["AWS_ENDPOINT_URL"])

    @cached_property
    def services(self):
        return Services(self.clients, Stack.discover(self.clients, "nestling"))

    def put_manifest(self, project, rows, name="labels.manifest", **options):
        """Upload a manifest as a labelling job would, and return the id of the run that it must start."""
        bucket, key = self.env["NESTLING_BUCKET"], f"manifests/{project}/{name}"
        body = rows if isinstance(rows, bytes) else "".join(ground_truth(*row) for row in rows)
        version = self.clients["s3"].put_object(Bucket=bucket, Key=key, Body=body, **options)["VersionId"]
        return run_id(project, bucket, key, version)

    def put_images(self, folder, prefix):
        """Upload class folders, and return a (URI, class) row for each image."""
        bucket, rows = self.env["NESTLING_BUCKET"], []
        for path in sorted(folder.glob("*/*")):
            key = f"{prefix}/{path.relative_to(folder)}"
            self.clients["s3"].put_object(Bucket=bucket, Key=key, Body=path.read_bytes())
            rows.append((f"s3://{bucket}/{key}", path.parent.name))
        return rows

    def splits(self, run):
        """The split of each image that a run used, by URI."""
        read, keys = self.services.bucket.get, RunKeys(run)
        lines = {split: read(keys.split(split, ".jsonl")).splitlines() for split in SPLITS}
        return {json.loads(line)["uri"]: split for split in SPLITS for line in lines[split]}

    def denied(self):
        """The calls that a role refused since the stack started, but for those of tests that want one."""
        refused = (call for call in control.calls(self.home) if not call.allowed)
        return [call for call in refused if "elsewhere" not in call.resource + call.role]

    def idle(self):
        """Wait until no run has work left, the job that tracks it after its end included."""
        request = {"stateMachineArn": self.services.stack.train_machine, "statusFilter": "RUNNING"}
        eventually(lambda: not self.clients["stepfunctions"].list_executions(**request)["executions"])

    def sweep(self):
        return json.load(
            self.clients["lambda"].invoke(FunctionName="nestling-sweep", Payload=b"{}")["Payload"]
        )

    def ended(self, run_id):
        return eventually(
            lambda: (run := self.services.runs.find(run_id)) and run.status != "running" and run
        )
