"""The requests that create SageMaker jobs and models, with what the stack adds to each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nestling.aws.stack import Stack
from nestling.core.runs.tracking import STACK_URI_VARIABLE
from nestling.core.settings.schema import ReleaseSettings
from nestling.core.settings.sections import JobSettings
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.jobs.code import ARCHIVE, JOBS, SERVING

if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef

Request = dict[str, Any]
PROCESSING = "/opt/ml/processing"
METRICS = (
    "train:loss",
    "train:accuracy",
    "validation:loss",
    "validation:accuracy",
    "validation:balanced_accuracy",
)


def metric_definition(name: str) -> Request:
    return {"Name": name, "Regex": f"{name}=([0-9.eE+-]+)"}


@dataclass(frozen=True)
class Requests:
    stack: Stack
    project: str
    code: str
    """The prefix that `code.publish` returned."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Added to each processing and training job's variables."""

    def uri(self, key: str) -> str:
        return str(S3Uri(self.stack.bucket, key))

    def processing(
        self,
        name: str,
        module: str,
        job: JobSettings,
        *,
        arguments: Sequence[str] = (),
        inputs: Mapping[str, str] | None = None,
        outputs: Mapping[str, str] | None = None,
        instances: int = 1,
        serving: bool = False,
    ) -> Request:
        """A job that runs `module`'s main(). Each input and output is passed to it as `--<name> FOLDER`."""
        stack, inputs, outputs = self.stack, dict(inputs or {}), dict(outputs or {})
        folders = [part for key in inputs | outputs for part in (f"--{key}", f"{PROCESSING}/{key}")]
        inputs |= {"code": self.uri(self.code + (SERVING if serving else JOBS))} | self._wheels()
        request: Request = {
            "ProcessingJobName": name,
            "RoleArn": stack.job_role,
            "AppSpecification": {
                "ImageUri": stack.serving_image if serving else stack.training_image(job.instance_type),
                "ContainerEntrypoint": ["python3", f"{PROCESSING}/code/bootstrap.py", module],
                "ContainerArguments": [*arguments, *folders],
            },
            "Environment": {
                "NESTLING_EXIT_MESSAGE": "/opt/ml/output/message",
                "NESTLING_HOSTS": "/opt/ml/config/resourceconfig.json",
                **self._environment(wheels=f"{PROCESSING}/wheels"),
                **self.environment,
            },
            "ProcessingInputs": [_processing_input(key, uri) for key, uri in inputs.items()],
            "ProcessingResources": {"ClusterConfig": self._cluster(job, instances)},
            "StoppingCondition": {"MaxRuntimeInSeconds": job.max_minutes * 60},
            "Tags": stack.tags(self.project),
        }
        if outputs:
            listed = [_processing_output(key, uri) for key, uri in outputs.items()]
            request["ProcessingOutputConfig"] = {"Outputs": listed, **stack.encryption("KmsKeyId")}
        if stack.network:
            request["NetworkConfig"] = stack.network
        return request

    def training(
        self,
        name: str,
        job: JobSettings,
        *,
        channels: Mapping[str, str],
        output: str,
        hyperparameters: Mapping[str, str] | None = None,
        instances: int = 1,
    ) -> Request:
        stack = self.stack
        return {
            "TrainingJobName": name,
            "RoleArn": stack.job_role,
            "AlgorithmSpecification": {
                "TrainingImage": stack.training_image(job.instance_type),
                "TrainingInputMode": "File",
                "MetricDefinitions": [metric_definition(name) for name in METRICS],
            },
            "HyperParameters": {
                "sagemaker_program": "train.py",
                "sagemaker_submit_directory": self.uri(self.code + JOBS + ARCHIVE),
                **(hyperparameters or {}),
            },
            "Environment": self.training_environment(),
            "InputDataConfig": [channel(key, uri) for key, uri in {**channels, **self._wheels()}.items()],
            "OutputDataConfig": {"S3OutputPath": output, **stack.encryption("KmsKeyId")},
            "ResourceConfig": self._cluster(job, instances),
            "StoppingCondition": {"MaxRuntimeInSeconds": job.max_minutes * 60},
            "Tags": stack.tags(self.project),
            **stack.network,
        }

    def training_environment(self) -> dict[str, str]:
        """Nothing here may vary between runs, since a warm start must have its parents' variables."""
        return {
            **self._environment(wheels="/opt/ml/input/data/wheels"),
            "MLFLOW_DISABLE_TELEMETRY": "true",
            **({STACK_URI_VARIABLE: self.stack.mlflow_uri} if self.stack.mlflow_uri else {}),
            **self.environment,
        }

    def compilation(
        self, name: str, job: ReleaseSettings, *, source: Request, target: Request, output: str
    ) -> Request:
        """`source` is Neo's InputConfig, and `target` the hardware's part of its OutputConfig."""
        # Neo has no such option for a CPU, and would refuse one. A tag asks any compiler that has.
        precision = [{"Key": "precision", "Value": "int8"}] if job.tolerates_int8 else []
        return {
            "CompilationJobName": name,
            "RoleArn": self.stack.job_role,
            "InputConfig": source,
            "OutputConfig": {"S3OutputLocation": output, **target, **self.stack.encryption("KmsKeyId")},
            "StoppingCondition": {"MaxRuntimeInSeconds": job.max_minutes * 60},
            "Tags": [*self.stack.tags(self.project), *precision],
            **self.stack.network,
        }

    def container(self, artifact: str, version: int | None = None) -> "ContainerDefinitionTypeDef":
        """The serving container, for a model package or a model."""
        return {
            "Image": self.stack.serving_image,
            "ModelDataUrl": artifact,
            "Environment": {
                "SAGEMAKER_PROGRAM": "inference.py",
                "SAGEMAKER_SUBMIT_DIRECTORY": self.uri(self.code + SERVING + ARCHIVE),
                **({"NESTLING_VERSION": str(version)} if version else {}),
                # One worker's threads use every core, and share one copy of the model.
                "SAGEMAKER_MODEL_SERVER_WORKERS": "1",
                # What Verify installed, so that pip finds nothing left to fetch.
                "PYTHONPATH": "/opt/ml/model/packages",
                "PIP_CONFIG_FILE": "/opt/ml/model/packages/pip.conf",
                # To pip, false turns isolation off. The code is then built with the image's own setuptools.
                "PIP_NO_BUILD_ISOLATION": "false",
                "PIP_DISABLE_PIP_VERSION_CHECK": "1",
                **self._environment(wheels="/opt/ml/model/wheels /opt/ml/code/wheels"),
            },
        }

    def _wheels(self) -> dict[str, str]:
        return {"wheels": self.uri(self.stack.wheels)} if self.stack.wheels else {}

    def _environment(self, wheels: str) -> dict[str, str]:
        offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels} if self.stack.wheels else {}
        quiet = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NO_GCE_CHECK": "true"}
        return {"AWS_DEFAULT_REGION": self.stack.region, "TF_CPP_MIN_LOG_LEVEL": "2", **quiet, **offline}

    def _cluster(self, job: JobSettings, instances: int) -> Request:
        return {
            "InstanceType": job.instance_type,
            "InstanceCount": instances,
            "VolumeSizeInGB": job.volume_gb,
            **self.stack.volume_encryption("VolumeKmsKeyId", job.instance_type),
        }


def _processing_input(name: str, uri: str) -> Request:
    source = {"S3Uri": uri, "S3DataType": "S3Prefix", "S3InputMode": "File"}
    return {"InputName": name, "S3Input": source | {"LocalPath": f"{PROCESSING}/{name}"}}


def _processing_output(name: str, uri: str) -> Request:
    target = {"S3Uri": uri, "S3UploadMode": "EndOfJob", "LocalPath": f"{PROCESSING}/{name}"}
    return {"OutputName": name, "S3Output": target}


def channel(name: str, uri: str, kind: str = "S3Prefix") -> Request:
    source = {"S3Uri": uri, "S3DataType": kind, "S3DataDistributionType": "FullyReplicated"}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}
