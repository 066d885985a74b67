"""Asking a project's endpoint about images."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from nestling.client.arguments import PathLike, find_images
from nestling.client.link import Link
from nestling.core.errors import InputError
from nestling.core.results import Result

Images = PathLike | bytes | Iterable[PathLike | bytes]
"""Image files, folders of them, or images' bytes: one, or several."""


class Prediction(Result):
    BRIEF = ("path", "labels", "label", "confidence", "unknown", "review")
    path: str | None
    """None for an image that was given as bytes."""
    id: str | None = None
    """The endpoint's log and its captures have it too. None for a model that runs in this process."""
    version: int | None
    labels: list[str] | None = None
    """Multi-label only: the tags that reach their thresholds, the likeliest first."""
    label: str
    """Of tags it is the likeliest, whether or not that is among `labels`."""
    confidence: float
    unknown: bool
    review: bool = False
    """Whether a person should look, under `decision.min_precision`."""
    probabilities: dict[str, float]


class Predictions(Result):
    """It can be indexed and looped over, as its `predictions` can."""

    version: int | None
    compiler: str | None
    predictions: list[Prediction]

    def __getitem__(self, index: int) -> Prediction:
        return self.predictions[index]

    def __len__(self) -> int:
        return len(self.predictions)

    def __iter__(self) -> Iterator[Prediction]:  # type: ignore[override]
        return iter(self.predictions)


def predict(link: Link, project: str, images: Images) -> Predictions:
    from nestling.pipeline.release.endpoint import require_endpoint  # A loaded model does not wait for boto3.

    found, services = gather(images), link.open()
    require_endpoint(services, project)
    return ask_each(found, lambda image: services.endpoints.predict(project, image), at_once=2)


def gather(images: Images) -> list[Path | bytes]:
    found: list[Path | bytes] = []
    for image in images if isinstance(images, Iterable) and not isinstance(images, str | bytes) else [images]:
        if not isinstance(image, str | bytes | os.PathLike):
            raise InputError(f"{type(image).__name__} is not an image here. Give a path, or a file's bytes.")
        found += [image] if isinstance(image, bytes) else find_images(Path(image))
    if not found:
        raise InputError("There are no images to ask about. Give at least one.")
    return found


def ask_each(images: list[Path | bytes], ask: Callable[[bytes], dict[str, Any]], at_once: int) -> Predictions:
    """`ask` answers as the endpoint does for one image."""

    def one(number: int, image: Path | bytes) -> dict[str, Any]:
        try:
            return ask(image if isinstance(image, bytes) else image.read_bytes())
        except InputError as error:
            raise InputError(
                f"{f'Image {number}' if isinstance(image, bytes) else image}: {error}"
            ) from error

    with ThreadPoolExecutor(at_once) as pool:
        answers = list(pool.map(one, range(1, len(images) + 1), images))
    paths = (None if isinstance(image, bytes) else str(image) for image in images)
    return Predictions(
        version=answers[-1]["version"],
        compiler=answers[-1]["compiler"],
        predictions=[
            Prediction(path=path, id=answer.get("id"), version=answer["version"], **answer["predictions"][0])
            for path, answer in zip(paths, answers, strict=True)
        ],
    )
