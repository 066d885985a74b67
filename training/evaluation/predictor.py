"""Loads a trained model in a job, and predicts with it: on original images, or from the run's cache."""

import base64
import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from botocore.exceptions import ClientError
from numpy.typing import NDArray

from nestling.analysis.arrays import Patches
from nestling.aws.bucket import Bucket
from nestling.core.dataset.patches import features_key
from nestling.core.dataset.rows import Problem, Row
from nestling.core.dataset.splits import DatasetRow
from nestling.core.errors import NestlingError
from nestling.core.runs.run import Run
from nestling.core.storage.layout import RunKeys, backbone_graph
from nestling.serving.answers import Answers
from nestling.serving.calibration import PriorCorrection
from nestling.serving.card import Card
from nestling.serving.classifier import Classifier
from nestling.serving.engines import ORIGINAL_FILE, USUAL_OUTPUTS, load_engine
from nestling.serving.images import Floats, ImageError, Pixels, decode, normalise, pixels_of, prepare, resize
from nestling.serving.outputs import ANOMALY_SCORE, EMBEDDING, FEATURES, PATCHES
from nestling.serving.policies import Policy
from nestling.serving.postprocessing import Postprocessor
from nestling.serving.sessions import cores, open_session, ort
from training.context import JobContext
from training.data.originals import THUMBNAIL_SIZE, fetch_original, fetch_problem, thumbnail
from training.data.patches import PatchLayout
from training.data.shards import cached_patches, gather_embeddings, load_npy
from training.export.graph import head_inputs, restore_features

# The head alone must answer as the whole graph does, to this tolerance, on this many images.
SAMPLE, TOLERANCE = 4, 0.01
_CHUNK = 256


class UnpackedModel:
    """A run's model, in the job's scratch folder. Without `run`, it is the job's own."""

    def __init__(
        self, job: JobContext, run: str | None = None, *, as_trained: bool = False, folder: Path | None = None
    ) -> None:
        """`as_trained` takes the model as it was before any policy. `folder` holds another model instead."""
        record = job.bucket.read(RunKeys(run).record if run else job.keys.record, Run)
        artifact = record.as_trained if as_trained else record.model
        assert artifact
        self._job, self.artifact = job, artifact
        self.folder = folder or job.bucket.unpack(artifact, job.scratch / record.id)
        self.calibrated = Postprocessor.load(self.folder)

    @property
    def card(self) -> Card:
        return self.calibrated.card

    @property
    def is_student(self) -> bool:
        return "student" in self.card.lineage

    @property
    def is_resized(self) -> bool:
        """Whether it takes images at another size than the job's cache holds them at."""
        return self.card.preprocessing.shape != self._job.plan.backbone_config.shape


class GraphOutputs(NamedTuple):
    """What the graph gives for one image."""

    for_answer: dict[str, Floats]
    """By name, the outputs that its answer is made from."""
    embedding: Floats | None
    """A graph from a user's own script need not give one."""
    features: Floats | None = None
    patches: Patches | None = None


class PredictedImage(NamedTuple):
    row: Row
    sha256: str
    outputs: GraphOutputs


def embeddings_of(outputs: Sequence[GraphOutputs]) -> Floats | None:
    """Of shape (images, width), if the graph gives any."""
    return None if outputs[0].embedding is None else np.array([each.embedding for each in outputs])


class Predictor(UnpackedModel):
    """Runs the whole graph of the job's version, with no cache between. Threads may share one."""

    def __init__(self, job: JobContext, with_patches: bool = False) -> None:
        """`with_patches` makes the graph give features and patches too, if the run has kept its own."""
        super().__init__(job)
        self.patch_layout = self._expose_patches() if with_patches else None
        """It is None unless the graph was made to give features and patches."""
        self._engine = load_engine(self.folder)
        self._cores = threading.Semaphore(cores())

    def predict(self, row: Row) -> PredictedImage | Problem:
        try:
            data = fetch_original(self._job.clients, row.uri, row.etag)
            return PredictedImage(row, hashlib.sha256(data).hexdigest(), self.run(data))
        except ClientError as error:
            return fetch_problem(row, error)
        except ImageError as error:
            return row.problem("unreadable", f"{error}. Replace the file, or remove the line.")

    def run(self, data: bytes, more: Sequence[str] = ()) -> GraphOutputs:
        """The forward pass on one image file. `more` may name the features and the patches."""
        preprocessing, needed = self.card.preprocessing, self.card.answers.outputs
        with self._cores:
            image = normalise(pixels_of(data, preprocessing)[None], preprocessing)
            outputs = {
                name: batch[0] for name, batch in self._engine.run(image, False, [*needed, *more]).items()
            }
        return GraphOutputs(
            {name: values for name, values in outputs.items() if name in (*needed, *USUAL_OUTPUTS)},
            outputs.get(EMBEDDING),
            outputs.get(FEATURES),
            outputs[PATCHES].astype(np.float16) if PATCHES in outputs else None,
        )

    def answer(self, outputs: Sequence[GraphOutputs]) -> Answers:
        names = outputs[0].for_answer
        return self.calibrated.postprocess(
            {n: np.array([each.for_answer[n] for each in outputs]) for n in names}
        )

    def thumbnail(self, row: Row) -> str:
        """A JPEG, in base64."""
        data = fetch_original(self._job.clients, row.uri, row.etag)
        image = decode(data, THUMBNAIL_SIZE, self.card.preprocessing.pixel_range)
        return base64.b64encode(thumbnail(image)).decode()

    def _expose_patches(self) -> PatchLayout | None:
        job, key, graph = self._job, self._job.plan.backbone_key, self.folder / ORIGINAL_FILE
        is_frozen = self.card.backbone_key == key
        if not (is_frozen and job.bucket.head(features_key(job.keys.split("test", ".npy")))):
            return None
        model = onnx.load(graph)
        if FEATURES not in head_inputs(model):
            restore_features(model, onnx.load_from_string(job.bucket.open(backbone_graph(key)).read()))
            onnx.save(model, graph)
        layout = PatchLayout.of(model, for_detector=False)
        return layout if layout.shapes else None


def fetch_images(bucket: Bucket, rows: Sequence[DatasetRow]) -> Iterator[bytes]:
    """The cached pixels of these images, in order."""
    with ThreadPoolExecutor(8) as pool:
        for start in range(0, len(rows), 128):
            yield from pool.map(bucket.get_span, [row.pixels for row in rows[start : start + 128]])


def original_or_cached(job: JobContext, row: DatasetRow) -> bytes:
    """A dataset's image as it was given or, if it has been replaced or deleted since, the cache's copy."""
    with suppress(ClientError):
        if hashlib.sha256(data := fetch_original(job.clients, row.uri)).hexdigest() == row.sha256:
            return data
    return job.bucket.get_span(row.pixels)


class CachedPredictor(UnpackedModel):
    """Predicts for cached images. If the model has the run's frozen backbone, only its head need run."""

    def adopt(self, policy: Policy, correction: PriorCorrection | None) -> None:
        """`correction` is the one that the policy was fitted under, which an older model's card lacks."""
        calibration = replace(self.card.calibration, prior_correction=correction)
        replace(self.card, policy=policy, calibration=calibration).write(self.folder)
        self.calibrated = Postprocessor.load(self.folder)

    @cached_property
    def graph(self) -> onnx.ModelProto:
        if not (self.folder / ORIGINAL_FILE).is_file():
            raise NestlingError(f"The training job left no {ORIGINAL_FILE} in SM_MODEL_DIR.")
        return onnx.load(self.folder / ORIGINAL_FILE)

    def answer_test(self, rows: Sequence[DatasetRow], *, is_candidate: bool) -> Answers:
        """For the run's test split. A candidate's head is checked against its whole graph on a few images."""
        plan, preprocessing = self._job.plan, self.card.preprocessing
        # A user's script trains on the cached pixels, whatever size it then gives them.
        resized = self.is_resized and not (is_candidate and plan.settings.training.entry_point)
        if plan.test_run or resized or preprocessing.pixel_range != self._job.pixel_range:
            return self._from_originals(rows)
        if self.card.backbone_key != plan.backbone_key:
            return self._from_pixels(rows)
        embeddings = load_npy(self._job, self._job.keys.split("test", ".npy"))
        features = partial(load_npy, self._job, features_key(self._job.keys.split("test", ".npy")))
        answers = self._from_features(rows, embeddings, features)
        if is_candidate:
            whole = self._from_pixels(rows[:SAMPLE]).probabilities
            if not np.allclose(whole, answers.probabilities[:SAMPLE], atol=TOLERANCE):
                return self._from_pixels(rows)
        return answers

    def answer_cached(self, rows: Sequence[DatasetRow]) -> Answers:
        """For any distinct images in the cache of the model's own run."""
        if self.card.backbone_key != self._job.plan.backbone_key:
            return self._from_pixels(rows)
        gather = partial(gather_embeddings, self._job, [row.sha256 for row in rows])
        return self._from_features(rows, gather(), partial(gather, FEATURES))

    def _from_features(
        self, rows: Sequence[DatasetRow], embeddings: Floats, features: Callable[[], Floats]
    ) -> Answers:
        inputs, names = head_inputs(self.graph) or [EMBEDDING], list(self.card.answers.outputs)
        # A detector compares each patch with its whole memory, which takes megabytes for an image.
        names, size = ([*names, ANOMALY_SCORE], 1) if self.card.detector else (names, _CHUNK)
        head = open_session(onnx.utils.Extractor(self.graph).extract_model(inputs, names).SerializeToString())
        vectors = {EMBEDDING: embeddings}
        if FEATURES in inputs:
            vectors[FEATURES] = features()
        blocks = [name for name in inputs if name not in vectors]
        patches, chunks = self._patches(rows, blocks) if blocks else iter(()), []
        for start in range(0, len(rows), size):
            feed = {n: vectors[n][start : start + size].astype(np.float32) for n in inputs if n in vectors}
            images = list(islice(patches, size))
            feed |= {name: np.array([image[name] for image in images], np.float32) for name in blocks}
            chunks.append(head.run(names, feed))
        outputs = dict(zip(names, map(np.concatenate, zip(*chunks, strict=True)), strict=True))
        return self.calibrated.postprocess(outputs | {EMBEDDING: embeddings})

    def _patches(
        self, rows: Sequence[DatasetRow], blocks: list[str]
    ) -> Iterator[Mapping[str, NDArray[np.floating]]]:
        opening = threading.Lock()

        def compute(pixels: bytes) -> dict[str, Floats]:
            with opening:
                whole = self._whole
            image = prepare(pixels, self.card.preprocessing)
            return {n: v[0] for n, v in zip(blocks, whole.run(blocks, {"image": image[None]}), strict=True)}

        return cached_patches(
            self._job, rows, PatchLayout.of(self.graph, for_detector=len(blocks) > 1), compute
        )

    @cached_property
    def _whole(self) -> ort.InferenceSession:
        return open_session(self.folder / ORIGINAL_FILE)

    def _from_originals(self, rows: Sequence[DatasetRow]) -> Answers:
        """The cache has images at this run's size and range, and this model would see them otherwise."""

        def read(row: DatasetRow) -> Pixels:
            return pixels_of(original_or_cached(self._job, row), self.card.preprocessing)

        with ThreadPoolExecutor(2 * cores()) as pool:
            chunks = (pool.map(read, rows[at : at + _CHUNK]) for at in range(0, len(rows), _CHUNK))
            return Classifier.load(self.folder).predict(chain.from_iterable(chunks))

    def _from_pixels(self, rows: Sequence[DatasetRow]) -> Answers:
        preprocessing = self.card.preprocessing
        images = (decode(data, preprocessing.size) for data in fetch_images(self._job.bucket, rows))
        return Classifier.load(self.folder).predict(resize(image, preprocessing) for image in images)
