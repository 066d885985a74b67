"""Training jobs."""

import math
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import regex

from nestling.local.messages import Document, invalid, unsupported
from nestling.local.sagemaker import storage, toolkit
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.container import Container, ProcessGroup, check_path
from nestling.local.sagemaker.jobs import (
    Hosts,
    JobFailed,
    JobHost,
    JobStopped,
    JobType,
    LocalJob,
    describe_exit,
    host_names,
)
from nestling.local.sagemaker.records import TRAINING
from nestling.local.sagemaker.schema import choose
from nestling.local.sagemaker.storage import Mirror, check_source, join, split


def check_metrics(request: Document) -> None:
    for definition in request["AlgorithmSpecification"].get("MetricDefinitions", []):
        with suppress(regex.error):
            if regex.compile(definition["Regex"]).groups:
                continue
        raise invalid(f"The Regex of metric {definition['Name']} must be valid and capture one group.")


def metric_reader(job: LocalJob) -> Callable[[str], None]:
    definitions = job.record["AlgorithmSpecification"].get("MetricDefinitions", [])
    patterns = {each["Name"]: regex.compile(each["Regex"]) for each in definitions}

    def read(line: str) -> None:
        for name, pattern in patterns.items():
            with suppress(TimeoutError, TypeError, ValueError):
                if (found := pattern.search(line, timeout=1)) and math.isfinite(value := float(found[1])):
                    job.metrics[name].append((time.time(), value))
                    job.cloud.monitoring.measure(
                        "/aws/sagemaker/TrainingJobs", {"TrainingJobName": job.name}, {name: value}
                    )

    return read


_ACCEPTED = """
    TrainingJobName RoleArn Tags Environment HyperParameters StoppingCondition OutputDataConfig VpcConfig
    EnableInterContainerTrafficEncryption EnableManagedSpotTraining CheckpointConfig TensorBoardOutputConfig
    ProfilerConfig.DisableProfiler RetryStrategy
    AlgorithmSpecification.TrainingImage AlgorithmSpecification.TrainingInputMode
    AlgorithmSpecification.MetricDefinitions AlgorithmSpecification.EnableSageMakerMetricsTimeSeries
    AlgorithmSpecification.ContainerEntrypoint AlgorithmSpecification.ContainerArguments
    ResourceConfig.InstanceType ResourceConfig.InstanceCount ResourceConfig.VolumeSizeInGB
    ResourceConfig.VolumeKmsKeyId ResourceConfig.KeepAlivePeriodInSeconds
    InputDataConfig.ChannelName InputDataConfig.ContentType InputDataConfig.InputMode
    InputDataConfig.CompressionType InputDataConfig.RecordWrapperType
    InputDataConfig.DataSource.S3DataSource.S3Uri InputDataConfig.DataSource.S3DataSource.S3DataType
    InputDataConfig.DataSource.S3DataSource.S3DataDistributionType
"""
_OTHER_LAUNCHERS = ("mpi", "parameter_server", "distributed_dataparallel", "pytorch_ddp", "torch_distributed")
_CHECKPOINTS = "/opt/ml/checkpoints"
_TENSORBOARD = "/opt/ml/output/tensorboard"
_SPOT_SIGNALS = (-signal.SIGKILL, -signal.SIGTERM)
_MOST_INTERRUPTIONS = 5


def _count(request: Document) -> int:
    return int(request["ResourceConfig"].get("InstanceCount") or 1)


def _admit(cloud: Cloud, request: Document) -> Document:
    cloud.require_role(request["RoleArn"])
    if "InstanceType" not in request.get("ResourceConfig", {}) or "AlgorithmSpecification" not in request:
        raise invalid("A training job needs AlgorithmSpecification and ResourceConfig.InstanceType.")
    _check_program(request)
    _check_data(request)
    check_metrics(request)
    limits = {"MaxRuntimeInSeconds": 86_400, **request.get("StoppingCondition", {})}
    spot, wait = request.get("EnableManagedSpotTraining", False), limits.get("MaxWaitTimeInSeconds", 0)
    if wait < limits["MaxRuntimeInSeconds"] if spot else wait:
        raise invalid(
            "MaxWaitTimeInSeconds is for managed spot training, which needs it >= MaxRuntimeInSeconds."
        )
    if spot and request["ResourceConfig"].get("KeepAlivePeriodInSeconds"):
        raise invalid("KeepAlivePeriodInSeconds cannot be used with managed spot training.")
    return {
        "StoppingCondition": limits,
        "SecondaryStatus": "Pending",
        "ModelArtifacts": {"S3ModelArtifacts": _artifact_uri(request, "model")},
    }


def _check_program(request: Document) -> None:
    given = toolkit.hyperparameters(request)
    for launcher in _OTHER_LAUNCHERS:
        if given.get(f"sagemaker_{launcher}_enabled"):
            raise unsupported(f"sagemaker_{launcher}_enabled", "Use MultiWorkerMirroredStrategy.")
    if "ContainerEntrypoint" in request["AlgorithmSpecification"]:
        return
    if not all(
        isinstance(given.get(name), str) for name in ("sagemaker_program", "sagemaker_submit_directory")
    ):
        raise unsupported(
            "an image's own training program",
            "Give ContainerEntrypoint, or both sagemaker_program and sagemaker_submit_directory.",
        )
    split(given["sagemaker_submit_directory"])


def _check_data(request: Document) -> None:
    choose(request["AlgorithmSpecification"], "TrainingInputMode", "File", "FastFile")
    choose(request["OutputDataConfig"], "CompressionType", "GZIP")
    split(request["OutputDataConfig"]["S3OutputPath"])
    for channel in request.get("InputDataConfig", []):
        if "S3DataSource" not in channel["DataSource"] or not channel["ChannelName"].strip("."):
            raise invalid(f"Channel {channel['ChannelName']} needs a proper name and an S3DataSource.")
        check_source(channel["DataSource"]["S3DataSource"])
        choose(channel, "InputMode", "File", "FastFile")
        choose(channel, "CompressionType", "None")
        choose(channel, "RecordWrapperType", "None")
    for config in ("CheckpointConfig", "TensorBoardOutputConfig"):
        check_path(request.get(config, {}).get("LocalPath", _CHECKPOINTS))


def _artifact_uri(record: Document, name: str) -> str:
    return join(
        record["OutputDataConfig"]["S3OutputPath"], record["TrainingJobName"], "output", f"{name}.tar.gz"
    )


class _Training:
    def __init__(self, job: LocalJob) -> None:
        self._job, self._storage, self._role = job, job.cloud.storage, job.record["RoleArn"]
        self._algorithm = job.record["AlgorithmSpecification"]
        self._names = host_names(_count(job.record))
        self._script_mode = "ContainerEntrypoint" not in self._algorithm
        # The toolkit stands between SageMaker and a script, and does not pass SIGTERM on.
        self._hosts = Hosts(job, notice=not self._script_mode)
        self._complaints: dict[str, toolkit.ScriptFailure] = {}
        self._containers: list[Container] = []

    def run(self) -> None:
        try:
            failed = self._attempt()
            for _ in range(_MOST_INTERRUPTIONS if self._job.record.get("EnableManagedSpotTraining") else 0):
                if not failed or failed.process.exit_code not in _SPOT_SIGNALS:
                    break
                self._job.enter("Interrupted")
                shutil.rmtree(self._job.folder)
                failed = self._attempt()
        except JobStopped:
            self._upload(model=True)
            raise
        self._upload(model=not failed)
        if failed:
            raise JobFailed(f"AlgorithmError: {self._reason(failed)}, {describe_exit(failed.process)}")

    def _reason(self, failed: JobHost) -> str:
        if (own := failed.container.note("output/failure")) or not self._script_mode:
            return own or failed.process.last_words()
        script = toolkit.hyperparameters(self._job.record)["sagemaker_program"]
        return self._complaints[failed.name].reason(failed.process.exit_code, script)

    def _attempt(self) -> JobHost | None:
        self._job.enter("Downloading")
        self._containers = [self._hosts.container(name) for name in self._names]
        mirrors = [mirror for container in self._containers for mirror in self._stage(container)]
        workers = toolkit.cluster(self._job.record, len(self._names))
        self._job.enter("Training")
        try:
            with self._hosts.running():
                for container in self._containers:
                    self._hosts.add(container, self._start(container, workers))
                return self._hosts.wait(mirrors)
        finally:
            self._job.results["FinalMetricDataList"] = [
                {"MetricName": name, "Timestamp": series[-1][0], "Value": series[-1][1]}
                for name, series in self._job.metrics.items()
            ]
            for mirror in mirrors:
                mirror.sync()

    def _stage(self, container: Container) -> list[Mirror]:
        record, name = self._job.record, container.root.name
        for folder in ("model", "output/data", "output/intermediate"):
            (container.root / folder).mkdir(parents=True)
        container.write_json("input/config/hyperparameters.json", record.get("HyperParameters", {}))
        container.write_json("input/config/inputdataconfig.json", toolkit.input_config(record))
        container.write_json(
            "input/config/resourceconfig.json", toolkit.resource_config(record, name, self._names)
        )
        for channel in record.get("InputDataConfig", []):
            source, into = (
                channel["DataSource"]["S3DataSource"],
                container.root / "input/data" / channel["ChannelName"],
            )
            self._storage.stage(self._role, source, into, self._names.index(name), len(self._names))
        if self._script_mode:
            code = toolkit.hyperparameters(record)["sagemaker_submit_directory"]
            self._storage.unpack(self._role, code, container.path(toolkit.CODE))
        mirrors = []
        if config := record.get("CheckpointConfig"):
            into = container.path(config.get("LocalPath", _CHECKPOINTS))
            self._storage.download(
                self._role, self._storage.under(self._role, join(config["S3Uri"], "")), into
            )
            mirrors.append(Mirror(self._storage, self._role, into, config["S3Uri"], deletes=True))
        if config := record.get("TensorBoardOutputConfig"):
            uri = join(config["S3OutputPath"], self._job.name, "tensorboard-output")
            mirrors.append(
                Mirror(self._storage, self._role, container.path(config.get("LocalPath", _TENSORBOARD)), uri)
            )
        return mirrors

    def _start(self, container: Container, workers: list[str]) -> ProcessGroup:
        record = self._job.record
        variables = {
            "TRAINING_JOB_NAME": self._job.name,
            "TRAINING_JOB_ARN": record["TrainingJobArn"],
            **record.get("Environment", {}),
        }
        read_metrics = metric_reader(self._job)
        if entrypoint := self._algorithm.get("ContainerEntrypoint"):
            command = [*entrypoint, *self._algorithm.get("ContainerArguments", [])]
            return container.start(command, variables, read_metrics)
        complaint = self._complaints[container.root.name] = toolkit.ScriptFailure()

        def read(line: str) -> None:
            read_metrics(line)
            complaint.hear(line)

        command, script_mode = toolkit.launch(record, container, self._names, workers)
        return container.start(command, variables | script_mode, read, cwd=container.path(toolkit.CODE))

    def _upload(self, model: bool) -> None:
        self._job.enter("Uploading")
        for name, inside in {"output": "output/data", **({"model": "model"} if model else {})}.items():
            folders = [container.root / inside for container in self._containers]
            if any(any(folder.glob("*")) for folder in folders):
                archive = storage.pack(folders, self._job.folder / f"{name}.tar.gz")
                self._storage.upload(self._role, archive, _artifact_uri(self._job.record, name))


TRAINING_JOBS = JobType(
    TRAINING,
    _ACCEPTED,
    _admit,
    _count,
    lambda job: _Training(job).run(),
    "TrainingStartTime",
    "TrainingEndTime",
)
