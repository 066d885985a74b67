"""The life of a job of any kind: accepted, queued for cores, run, and concluded."""

import logging
import shutil
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from nestling.local.messages import Document, ServiceError, as_service_error, disk_is_full, invalid
from nestling.local.sagemaker.catalogue import Operation
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.container import cores
from nestling.local.sagemaker.kinds import COMPILATION, TRAINING, Kind
from nestling.local.sagemaker.schema import accept_only

_MOST_INSTANCES = 8


def check_quota(instances: int, use: str) -> None:
    """In SageMaker's own words, from which a caller tells whether waiting can help."""
    if instances > _MOST_INSTANCES:
        raise ServiceError(
            "ResourceLimitExceeded",
            f"The laptop's limit for one {use} is {_MOST_INSTANCES} Instances, with current utilization of 0 "
            f"Instances and a request delta of {instances} Instances.",
        )


_LONGEST_REASON = 1024
_ACTIVE = ("INPROGRESS", "STOPPING")

log = logging.getLogger(__name__)


class JobFailed(Exception):
    """The message is the job's FailureReason."""


class JobStopped(Exception):
    """The message is a training job's SecondaryStatus."""


class LocalJob:
    """A job that is queued or running."""

    def __init__(self, cloud: Cloud, kind: Kind, record: Document) -> None:
        self.cloud, self.kind, self.record = cloud, kind, record
        self.name: str = record[kind.name_field]
        self.folder = cloud.work / uuid.uuid4().hex[:12]
        self.stopping = threading.Event()
        self.finished = threading.Event()
        self.results: Document = {}  # Recorded together with the final status.
        self.metrics: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def update(self, **changes: Any) -> None:
        self.record = self.cloud.records.update(self.kind, self.name, **changes)

    def enter(self, secondary_status: str) -> None:
        with self.cloud.records.transaction():
            self.update(**_transition(self.cloud.records.get(self.kind, self.name), secondary_status))


@dataclass(frozen=True)
class JobType:
    kind: Kind
    accepted: str
    admit: Callable[[Cloud, Document], Document]  # Checks a request, and returns more fields for its record.
    hosts: Callable[[Document], int]
    run: Callable[[LocalJob], None]
    start_field: str | None
    end_field: str


def _transition(record: Document, status: str) -> Document:
    now = time.time()
    earlier = [{"EndTime": now, **step} for step in record.get("SecondaryStatusTransitions", [])]
    return {
        "SecondaryStatus": status,
        "SecondaryStatusTransitions": [*earlier, {"Status": status, "StartTime": now}],
    }


def _status(kind: Kind, word: str) -> Document:
    return {kind.status_field: word.upper() if kind is COMPILATION else word}


class _Cores:
    """First come, first served; a host takes a core, and a job with more hosts than cores takes them all."""

    def __init__(self) -> None:
        self._free = self._all = cores()
        self._queue: deque[LocalJob] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def taken(self, job: LocalJob, hosts: int) -> Iterator[None]:
        needed = min(hosts, self._all)
        with self._changed:
            self._queue.append(job)
            self._changed.wait_for(
                lambda: (
                    job.stopping.is_set() or not needed or (self._queue[0] is job and self._free >= needed)
                )
            )
            self._queue.remove(job)
            self._free -= needed
            self._changed.notify_all()
        try:
            if job.stopping.is_set():
                raise JobStopped("Stopped")
            yield
        finally:
            with self._changed:
                self._free += needed
                self._changed.notify_all()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


class JobService:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._cores = _Cores()
        self._types: dict[Kind, JobType] = {}
        self._live: dict[str, LocalJob] = {}

    def offer(self, job_type: JobType) -> dict[str, Operation]:
        kind = job_type.kind
        self._types[kind] = job_type
        return {
            f"Create{kind.name}": lambda request: self.create(kind, request).record,
            f"Stop{kind.name}": partial(self._stop, kind),
        }

    def admit(self, kind: Kind, request: Document) -> Document:
        job_type = self._types[kind]
        accept_only(request, job_type.accepted)
        fields = job_type.admit(self._cloud, request)
        check_quota(job_type.hosts(request), "job")
        return {**request, **fields, **_status(kind, "InProgress")}

    def create(self, kind: Kind, request: Document, **extra: Any) -> LocalJob:
        fields = self.admit(kind, request) | extra
        with self._cloud.records.transaction():
            record = self._cloud.records.create(kind, request[kind.name_field], fields)
            job = self._live[record[kind.arn_field]] = LocalJob(self._cloud, kind, record)
        self._cloud.announce(kind, record)
        threading.Thread(target=self._live_through, args=(job,), daemon=True).start()
        return job

    def stop(self, job: LocalJob) -> None:
        with self._cloud.records.transaction():
            if self._cloud.records.get(job.kind, job.name)[job.kind.status_field].upper() in _ACTIVE:
                job.update(**_status(job.kind, "Stopping"))
                job.stopping.set()
        self._cores.wake()

    def live(self, arn: str) -> LocalJob | None:
        return self._live.get(arn)

    def recover(self) -> None:
        """Fail the jobs whose processes died with an earlier daemon."""
        reason = "InternalServerError: the local stack stopped while the job was running. Try again."
        for kind in self._types:
            for record in self._cloud.records.all(kind):
                if record[kind.status_field].upper() in _ACTIVE and not self.live(record[kind.arn_field]):
                    self._conclude(LocalJob(self._cloud, kind, record), "Failed", reason)

    def _stop(self, kind: Kind, request: Document) -> Document:
        record = self._cloud.records.get(kind, request[kind.name_field])
        if not (job := self.live(record[kind.arn_field])):
            raise invalid(
                f"The request was rejected because the job is in status {record[kind.status_field]}."
            )
        self.stop(job)
        return {}

    def _live_through(self, job: LocalJob) -> None:
        status, detail = self._run(job)
        shutil.rmtree(job.folder, ignore_errors=True)
        self._cloud.monitoring.flush()
        self._conclude(job, status, detail)
        del self._live[job.record[job.kind.arn_field]]
        job.finished.set()

    def _run(self, job: LocalJob) -> tuple[str, str]:
        job_type = self._types[job.kind]
        try:
            with self._cores.taken(job, job_type.hosts(job.record)):
                if job_type.start_field:
                    job.update(**{job_type.start_field: time.time()})
                self._cloud.require_room()
                try:
                    job_type.run(job)
                except JobFailed:
                    # A program that finds no room may have none to say so in, either.
                    self._cloud.require_room()
                    raise
        except JobStopped as stop:
            return "Stopped", str(stop)
        except JobFailed as failure:
            return "Failed", str(failure)
        except ServiceError as error:
            return "Failed", f"ClientError: {error.message}"
        except Exception as error:
            if disk_is_full(error):
                # Not an InternalServerError, which callers try again.
                job.results.pop("ExitMessage", None)
                return "Failed", f"ClientError: {as_service_error(error).message}"
            log.exception("%s %s failed", job.kind.name, job.name)
            return "Failed", f"InternalServerError: {as_service_error(error).message}"
        return "Completed", ""

    def _conclude(self, job: LocalJob, status: str, detail: str) -> None:
        now = time.time()
        changes = {**job.results, **_status(job.kind, status), self._types[job.kind].end_field: now}
        if status == "Failed":
            changes["FailureReason"] = detail[:_LONGEST_REASON]
        if job.kind is TRAINING:
            changes |= _transition(job.record, detail if status == "Stopped" else status)
            if started := job.record.get("TrainingStartTime"):
                seconds = max(round(now - started), 1)
                changes |= {"TrainingTimeInSeconds": seconds, "BillableTimeInSeconds": seconds}
        job.record = self._cloud.conclude(job.kind, job.name, **changes)
        self._cloud.announce(job.kind, job.record)
