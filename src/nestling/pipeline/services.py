"""The adapters for one stack, wired together."""

from nestling.aws.bucket import Bucket
from nestling.aws.clients import Clients
from nestling.aws.endpoints import Endpoints, SmokeTestEndpoints
from nestling.aws.executions import Executions
from nestling.aws.jobs import Jobs
from nestling.aws.monitoring import Monitoring
from nestling.aws.notifier import Notifier, PutMetric
from nestling.aws.projects import Projects
from nestling.aws.registry import Registry
from nestling.aws.run_records import RunRecords
from nestling.aws.scaling import Scaling
from nestling.aws.stack import Stack


class Services:
    def __init__(self, clients: Clients, stack: Stack, put_metric: PutMetric | None = None) -> None:
        self.clients, self.stack = clients, stack
        self.bucket = Bucket(clients, stack.bucket)
        self.notifier = Notifier(clients, stack, put_metric)
        self.projects = Projects(self.bucket, self.notifier)
        self.runs = RunRecords(clients, self.bucket, stack.table, self.notifier)
        self.jobs = Jobs(clients)
        self.registry = Registry(clients, stack)
        self.endpoints = Endpoints(clients, stack)
        self.smoke_tests = SmokeTestEndpoints(clients, stack)
        self.monitoring = Monitoring(clients, stack)
        self.scaling = Scaling(clients)
        self.train_machine = Executions(clients, stack.train_machine)
        self.release_machine = Executions(clients, stack.release_machine)

    def caller(self) -> str:
        return str(self.clients["sts"].get_caller_identity()["Arn"])
