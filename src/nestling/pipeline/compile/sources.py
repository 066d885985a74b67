"""Fetching the model that a training job's name, an S3 URI or a path stands for."""

import gzip
import re
import shutil
import tarfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from nestling.aws.bucket import Bucket
from nestling.core.errors import ConflictError, InputError, NotFoundError
from nestling.core.runs.steps import JobRef
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.services import Services

_JOB_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9-]{0,62}")
_TRAINING_IMAGE = re.compile(r"(tensorflow|pytorch|mxnet)(?:-training)?:(\d+\.\d+)")


@dataclass(frozen=True)
class Artifact:
    folder: Path
    versions: dict[str, str] = field(default_factory=dict)
    """The version of the framework that trained it, if its job's image tells."""

    @property
    def files(self) -> list[str]:
        return [path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file()]


def fetch(services: Services, source: str, scratch: Path) -> Artifact:
    if source.startswith("s3://"):
        return Artifact(_unpack(_download(services, source, scratch), scratch / "model", source))
    if (path := Path(source)).is_dir():
        return Artifact(path)
    if path.is_file():
        return Artifact(_unpack(path, scratch / "model", source))
    job = _JOB_NAME.fullmatch(source) and services.jobs.state(JobRef(kind="training", name=source))
    if not job:
        raise NotFoundError(
            f"There is no training job or file called {source!r}. `nestling logs RUN` names a run's jobs."
        )
    if job.status != "completed":
        raise ConflictError(
            f"Training job {source} has no model, as it is {job.status}. {job.reason}".strip()
        )
    uri = job.description["ModelArtifacts"]["S3ModelArtifacts"]
    image = job.description["AlgorithmSpecification"].get("TrainingImage", "")
    folder = _unpack(_download(services, uri, scratch), scratch / "model", uri)
    return Artifact(folder, dict(_TRAINING_IMAGE.findall(image)))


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
