"""Watches over the processes of one job until they finish, one fails, or the job must stop."""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import psutil

from nestling.local.sagemaker.container import Container, ProcessGroup
from nestling.local.sagemaker.jobs import JobStopped, LocalJob
from nestling.local.sagemaker.storage import Mirror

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
