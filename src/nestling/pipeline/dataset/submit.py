"""Putting a source's images, settings and manifest in the bucket, in that order."""

import hashlib
import re
from collections.abc import Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

from nestling.aws.bucket import Bucket
from nestling.aws.erased_images import erased_images
from nestling.core.dataset.erasures import PLACEHOLDER
from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import DataReport
from nestling.core.errors import InputError
from nestling.core.labels.writing import manifest_line
from nestling.core.models.backbones import WEIGHTS_FILE
from nestling.core.runs.run import DATASET_METADATA, FORCE_METADATA, NORMAL_METADATA, READING_METADATA, Upload
from nestling.core.settings import Layer, merge
from nestling.core.settings.schema import READING_SETTINGS
from nestling.core.storage import layout
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import ProjectKeys
from nestling.pipeline.dataset.overrides import put_manifest
from nestling.pipeline.train import scripts

# An uploaded manifest has whole URIs and says what each field is, whatever its source needed.
_AS_WRITTEN = dict.fromkeys(READING_SETTINGS, "")
_IN_MEMORY_BYTES, _BLOCK_BYTES = 32 * 2**20, 2**16


def upload_images(
    bucket: Bucket, project: str, examples: list[Example], on_image: Callable[[], object]
) -> list[Example]:
    """The examples with S3 references. Keys hold a digest, so no upload replaces an earlier run's image."""
    prefix = ProjectKeys(project).images
    present = set(bucket.keys(prefix))
    erased = erased_images(bucket, project).hashes

    def upload(example: Example) -> Example:
        on_image()
        if example.uri.startswith("s3://"):
            return example
        path = Path(example.uri)
        try:
            file = path.open("rb")
        except OSError:
            # The row stays, so that the run's data report lists it, by its line, with the other bad images.
            return replace(example, uri=bucket.uri(f"{prefix}{layout.NOT_FOUND}{path.as_posix()}"))
        with file:
            if erased and (sha256 := hashlib.sha256(path.read_bytes()).hexdigest()) in erased:
                # Its row stays for the run to tell of, with neither its name nor its columns.
                uri = bucket.uri(f"{prefix}{PLACEHOLDER}/{sha256[:16]}-{example.line}")
                return replace(example, uri=uri, group=None, columns={})
            key = _upload_by_digest(bucket, file, prefix, path.name, present)
        return replace(example, uri=bucket.uri(key))

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(upload, examples))


def upload_local_files(bucket: Bucket, project: str, layer: Layer) -> Layer:
    """The layer, with each folder that it names on this machine replaced by a copy in the bucket."""
    return _upload_script(bucket, project, upload_weights(bucket, project, layer))


def _upload_script(bucket: Bucket, project: str, layer: Layer) -> Layer:
    named = layer.get("training", {}).get("source_dir", "")
    if not named or named.startswith("s3://"):
        return layer
    archive = scripts.pack(Path(named).expanduser())
    key = f"{layout.SCRIPTS}{project}/{hashlib.sha256(archive).hexdigest()[:16]}.tar.gz"
    if not bucket.head(key):
        bucket.put(key, archive)
    return merge(layer, {"training": {"source_dir": bucket.uri(key)}})


def upload_weights(bucket: Bucket, project: str, layer: Layer) -> Layer:
    """The layer, with a local `model.weights` folder replaced by its copy in the bucket."""
    named = layer.get("model", {}).get("weights", "")
    if not named or named.startswith("s3://"):
        return layer
    path = Path(named).expanduser()
    path = path / WEIGHTS_FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"model.weights: {path} does not exist. Name a folder that holds {WEIGHTS_FILE}.")
    prefix = f"weights/{project}/"
    with path.open("rb") as file:
        key = _upload_by_digest(bucket, file, prefix, WEIGHTS_FILE, set(bucket.keys(prefix)))
    return merge(layer, {"model": {"weights": bucket.uri(key.removesuffix(WEIGHTS_FILE))}})


def upload_manifest(
    bucket: Bucket,
    project: str,
    name: str,
    examples: Iterable[Example],
    overrides: Layer,
    *,
    force: bool = False,
    report: DataReport | None = None,
    normal: str | None = None,
) -> Upload:
    """Upload the manifest whose event starts the run.

    `report` is on the examples' source, and `normal` is the class of good parts that its layout implies.
    """
    overrides = merge(overrides, {"labels": _AS_WRITTEN})
    stem = re.sub(r"[^\w.-]+", "-", name.removesuffix(".manifest"))[:100]
    metadata = {FORCE_METADATA: str(force).lower()} | ({NORMAL_METADATA: normal} if normal else {})
    if report and (report.counts or report.warnings):
        metadata[READING_METADATA] = f"{project}/{digest(report.model_dump(mode='json'))}"
        bucket.write(layout.source_report(metadata[READING_METADATA]), report)
    return put_manifest(bucket, project, stem, _as_manifest(examples), overrides, metadata)


def upload_rerun(bucket: Bucket, project: str, overrides: Layer, *, force: bool = False) -> Upload:
    """Upload a manifest that lists no image, whose event starts a run of the dataset as it stands."""
    metadata = {FORCE_METADATA: str(force).lower(), DATASET_METADATA: "true"}
    return put_manifest(bucket, project, "dataset", b'{"dataset": "as it stands"}', overrides, metadata)


def _as_manifest(examples: Iterable[Example]) -> bytes:
    """Blank lines keep each row on the line that it has in the user's file, which reports then cite."""
    lines: list[str] = []
    ordered = sorted(examples, key=lambda example: example.line)
    classes = sorted({name for example in ordered for name in example.labels})
    for example in ordered:
        lines += [""] * (example.line - 1 - len(lines))
        lines.append(manifest_line(example, classes=classes))
    return "".join(f"{line}\n" for line in lines).encode()


def _upload_by_digest(bucket: Bucket, file: BinaryIO, prefix: str, name: str, present: Container[str]) -> str:
    """Stores a file under its digest. The bytes that are hashed are sent, since the file may be changing."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as copy:
        hashed = hashlib.sha256()
        while block := file.read(_BLOCK_BYTES):
            hashed.update(block)
            copy.write(block)
        key = f"{prefix}{hashed.hexdigest()[:16]}/{name}"
        if key not in present:
            copy.seek(0)
            bucket.put(key, copy)
    return key
