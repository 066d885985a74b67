"""Getting a trained model's answers for the test images."""

import tarfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from nestling.aws.bucket import Bucket
from nestling.core.datasets import DatasetRow
from nestling.core.errors import NestlingError
from nestling.core.layout import S3Uri
from training.jobs.context import Job
from training.jobs.embeddings import load_npy
from training.serving.answers import Answers, Calibrated
from training.serving.classifier import Classifier
from training.serving.engines import ORIGINAL_FILE
from training.serving.images import decode, resize
from training.serving.sessions import open_session

SAMPLE = 4
TOLERANCE = 0.01


def fetch_images(bucket: Bucket, rows: Sequence[DatasetRow]) -> Iterator[bytes]:
    with ThreadPoolExecutor(8) as pool:
        for start in range(0, len(rows), 128):
            yield from pool.map(bucket.get_span, [row.pixels for row in rows[start : start + 128]])


class Contestant:
    """A model artifact, unpacked."""

    def __init__(self, job: Job, artifact: str, folder: Path) -> None:
        self._job, self._folder = job, folder
        with tarfile.open(fileobj=job.bucket.open(S3Uri.parse(artifact).key), mode="r|gz") as archive:
            archive.extractall(folder, filter="data")
        self._calibrated = Calibrated.load(folder)
        self.card = self._calibrated.card

    @cached_property
    def graph(self) -> onnx.ModelProto:
        if not (self._folder / ORIGINAL_FILE).is_file():
            raise NestlingError(f"The training job left no {ORIGINAL_FILE} in SM_MODEL_DIR.")
        return onnx.load(self._folder / ORIGINAL_FILE)

    def answer(self, rows: Sequence[DatasetRow], *, check: bool) -> Answers:
        """With the run's own frozen backbone only the head need run. `check` proves that on a few images."""
        if self.card.backbone_key != self._job.plan.backbone_key:
            return self._from_pixels(rows)
        embeddings = load_npy(self._job, self._job.keys.split("test", ".npy"))
        head = onnx.utils.Extractor(self.graph).extract_model(["embedding"], ["logits"])
        (logits,) = open_session(head.SerializeToString()).run(None, {"embedding": embeddings})
        answers = self._calibrated.answer(logits, embeddings)
        if check:
            whole = self._from_pixels(rows[:SAMPLE]).probabilities
            if not np.allclose(whole, answers.probabilities[:SAMPLE], atol=TOLERANCE):
                return self._from_pixels(rows)
        return answers

    def _from_pixels(self, rows: Sequence[DatasetRow]) -> Answers:
        preprocessing = self.card.preprocessing
        images = (decode(data, preprocessing.size) for data in fetch_images(self._job.bucket, rows))
        return Classifier.load(self._folder).predict(resize(image, preprocessing) for image in images)
