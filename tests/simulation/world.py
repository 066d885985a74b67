"""One stack in memory: the fakes, and what they have seen."""

import copy
import gzip
import json
import traceback
from collections import Counter
from datetime import datetime

from botocore.exceptions import ClientError

from functions import runtime
from nestling.core.errors import NestlingError
from nestling.core.storage import names
from tests.simulation.aws.endpoints import Endpoints
from tests.simulation.aws.events import Events
from tests.simulation.aws.jobs import Jobs
from tests.simulation.aws.registry import Registry
from tests.simulation.aws.s3 import S3
from tests.simulation.aws.states import States
from tests.simulation.aws.surroundings import Surroundings
from tests.simulation.aws.table import Table
from tests.simulation.faults import Faults
from tests.simulation.scheduler import Killed, Scheduler

_READS = ("get_", "head_", "list_", "describe_", "query", "filter_", "download_", "invoke_")
_TELLING = ("publish", "put_metric_data")
# A state is tried five times, so this many deaths and refusals can fail its work.
_SETBACKS_OUTLIVED = 4


class World:
    def __init__(self):
        self.scheduler = Scheduler(self.on_error)
        self.faults, self.events, self.s3, self.table = Faults(self), Events(self), S3(self), Table()
        self.states, self.jobs, self.registry = States(self), Jobs(self), Registry(self)
        self.endpoints, self.surroundings = Endpoints(self), Surroundings(self)
        self.trace, self.counts, self.crashes = [], Counter(), []
        self.changes = self._setbacks = 0
        self.harms: list[datetime] = []
        """When a fault struck that may fail the work in hand."""
        self.prunes: list[tuple[datetime, datetime]] = []
        """When each prune began, and when it ended."""
        self.uploads: list[str] = []
        """The id that each upload's run should have."""
        self.photos: dict[str, int] = {}
        """How many of each class a project's newest upload has."""
        self.deleted_runs: set[str] = set()
        self.edits = []
        """Each attempt to make or undo an edit."""
        self.upload_times: dict[str, datetime] = {}
        self.planned = []
        """Each table of rows that Plan stored, after its run, the run's upload time and its own time."""
        self.trained, self.tested = {}, {}
        """The run that last did so, by project and photo."""
        self.erased: set[tuple[str, str]] = set()
        """By project and photo, from when the command that erased it returned."""
        self.erasures: list[tuple[str, datetime, datetime]] = []
        """Each one's project, and when it began and ended."""
        self.used_again: list[str] = []

    def copy(self):
        """Of a world at rest. What can no longer change is shared, as copying it would take long."""
        assert not self.scheduler.processes
        fixed = [*self.jobs.all.values(), *self.states.executions.values()]
        fixed += [version for versions in self.s3.versions.values() for version in versions]
        fixed += [*self.table.items.values(), *self.surroundings.messages]
        fixed += [endpoint.server for endpoint in self.endpoints.all.values()]
        shared = {id(thing): thing for thing in fixed} | {id(self.trace): [], id(self.counts): Counter()}
        return copy.deepcopy(self, shared)

    @property
    def services(self):
        return runtime.services()

    def call(self, service, operation, /, *arguments, **request):
        method = self._method(service, operation)
        if self.scheduler.current is None:  # The promises look on, and nothing gets in their way.
            return method(*arguments, **request)
        self.scheduler.call()
        self.counts["calls to AWS"] += 1
        is_write = not operation.startswith(_READS)

        def perform():
            answer = method(*arguments, **request) or {}
            if is_write:
                self.changes += operation not in _TELLING
                if service not in ("logs", "cloudwatch"):
                    self.note(f"{operation} {_subject(request)}")
            return answer

        return self.faults.around_call(is_write, perform)

    def note(self, words):
        who = self.scheduler.current
        self.trace.append(f"{self.scheduler.seconds:8.2f}  {f'{who.name}: ' if who else '* '}{words}")

    def count(self, name, detail=""):
        self.counts[name] += 1
        self.note(f"{name.upper()} {detail}")

    def harm(self):
        self.harms.append(self.scheduler.now())

    def setback(self):
        self._setbacks += 1
        if self._setbacks > _SETBACKS_OUTLIVED:
            self.harm()

    def on_object(self, key, version):
        self.events.object_created(key, version.id)
        if names.manifest_project(key):
            self.uploads.append(names.run_id(key.split("/")[1], self.services.bucket.name, key, version.id))
            self.upload_times[self.uploads[-1]] = self.scheduler.now()
        elif key.startswith("runs/") and key.endswith("/rows.jsonl.gz"):
            run, now = key.split("/")[2], self.scheduler.now()
            self.planned.append((run, self.upload_times.get(run, now), now, version.data))
        elif key.startswith("runs/") and key.endswith("predictions.jsonl.gz"):
            self.tested |= self._use(_images(key, gzip.decompress(version.data).splitlines()[1:]))

    def on_training(self, uri, dataset):
        lines = (
            line for name, data in dataset.items() if name.endswith(".jsonl") for line in data.splitlines()
        )
        self.trained |= self._use(_images(uri.split("/", 3)[3], lines))

    def _use(self, images):
        self.used_again += [f"{run} used {image}" for image, run in images.items() if image in self.erased]
        return images

    def _method(self, service, operation):
        fakes = {
            "s3": [self.s3],
            "dynamodb": [self.table],
            "stepfunctions": [self.states],
            "sagemaker": [self.jobs, self.registry, self.endpoints],
            "sagemaker-runtime": [self.endpoints],
        }
        for fake in fakes.get(service, [self.surroundings]):
            if hasattr(fake, operation):
                return getattr(fake, operation)
        raise NotImplementedError(f"Add {service}'s {operation} to tests/simulation/aws/.")

    def on_error(self, error):
        if isinstance(error, Killed):
            self.setback()
        elif isinstance(error, NestlingError | ClientError | SystemExit):
            self.note(f"raises {error!r:.300}")
        else:
            self.crashes.append("".join(traceback.format_exception(error)))


def _images(key, lines):
    _, project, run = key.split("/")[:3]
    return {(project, json.loads(line)["uri"].rpartition("/")[2]): run for line in lines}


def _subject(request):
    names = [value for field, value in request.items() if field.lower().endswith(("key", "name", "subject"))]
    return " ".join(map(str, [*names[:1], request.get("ModelPackageArn", "").rpartition(":")[2]])) + str(
        request.get("ModelApprovalStatus", "")
    )
