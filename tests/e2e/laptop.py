"""A real local stack, driven as users drive it: through the command, and through boto3."""

import json
import os
import subprocess
import sys
import time
from functools import cached_property

import boto3

from nestling.aws.clients import Clients
from nestling.aws.stack import Stack
from nestling.pipeline.services import Services

FAST = ("--set", "model.backbone=resnet18")


def eventually(condition, seconds=300):
    """The first truthy value of `condition()`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return value


class Laptop:
    def __init__(self, home, command=(sys.executable, "-m", "nestling.cli")):
        self.home, self.command = home, command

    def call(self, *arguments, env=None, cwd=None):
        variables = {**os.environ, "NESTLING_HOME": str(self.home), **(env or {})}
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(
            command, env=variables, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def __call__(self, *arguments, status=0, **options):
        """The JSON that a command prints."""
        done = self.call(*arguments, "--json", **options)
        assert done.returncode == status, done.stdout + done.stderr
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

    def ended(self, run_id):
        return eventually(
            lambda: (run := self.services.runs.find(run_id)) and run.status != "running" and run
        )
