"""Asking a version's own graph about images, with no cache between."""

import base64
import hashlib
import io
import tarfile
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from botocore.exceptions import ClientError

from nestling.analysis.arrays import Patches
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.rows import Problem, Row
from nestling.core.runs.run import Run
from nestling.core.storage.layout import S3Uri, backbone_graph
from nestling.serving.answers import Calibrated
from nestling.serving.engines import ORIGINAL_FILE, load_engine
from nestling.serving.images import MAX_BYTES, Floats, ImageError, decode, normalise, pixels_of
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from nestling.serving.sessions import cores
from training.context import Job
from training.export.graph import head_inputs, patch_width, restore_features
from training.jobs.process import THUMBNAIL_SIZE, fetch_problem


class GraphOutputs(NamedTuple):
    logits: Floats
    embedding: Floats | None
    """A graph from a user's own script need not give one."""
    features: Floats | None = None
    patches: Patches | None = None


class PredictedImage(NamedTuple):
    row: Row
    sha256: str
    outputs: GraphOutputs


def embeddings_of(asked: Sequence[PredictedImage]) -> Floats | None:
    given = [each.outputs.embedding for each in asked]
    return None if given[0] is None else np.array(given)


class Predictor:
    """Any number of threads may ask at once."""

    def __init__(self, job: Job, closely: bool = False) -> None:
        """With `closely`, the graph is made to give features and patches too, if the run has kept its own."""
        self._s3, folder = job.clients["s3"], job.scratch / "model"
        artifact = job.bucket.read(job.keys.record, Run).model
        assert artifact
        with tarfile.open(fileobj=job.bucket.open(S3Uri.parse(artifact).key), mode="r|gz") as archive:
            archive.extractall(folder, filter="data")
        self.calibrated, self.folder = Calibrated.load(folder), folder
        self.patch_width = self._look_closely(job) if closely else 0
        """It is 0 unless the graph was made to give features and patches."""
        self._engine = load_engine(folder)
        self._cores = threading.Semaphore(cores())

    def ask(self, row: Row) -> PredictedImage | Problem:
        try:
            data = self._fetch(row)
            return PredictedImage(row, hashlib.sha256(data).hexdigest(), self.run(data))
        except ClientError as error:
            return fetch_problem(row, S3Uri.parse(row.uri).bucket, error)
        except ImageError as error:
            return row.problem("unreadable", f"{error}. Replace the file, or remove the line.")

    def run(self, data: bytes, more: Sequence[str] = ()) -> GraphOutputs:
        preprocessing = self.calibrated.card.preprocessing
        with self._cores:
            pixels = pixels_of(data, preprocessing)
            outputs = self._engine.run(normalise(pixels[None], preprocessing), False, more)
        first = {name: values[0] for name, values in outputs.items()}
        patches = first[PATCHES].astype(np.float16) if PATCHES in first else None
        return GraphOutputs(first["logits"], first.get(EMBEDDING), first.get(FEATURES), patches)

    def thumbnail(self, row: Row) -> str:
        """A JPEG, in base64."""
        pixel_range = self.calibrated.card.preprocessing.pixel_range
        image, buffer = decode(self._fetch(row), THUMBNAIL_SIZE, pixel_range), io.BytesIO()
        image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        image.save(buffer, "JPEG", quality=80)
        return base64.b64encode(buffer.getvalue()).decode()

    def _look_closely(self, job: Job) -> int:
        key, graph = job.plan.backbone_key, self.folder / ORIGINAL_FILE
        is_frozen = self.calibrated.card.backbone_key == key
        if not (is_frozen and job.bucket.head(features_key(job.keys.split("test", ".npy")))):
            return 0
        model = onnx.load(graph)
        if FEATURES not in head_inputs(model):
            restore_features(model, onnx.load_from_string(job.bucket.open(backbone_graph(key)).read()))
            onnx.save(model, graph)
        return patch_width(model)

    def _fetch(self, row: Row) -> bytes:
        bucket, key = S3Uri.parse(row.uri)
        with self._s3.get_object(Bucket=bucket, Key=key, IfMatch=f'"{row.etag}"')["Body"] as body:
            return bytes(body.read(MAX_BYTES + 1))
