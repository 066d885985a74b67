"""Transform jobs: each host serves the model as an endpoint would, and is sent its share of the objects."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import BinaryIO

from nestling.local.messages import Document, ServiceError, invalid
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.fleet import Instance, Unhealthy
from nestling.local.sagemaker.jobs import JobFailed, JobStopped, JobType, LocalJob
from nestling.local.sagemaker.records import MODEL, TRANSFORM
from nestling.local.sagemaker.schema import choose
from nestling.local.sagemaker.storage import check_source, join, split

_ACCEPTED = """
    TransformJobName ModelName MaxConcurrentTransforms ModelClientConfig MaxPayloadInMB BatchStrategy
    Environment TransformInput TransformOutput TransformResources Tags
"""
_LOG_GROUP = "/aws/sagemaker/TransformJobs"
_MOST_MEGABYTES = 100


def _count(request: Document) -> int:
    return int(request["TransformResources"]["InstanceCount"])


def _admit(cloud: Cloud, request: Document) -> Document:
    check_source(request["TransformInput"]["DataSource"]["S3DataSource"])
    choose(request["TransformInput"], "SplitType", "None", "Line")
    choose(request["TransformInput"], "CompressionType", "None")
    split(request["TransformOutput"]["S3OutputPath"])
    if request.get("MaxPayloadInMB", 6) * (request.get("MaxConcurrentTransforms") or 1) > _MOST_MEGABYTES:
        raise invalid(f"MaxConcurrentTransforms times MaxPayloadInMB must be at most {_MOST_MEGABYTES}.")
    return {"_Serving": cloud.records.get(MODEL, request["ModelName"])["_Serving"]}


class _Transform:
    def __init__(self, job: LocalJob) -> None:
        self._job, self._storage = job, job.cloud.storage
        self._input, self._output = job.record["TransformInput"], job.record["TransformOutput"]
        self._role = job.record["_Serving"]["Role"]
        self._most = (job.record.get("MaxPayloadInMB", 6) or _MOST_MEGABYTES) << 20

    def run(self) -> None:
        job, serving = self._job, self._job.record["_Serving"]
        objects = list(self._storage.source(self._role, self._input["DataSource"]["S3DataSource"]).items())
        variables = {**serving["Environment"], **job.record.get("Environment", {}), "SAGEMAKER_BATCH": "true"}
        count = min(_count(job.record), len(objects))
        with ExitStack() as stack:
            hosts = []
            for _ in range(count):
                instance = Instance(job.cloud, {**serving, "Environment": variables}, _LOG_GROUP, job.name)
                stack.callback(instance.close)
                pool = stack.enter_context(ThreadPoolExecutor(job.record.get("MaxConcurrentTransforms") or 1))
                hosts.append((instance, pool))
            try:
                for start in [pool.submit(instance.start) for instance, pool in hosts]:
                    start.result()
            except Unhealthy as error:
                raise JobFailed(f"AlgorithmError: the container {error.message}") from error
            work = [
                pool.submit(self._transform, instance, name, uri)
                for number, (instance, pool) in enumerate(hosts)
                for name, uri in objects[number::count]
            ]
        if job.stopping.is_set():
            raise JobStopped("Stopped")
        if faults := [fault for each in work if (fault := each.result())]:
            raise JobFailed(
                f"ClientError: {len(faults)} of {len(work)} objects failed. The first: {faults[0]}"
            )

    def _transform(self, instance: Instance, name: str, uri: str) -> str | None:
        """As on AWS, an object that fails gets no output, and the others go on."""
        if self._job.stopping.is_set():
            return None
        try:
            with self._storage.open(self._role, uri) as file:
                answers = (self._ask(instance, payload) for payload in self._payloads(file))
                self._storage.write(self._role, join(self._output["S3OutputPath"], f"{name}.out"), answers)
        except ServiceError as error:
            fault = f"{uri}: {error.message}"
            self._job.cloud.monitoring.log(_LOG_GROUP, f"{instance.container.log_stream}/data-log", [fault])
            return fault
        return None

    def _payloads(self, file: BinaryIO) -> Iterator[bytes]:
        if self._input.get("SplitType") != "Line":
            yield file.read(self._most + 1)
            return
        single = self._job.record.get("BatchStrategy") == "SingleRecord"
        batch = bytearray()
        for line in file:
            if batch and (single or len(batch) + len(line) > self._most):
                yield bytes(batch)
                batch.clear()
            batch += line
        if batch:
            yield bytes(batch)

    def _ask(self, instance: Instance, payload: bytes) -> bytes:
        if self._job.stopping.is_set():
            raise JobStopped("Stopped")
        if len(payload) > self._most:
            raise invalid("Too much data for max payload size")
        client = self._job.record.get("ModelClientConfig", {})
        wanted = {"content-type": self._input.get("ContentType"), "accept": self._output.get("Accept")}
        headers = {name: value for name, value in wanted.items() if value}
        for _ in range(1 + client.get("InvocationsMaxRetries", 3)):
            answer = instance.invoke(headers, payload, client.get("InvocationsTimeoutInSeconds", 600))
            if 200 <= answer.status < 500:
                break
        if not 200 <= answer.status < 300:
            message = answer.body[:500].decode(errors="replace")
            raise invalid(f"Bad HTTP status received from algorithm: {answer.status} {message}")
        by_line = self._output.get("AssembleWith") == "Line"
        return answer.body + b"\n" if by_line and not answer.body.endswith(b"\n") else answer.body


TRANSFORM_JOBS = JobType(
    TRANSFORM,
    _ACCEPTED,
    _admit,
    _count,
    lambda job: _Transform(job).run(),
    "TransformStartTime",
    "TransformEndTime",
)
