"""The life of a job of any kind: accepted, queued for cores, run on its hosts, and concluded."""

import logging
import shutil
import signal
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import psutil

from nestling.local.messages import Document, ServiceError, as_service_error, disk_is_full, invalid
from nestling.local.sagemaker.catalogue import Operation
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.container import Container, ProcessGroup, cores
from nestling.local.sagemaker.records import COMPILATION, TRAINING, Kind
from nestling.local.sagemaker.schema import accept_only
from nestling.local.sagemaker.storage import Mirror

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
        self._require_quota(kind, request)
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

    def _require_quota(self, kind: Kind, request: Document) -> None:
        cluster = request.get("ProcessingResources", {}).get("ClusterConfig")
        if hosts := cluster or request.get("ResourceConfig") or request.get("TransformResources"):
            spot = "spot " if request.get("EnableManagedSpotTraining") else ""
            uses = [f"{spot}{kind.name.removesuffix('Job').lower()} job"]
            uses += ["training warm pool"] if hosts.get("KeepAlivePeriodInSeconds") else []
            for use in uses:
                count = self._types[kind].hosts(request)
                self._cloud.account.require_instances(hosts.get("InstanceType", ""), use, count)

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


_POLL_SECONDS = 0.02
_CHORE_SECONDS = 1.0
_GRACE_SECONDS = 10
_DAY = 86_400


def host_names(count: int) -> list[str]:
    return [f"algo-{number}" for number in range(1, count + 1)]


def describe_exit(process: ProcessGroup) -> str:
    code = process.exit_code or 0
    return f"killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code: {code}"


@dataclass
class JobHost:
    name: str
    container: Container
    process: ProcessGroup
    cpu_seconds: float = 0.0
    sampled: float = field(default_factory=time.monotonic)


class Hosts:
    def __init__(self, job: LocalJob, notice: bool = True) -> None:
        """Without `notice`, a job that must stop is killed with no SIGTERM first."""
        self._job, self._notice = job, notice
        self._group = f"/aws/sagemaker/{job.kind.name}s"
        allowed = job.record.get("StoppingCondition", {}).get("MaxRuntimeInSeconds", _DAY)
        self._deadline = time.monotonic() + allowed
        self._hosts: list[JobHost] = []

    def container(self, name: str) -> Container:
        job = self._job
        stream = f"{job.name}/{name}-{int(time.time())}"
        return Container(job.cloud, job.folder / name, job.record["RoleArn"], self._group, stream)

    def add(self, container: Container, process: ProcessGroup) -> None:
        self._hosts.append(JobHost(container.root.name, container, process))

    @contextmanager
    def running(self) -> Iterator[None]:
        """No process that is added inside outlives the block."""
        try:
            yield
        finally:
            with ExitStack() as stack:
                while self._hosts:
                    stack.callback(self._hosts.pop().process.close)

    def wait(self, mirrors: Sequence[Mirror] = ()) -> JobHost | None:
        """The first host to fail, or None when all succeed. Raises JobStopped if the job must stop."""
        chores_due = time.monotonic() + _CHORE_SECONDS
        while True:
            codes = [host.process.exit_code for host in self._hosts]
            if failed := [host for host, code in zip(self._hosts, codes, strict=True) if code]:
                # A host that was killed is the cause, and the others' errors are the effect.
                return min(failed, key=lambda host: host.process.exit_code or 0)
            if None not in codes:
                return None
            if self._job.stopping.wait(_POLL_SECONDS) or time.monotonic() > self._deadline:
                if self._notice:
                    self._give_notice()
                raise JobStopped("Stopped" if self._job.stopping.is_set() else "MaxRuntimeExceeded")
            if time.monotonic() > chores_due:
                for mirror in mirrors:
                    mirror.sync()
                for host in self._hosts:
                    self._sample(host)
                chores_due = time.monotonic() + _CHORE_SECONDS

    def _give_notice(self) -> None:
        for host in self._hosts:
            host.process.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline and any(host.process.exit_code is None for host in self._hosts):
            time.sleep(_POLL_SECONDS)

    def _sample(self, host: JobHost) -> None:
        with suppress(psutil.Error):
            leader = psutil.Process(host.process.pid)
            if not leader.memory_info().rss:  # It has just ended.
                return
            family = [leader, *leader.children(recursive=True)]
            used, now = sum(sum(process.cpu_times()[:4]) for process in family), time.monotonic()
            values = {
                "CPUUtilization": round(100 * max(used - host.cpu_seconds, 0) / (now - host.sampled), 1),
                "MemoryUtilization": round(sum(process.memory_percent() for process in family), 2),
            }
            host.cpu_seconds, host.sampled = used, now
            dimensions = {"Host": f"{self._job.name}/{host.name}"}
            self._job.cloud.monitoring.measure(self._group, dimensions, values, "Percent")
