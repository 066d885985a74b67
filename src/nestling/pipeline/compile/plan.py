"""What `nestling compile` does before any paid job: it fetches the model, and refuses what cannot work."""

import gzip
import re
import shutil
import tarfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from nestling.aws.bucket import Bucket
from nestling.core.errors import ConflictError, InputError, NotFoundError
from nestling.core.models.neo import Target
from nestling.core.runs.steps import JobRef
from nestling.core.settings import Layer, Settings, flatten, merge, resolve
from nestling.core.storage.layout import S3Uri
from nestling.core.storage.sandbox import kept_copy
from nestling.pipeline.services import Services

if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef

MODEL_FILE, CARD_FILE = "model.onnx", "model.json"
_ENDPOINT_SETTINGS = ("instance_type", "instances", "serverless_memory_mb", "serverless_concurrency")


@dataclass(frozen=True)
class Hosting:
    """With neither `ours` nor `image`, the image is the one that Neo names."""

    ours: bool
    image: str | None = None

    def container(self, artifact: str, neo_image: str | None) -> "ContainerDefinitionTypeDef":
        """For an image other than ours, which finds the user's own handler inside the artifact."""
        if not (image := self.image or neo_image):
            raise InputError(f"The compiler named no image to serve {artifact} with. Add --image.")
        handler = {"SAGEMAKER_PROGRAM": "inference.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}
        return {"Image": image, "ModelDataUrl": artifact, "Environment": handler}


def settings_for(target: Target | None, overrides: Layer) -> Settings:
    for key in flatten(overrides):
        section, _, name = key.partition(".")
        if key == "release.target" or not (
            section == "release" or (name in _ENDPOINT_SETTINGS and section == "endpoint")
        ):
            raise InputError(
                f"{key} does nothing here. Besides --target, --set takes the release settings, "
                f"and endpoint's {', '.join(_ENDPOINT_SETTINGS)}."
            )
    fitting = target and target.instance_type
    settings = resolve(merge({"endpoint": {"instance_type": fitting}} if fitting else {}, overrides))
    if fitting and settings.endpoint.instance_type.split(".")[1] != fitting.split(".")[1]:
        raise InputError(
            f"endpoint.instance_type is {settings.endpoint.instance_type}, and the model is compiled for "
            f"another processor. Use {fitting} or a larger one, or change --target."
        )
    return settings


def hosting_for(framework: str, files: list[str], target: Target | None, image: str | None) -> Hosting:
    if target and not target.instance_type:
        raise InputError(f"SageMaker hosts nothing for {target.name}. Leave out --deploy, and add -o FILE.")
    if image or (target and framework != "onnx"):
        return Hosting(ours=False, image=image)
    if framework != "onnx":
        raise InputError(f"nestling serves only ONNX. Add --image, naming an image that serves {framework}.")
    if not {MODEL_FILE, CARD_FILE} <= set(files):
        raise InputError(
            f"To serve a model, nestling needs {MODEL_FILE}, and a {CARD_FILE} with its classes and "
            "preprocessing. Add that, or leave out --deploy, or serve it yourself with --image."
        )
    if target and target.family != "CPU":
        raise InputError(
            f"nestling's serving code runs on x86 processors, and {target.name} is a {target.family} target. "
            "Use --target ml_c5, or serve it yourself with --image."
        )
    return Hosting(ours=True)


_JOB_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9-]{0,62}")
_TRAINING_IMAGE = re.compile(r"(tensorflow|pytorch|mxnet)(?:-training)?:(\d+\.\d+)")


@dataclass(frozen=True)
class FetchedModel:
    folder: Path
    versions: dict[str, str] = field(default_factory=dict)
    """The version of the framework that trained it, if its job's image tells."""

    @property
    def files(self) -> list[str]:
        return [path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file()]


def fetch(services: Services, source: str, scratch: Path) -> FetchedModel:
    if source.startswith("s3://"):
        return FetchedModel(_unpack(_download(services, source, scratch), scratch / "model", source))
    if (path := Path(source)).is_dir():
        return FetchedModel(path)
    if path.is_file():
        return FetchedModel(_unpack(path, scratch / "model", source))
    job = _JOB_NAME.fullmatch(source) and services.jobs.state(JobRef(kind="training", name=source))
    if not job:
        raise NotFoundError(
            f"There is no training job or file called {source!r}. `nestling logs RUN` names a run's jobs."
        )
    if job.status != "completed":
        raise ConflictError(
            f"Training job {source} has no model, as it is {job.status}. {job.reason}".strip()
        )
    uri = kept_copy(job.description["ModelArtifacts"]["S3ModelArtifacts"])
    image = job.description["AlgorithmSpecification"].get("TrainingImage", "")
    folder = _unpack(_download(services, uri, scratch), scratch / "model", uri)
    return FetchedModel(folder, dict(_TRAINING_IMAGE.findall(image)))


def pack(folder: Path, archive: Path) -> Path:
    # Weights do not compress.
    with tarfile.open(archive, "w:gz", compresslevel=0, dereference=True) as packed:
        for path in sorted(folder.iterdir()):
            packed.add(path, path.name)
    return archive


def _download(services: Services, uri: str, scratch: Path) -> Path:
    name, key = S3Uri.parse(uri)
    bucket = Bucket(services.clients, name)
    if not key or key.endswith("/") or not bucket.head(key):
        raise NotFoundError(
            f"{uri} is not an object. Name the model's file, such as .../output/model.tar.gz."
        )
    (scratch / "download").mkdir()
    return bucket.download(key, scratch / "download" / Path(key).name)


def _unpack(path: Path, folder: Path, where: str) -> Path:
    folder.mkdir()
    if not path.name.endswith((".tar.gz", ".tgz")):
        shutil.copyfile(path, folder / path.name)
        return folder
    try:
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{where} cannot be unpacked: {error}") from error
    return folder
