"""Putting a source's images, settings and manifest in the bucket, in that order."""

import hashlib
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import tomli_w

from nestling.aws.bucket import Bucket
from nestling.core.dataset.examples import Example
from nestling.core.errors import InputError
from nestling.core.labels.writing import manifest_line
from nestling.core.models.backbones import WEIGHTS_FILE
from nestling.core.runs.run import FORCE_METADATA, OVERRIDES_METADATA, Upload
from nestling.core.settings import Layer, merge
from nestling.core.storage import layout, names
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import now
from nestling.core.storage.layout import ProjectKeys
from nestling.pipeline.train import scripts

# An uploaded manifest has whole URIs and says what each field is, whatever its source needed.
_AS_WRITTEN = {"attribute": "", "images_root": "", "group": "", "separator": "", "task": "auto"}


def upload_images(
    bucket: Bucket, project: str, examples: list[Example], on_image: Callable[[], object]
) -> list[Example]:
    """The examples with S3 references. Keys hold a digest, so no upload replaces an earlier run's image."""
    prefix = ProjectKeys(project).images
    present = set(bucket.keys(prefix))

    def upload(example: Example) -> Example:
        on_image()
        if example.uri.startswith("s3://"):
            return example
        path = Path(example.uri)
        try:
            key = f"{prefix}{_file_digest(path)}/{path.name}"
        except OSError:
            # The row stays, so that the run's data report lists it, by its line, with the other bad images.
            return replace(example, uri=bucket.uri(f"{prefix}{layout.NOT_FOUND}{path.as_posix()}"))
        if key not in present:
            bucket.upload(key, path)
        return replace(example, uri=bucket.uri(key))

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(upload, examples))


def upload_local_files(bucket: Bucket, layer: Layer) -> Layer:
    """The layer, with each folder that it names on this machine replaced by a copy in the bucket."""
    return _upload_script(bucket, upload_weights(bucket, layer))


def _upload_script(bucket: Bucket, layer: Layer) -> Layer:
    named = layer.get("training", {}).get("source_dir", "")
    if not named or named.startswith("s3://"):
        return layer
    archive = scripts.pack(Path(named).expanduser())
    key = f"{layout.SCRIPTS}{hashlib.sha256(archive).hexdigest()[:16]}.tar.gz"
    if not bucket.head(key):
        bucket.put(key, archive)
    return merge(layer, {"training": {"source_dir": bucket.uri(key)}})


def upload_weights(bucket: Bucket, layer: Layer) -> Layer:
    """The layer, with a local `model.weights` folder replaced by its copy in the bucket."""
    named = layer.get("model", {}).get("weights", "")
    if not named or named.startswith("s3://"):
        return layer
    path = Path(named).expanduser()
    path = path / WEIGHTS_FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"model.weights: {path} does not exist. Name a folder that holds {WEIGHTS_FILE}.")
    prefix = f"weights/{_file_digest(path)}/"
    if not bucket.head(prefix + WEIGHTS_FILE):
        bucket.upload(prefix + WEIGHTS_FILE, path)
    return merge(layer, {"model": {"weights": bucket.uri(prefix)}})


def upload_manifest(
    bucket: Bucket,
    project: str,
    name: str,
    examples: Iterable[Example],
    overrides: Layer,
    *,
    force: bool = False,
) -> Upload:
    """Upload the manifest whose event starts the run."""
    overrides = merge({"format": 1}, overrides, {"labels": _AS_WRITTEN})
    overrides_key = f"{layout.OVERRIDES}{digest(overrides)}.toml"
    bucket.put(overrides_key, tomli_w.dumps(overrides).encode())
    stem = re.sub(r"[^\w.-]+", "-", name.removesuffix(".manifest"))[:100]
    key = f"{ProjectKeys(names.check_project(project)).manifests}{now():%Y%m%dT%H%M%S}-{stem}.manifest"
    metadata = {OVERRIDES_METADATA: overrides_key, FORCE_METADATA: str(force).lower()}
    version_id = bucket.put(key, _as_manifest(examples), Metadata=metadata)
    return Upload(project=project, bucket=bucket.name, key=key, version_id=version_id, time=now())


def _as_manifest(examples: Iterable[Example]) -> bytes:
    """Blank lines keep each row on the line that it has in the user's file, which reports then cite."""
    lines: list[str] = []
    ordered = sorted(examples, key=lambda example: example.line)
    classes = sorted({name for example in ordered for name in example.labels})
    for example in ordered:
        lines += [""] * (example.line - 1 - len(lines))
        lines.append(manifest_line(example, classes=classes))
    return "".join(f"{line}\n" for line in lines).encode()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
