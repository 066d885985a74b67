"""Predicting with an endpoint, and explaining a prediction with a heatmap and nearest neighbours."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field

from nestling.client.arguments import Images, PathLike, collect_images, empty_folder
from nestling.client.session import ProjectClient, translate_errors
from nestling.core.dataset.splits import UNLESS_NONE
from nestling.core.errors import ConflictError, InputError
from nestling.core.results import Result

Answer = TypeVar("Answer")
# A file system allows a name 255 bytes.
_STEM_BYTES = 200
# A local endpoint holds 32 requests, and other callers need some of those.
_MOST_AT_ONCE = 24


class Prediction(Result):
    BRIEF = ("path", "labels", "label", "confidence", "unknown", "review")
    path: str | None
    """None for an image that was given as bytes."""
    id: str | None = None
    """The endpoint's log and its captures have it too. None for a model that runs in this process."""
    version: int | None
    labels: list[str] | None = None
    """If the task has tags, those that reach their thresholds, the likeliest first."""
    label: str
    """Of tags it is the likeliest, whether or not that is among `labels`."""
    confidence: float
    unknown: bool
    review: bool = False
    """Whether a person should look, under `decision.min_precision`."""
    probabilities: dict[str, float]
    anomaly_score: Annotated[float | None, UNLESS_NONE] = None
    """Of a model with `labels.normal`: how unlike the good parts the image is. A typical one has 1."""


class Unanswered(Result):
    path: str
    error: str


class Predictions(Result):
    """It can be indexed and looped over, as its `predictions` can."""

    version: int | None
    compiler: str | None
    predictions: list[Prediction]
    failed: list[Unanswered] = Field(default_factory=list)
    """The files that could not be used, and so have no prediction."""

    def __getitem__(self, index: int) -> Prediction:
        return self.predictions[index]

    def __len__(self) -> int:
        return len(self.predictions)

    def __iter__(self) -> Iterator[Prediction]:  # type: ignore[override]
        return iter(self.predictions)


class Similar(Result):
    uri: str
    label: str
    """Its class, or its tags joined by `|`."""
    similarity: float
    """The cosine of the two embeddings."""
    picture: Path


class Explanation(Result):
    BRIEF = ("path", "label", "probability", "picture")
    path: str | None
    label: str
    probability: float
    heatmap: list[list[float]] | None
    """Rows of heat over the whole upright image. Above 0 is evidence for `label`.

    For the class of good parts it is evidence of an anomaly.
    """
    picture: Path
    similar: list[Similar]


class Explanations(Result):
    version: int
    scale: float | None
    """The heat that the pictures draw in full colour."""
    notes: list[str]
    explanations: list[Explanation]
    failed: list[Unanswered]


class PredictionMethods(ProjectClient):
    """Predicting and explaining with a project's versions."""

    @translate_errors
    def predict(self, images: Images) -> Predictions:
        """Ask the endpoint about image files, folders of them, or images' bytes."""
        from nestling.pipeline.release.endpoint import (
            require_endpoint,
        )  # A loaded model does not wait for boto3.

        found, services = collect_images(images), self._session.open()
        require_endpoint(services, self.name)
        state = services.endpoints.state(self.name)
        # Two requests for each core keep it busy. A deployed instance has two cores or more.
        cores = (
            (os.cpu_count() or 1) if self._session.stack is None else 2 * (state.instances if state else 1)
        )
        at_once = 2 if state and state.serverless else min(2 * cores, _MOST_AT_ONCE)
        return predict_each(found, lambda image: services.endpoints.predict(self.name, image), at_once)

    @translate_errors
    def explain(
        self, images: Images, output: PathLike, *, label: str | None = None, version: int | None = None
    ) -> Explanations:
        """Draw where the live version, or another, sees a class, and find the likest training images."""
        from nestling.reports.explanations import (
            NO_HEATMAP,
            Explainer,
            as_jpeg,
        )  # It imports NumPy and Pillow.

        folder, found, services = empty_folder(output), collect_images(images), self._session.open()
        live = services.projects.history(services.projects.require(self.name)).last_live
        if not (number := version or (live and not live.deleted and live.version)):
            raise ConflictError(f"No version of {self.name} is live. Name one, with --version.")
        run = services.runs.get(services.registry.version(self.name, number).require_run())
        explainer = Explainer(services.bucket, run.require_model())
        explainer.require(label)

        def save(name: str, data: bytes) -> Path:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
            return folder / name

        def one(place: int, path: Path | None, data: bytes) -> Explanation:
            seen = explainer.explain(data, label)
            # Numbered, since photos in different folders can share a name.
            name = os.fsencode(path.stem[:100])[:_STEM_BYTES].decode(errors="ignore") if path else ""
            stem = f"{place}-{name}" if path else str(place)
            similar = [
                Similar(
                    uri=other.uri,
                    label="|".join(other.labels),
                    similarity=round(cosine, 4),
                    picture=save(f"{stem}-similar-{rank}.jpg", services.bucket.get_span(other.thumbnail)),
                )
                for rank, (other, cosine) in enumerate(seen.similar, 1)
            ]
            return Explanation(
                path=path and str(path),
                label=seen.label,
                probability=seen.probability,
                heatmap=seen.heatmap,
                picture=save(f"{stem}.jpg", as_jpeg(seen.picture)),
                similar=similar,
            )

        explanations, failed = _for_each(found, one, at_once=1)
        notes = [] if explainer.scale else [NO_HEATMAP]
        return Explanations(
            version=number, scale=explainer.scale, notes=notes, explanations=explanations, failed=failed
        )


def predict_each(
    images: list[Path | bytes], predict: Callable[[bytes], dict[str, Any]], at_once: int
) -> Predictions:
    """`predict` answers as the endpoint does for one image."""

    def one(place: int, path: Path | None, data: bytes) -> tuple[Prediction, str | None]:
        answer = predict(data)
        about = {"path": path and str(path), "id": answer.get("id"), "version": answer["version"]}
        return Prediction(**about, **answer["predictions"][0]), answer["compiler"]

    answers, failed = _for_each(images, one, at_once)
    last, compiler = answers[-1]
    predictions = [prediction for prediction, _ in answers]
    return Predictions(version=last.version, compiler=compiler, predictions=predictions, failed=failed)


def _for_each(
    images: list[Path | bytes], answer: Callable[[int, Path | None, bytes], Answer], at_once: int
) -> tuple[list[Answer], list[Unanswered]]:
    """One bad file does not stop the rest. Bad bytes do, as only their place tells which answer is whose."""

    def attempt(place: int, image: Path | bytes) -> Answer | Unanswered:
        if isinstance(image, bytes):
            try:
                return answer(place, None, image)
            except InputError as error:
                raise InputError(f"Image {place}: {error}") from error
        try:
            data = image.read_bytes()
        except OSError as error:
            return Unanswered(path=str(image), error=f"It cannot be read: {error.strerror}.")
        try:
            return answer(place, image, data)
        except InputError as error:
            return Unanswered(path=str(image), error=str(error))

    with ThreadPoolExecutor(at_once) as pool:
        results = list(pool.map(attempt, range(1, len(images) + 1), images))
    failed = [each for each in results if isinstance(each, Unanswered)]
    if len(failed) == len(results):
        raise InputError(f"{failed[0].path}: {failed[0].error}")
    return [each for each in results if not isinstance(each, Unanswered)], failed
