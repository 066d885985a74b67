"""SageMaker jobs of every kind: creating and stopping them, their state, and their logs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from botocore.exceptions import ClientError

from nestling.aws.clients import (
    Clients,
    is_denied,
    is_missing,
    is_not_in_region,
    unless_duplicate,
    unless_missing,
)
from nestling.core.runs.steps import Failure, JobKind, JobRef


class _Api(NamedTuple):
    operation: str
    field: str
    log_group: str


# What TensorFlow's C++ prints as it starts, before any setting can quieten it.
_NOISE = re.compile(r"WARNING: All log messages before absl|[IWE]\d{4} [\d:.]+ +\d+ \S+\.(cc|h):\d+\]|\s*$")
_APIS: dict[JobKind, _Api] = {
    "processing": _Api("processing_job", "ProcessingJob", "ProcessingJobs"),
    "training": _Api("training_job", "TrainingJob", "TrainingJobs"),
    "tuning": _Api("hyper_parameter_tuning_job", "HyperParameterTuningJob", "TrainingJobs"),
    "transform": _Api("transform_job", "TransformJob", "TransformJobs"),
    "compilation": _Api("compilation_job", "CompilationJob", "CompilationJobs"),
}


@dataclass(frozen=True)
class JobState:
    status: Literal["running", "completed", "failed"]
    reason: str
    description: dict[str, Any]
    """Empty if SageMaker would not describe the job."""

    @property
    def failure(self) -> Failure:
        return Failure.of_job(self.description.get("FailureReason", ""), self.reason)


class Jobs:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def create(self, kind: JobKind, request: dict[str, Any]) -> None:
        """Only one job ever has a name, so creating it twice starts it once."""
        with unless_duplicate():
            getattr(self._clients["sagemaker"], f"create_{_APIS[kind].operation}")(**request)

    def state(self, job: JobRef) -> JobState | None:
        """None if there is no such job. Where Neo cannot be used, every compilation has failed."""
        try:
            found = self._call("describe", job)
        except ClientError as error:
            if job.kind == "compilation" and (is_not_in_region(error) or is_denied(error)):
                return JobState("failed", f"Neo cannot be used in this account or region. {error}", {})
            if is_missing(error):
                return None
            raise
        status = found[f"{_APIS[job.kind].field}Status"].lower()
        if status == "completed":
            return JobState("completed", "", found)
        if status == "stopped":
            return JobState("failed", "The job was stopped, by a person or by its max_minutes.", found)
        if status == "failed":
            reason = found.get("ExitMessage") or found.get("FailureReason") or "It gave no reason."
            return JobState("failed", reason, found)
        return JobState("running", "", found)

    def stop(self, job: JobRef) -> None:
        try:
            self._call("stop", job)
        except ClientError:
            # SageMaker refuses to stop a job that has ended or never began, which is as good as stopped.
            state = self.state(job)
            if state and state.status == "running" and "Stopping" not in state.description.values():
                raise

    def log(self, job: JobRef) -> Iterator[str]:
        """Everything that the job printed, host by host."""
        for stream in self._streams(job):
            token: dict[str, Any] = {}
            while True:
                page = self._clients["logs"].get_log_events(**stream, startFromHead=True, **token)
                yield from (event["message"] for event in page["events"])
                if page["nextForwardToken"] == token.get("nextToken"):
                    break
                token = {"nextToken": page["nextForwardToken"]}

    def tail(self, job: JobRef, lines: int) -> list[str]:
        """The end of what the job's last host, or last trial, printed."""
        found: list[str] = []
        for stream in self._streams(job)[-1:]:
            token: dict[str, Any] = {}
            # Any page may be short or empty. Only a token that comes back unchanged marks the start.
            while len(found) < lines:
                page = self._clients["logs"].get_log_events(**stream, limit=lines - len(found), **token)
                found[:0] = (event["message"] for event in page["events"])
                if page["nextBackwardToken"] == token.get("nextToken"):
                    break
                token = {"nextToken": page["nextBackwardToken"]}
        return found

    def doing(self, job: JobRef) -> str:
        """The last line that it printed for people to read."""
        lines = (line for event in reversed(self.tail(job, 10)) for line in reversed(event.splitlines()))
        return next((line.strip() for line in lines if not _NOISE.match(line)), "")

    def trials(self, job: JobRef) -> list[JobRef]:
        """Those of a tuning job that have printed anything, in the order that they began."""
        streams = self._streams(job) if job.kind == "tuning" else []
        names = {stream["logStreamName"].partition("/")[0] for stream in streams}
        return [JobRef(kind="training", name=name) for name in sorted(names)]

    def _streams(self, job: JobRef) -> list[dict[str, Any]]:
        group = f"/aws/sagemaker/{_APIS[job.kind].log_group}"
        # A tuning job's streams are its trials', whose names go on from its own.
        prefix = job.name + {"tuning": "-", "compilation": ""}.get(job.kind, "/")
        with unless_missing():
            found = self._clients.pages(
                "logs", "describe_log_streams", "logStreams", logGroupName=group, logStreamNamePrefix=prefix
            )
            return [{"logGroupName": group, "logStreamName": stream["logStreamName"]} for stream in found]
        return []

    def _call(self, verb: str, job: JobRef) -> dict[str, Any]:
        api = _APIS[job.kind]
        call = getattr(self._clients["sagemaker"], f"{verb}_{api.operation}")
        return dict(call(**{f"{api.field}Name": job.name}))
