"""Getting a trained model's answers for the test images."""

import hashlib
import tarfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import onnx
from botocore.exceptions import ClientError
from numpy.typing import NDArray

from nestling.aws.bucket import Bucket
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.splits import DatasetRow
from nestling.core.errors import NestlingError
from nestling.core.storage.layout import S3Uri
from nestling.serving.answers import Answers, Calibrated
from nestling.serving.classifier import Classifier
from nestling.serving.engines import ORIGINAL_FILE
from nestling.serving.images import MAX_BYTES, Floats, Pixels, decode, pixels_of, prepare, resize
from nestling.serving.outputs import EMBEDDING, FEATURES, PATCHES
from nestling.serving.policies import Policy
from nestling.serving.sessions import cores, open_session, ort
from training.context import Job
from training.data.shards import gather_embeddings, load_npy, patches_of
from training.export.graph import head_inputs, patch_width

SAMPLE = 4
TOLERANCE = 0.01
_CHUNK = 256


def fetch_images(bucket: Bucket, rows: Sequence[DatasetRow]) -> Iterator[bytes]:
    with ThreadPoolExecutor(8) as pool:
        for start in range(0, len(rows), 128):
            yield from pool.map(bucket.get_span, [row.pixels for row in rows[start : start + 128]])


class CachedPredictor:
    """A model artifact, unpacked."""

    def __init__(self, job: Job, artifact: str, folder: Path) -> None:
        self._job, self.folder, self._opening = job, folder, threading.Lock()
        with tarfile.open(fileobj=job.bucket.open(S3Uri.parse(artifact).key), mode="r|gz") as archive:
            archive.extractall(folder, filter="data")
        self._calibrated = Calibrated.load(folder)
        self.card = self._calibrated.card

    def adopt(self, policy: Policy) -> None:
        self.card = replace(self.card, policy=policy)
        self.card.write(self.folder)
        self._calibrated = Calibrated.load(self.folder)

    @cached_property
    def graph(self) -> onnx.ModelProto:
        if not (self.folder / ORIGINAL_FILE).is_file():
            raise NestlingError(f"The training job left no {ORIGINAL_FILE} in SM_MODEL_DIR.")
        return onnx.load(self.folder / ORIGINAL_FILE)

    def answer(self, rows: Sequence[DatasetRow], *, check: bool) -> Answers:
        """With the run's own frozen backbone only the head need run. `check` proves that on a few images."""
        plan, preprocessing = self._job.plan, self.card.preprocessing
        # A user's script trains on the cached pixels, whatever size it then gives them.
        resized = preprocessing.size != plan.recipe.size and not (
            check and plan.settings.training.entry_point
        )
        if resized or preprocessing.pixel_range != self._job.pixel_range:
            return self._from_originals(rows)
        if self.card.backbone_key != plan.backbone_key:
            return self._from_pixels(rows)
        embeddings = load_npy(self._job, self._job.keys.split("test", ".npy"))
        features = partial(load_npy, self._job, features_key(self._job.keys.split("test", ".npy")))
        answers = self._calibrated.answer(self._logits(rows, embeddings, features), embeddings)
        if check:
            whole = self._from_pixels(rows[:SAMPLE]).probabilities
            if not np.allclose(whole, answers.probabilities[:SAMPLE], atol=TOLERANCE):
                return self._from_pixels(rows)
        return answers

    def answer_cached(self, rows: Sequence[DatasetRow]) -> Answers:
        """For any distinct images in the cache of the model's own run."""
        if self.card.backbone_key != self._job.plan.backbone_key:
            return self._from_pixels(rows)
        gather = partial(gather_embeddings, self._job, [row.sha256 for row in rows])
        embeddings = gather()
        return self._calibrated.answer(self._logits(rows, embeddings, partial(gather, FEATURES)), embeddings)

    def _logits(
        self, rows: Sequence[DatasetRow], embeddings: Floats, features: Callable[[], Floats]
    ) -> Floats:
        inputs = head_inputs(self.graph) or [EMBEDDING]
        head = open_session(
            onnx.utils.Extractor(self.graph).extract_model(inputs, ["logits"]).SerializeToString()
        )
        vectors = {EMBEDDING: embeddings}
        if FEATURES in inputs:
            vectors[FEATURES] = features()
        patches, logits = self._patches(rows) if PATCHES in inputs else None, []
        for start in range(0, len(rows), _CHUNK):
            feed = {
                name: vectors[name][start : start + _CHUNK].astype(np.float32)
                for name in inputs
                if name in vectors
            }
            if patches:
                feed[PATCHES] = np.array(list(islice(patches, _CHUNK)), np.float32)
            logits.append(head.run(None, feed)[0])
        return np.concatenate(logits)

    def _patches(self, rows: Sequence[DatasetRow]) -> Iterator[NDArray[np.floating]]:
        def work_out(pixels: bytes) -> Floats:
            with self._opening:
                whole = self._whole
            image = prepare(pixels, self.card.preprocessing)
            return np.asarray(whole.run([PATCHES], {"image": image[None]})[0][0])

        return patches_of(self._job, rows, patch_width(self.graph), work_out)

    @cached_property
    def _whole(self) -> ort.InferenceSession:
        return open_session(self.folder / ORIGINAL_FILE)

    def _from_originals(self, rows: Sequence[DatasetRow]) -> Answers:
        """The cache has images at this run's size and range, and this model would see them otherwise."""

        def read(row: DatasetRow) -> Pixels:
            bucket, key = S3Uri.parse(row.uri)
            data = b""
            with suppress(ClientError):
                data = self._job.clients["s3"].get_object(Bucket=bucket, Key=key)["Body"].read(MAX_BYTES)
            if hashlib.sha256(data).hexdigest() != row.sha256:  # It has been replaced or deleted since.
                data = self._job.bucket.get_span(row.pixels)
            return pixels_of(data, self.card.preprocessing)

        with ThreadPoolExecutor(2 * cores()) as pool:
            chunks = (pool.map(read, rows[at : at + _CHUNK]) for at in range(0, len(rows), _CHUNK))
            return Classifier.load(self.folder).predict(chain.from_iterable(chunks))

    def _from_pixels(self, rows: Sequence[DatasetRow]) -> Answers:
        preprocessing = self.card.preprocessing
        images = (decode(data, preprocessing.size) for data in fetch_images(self._job.bucket, rows))
        return Classifier.load(self.folder).predict(resize(image, preprocessing) for image in images)
