"""Known images: test images with the answers that the original model gave them."""

import contextlib
import io
import json
import tarfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .answers import choose
from .card import ModelError
from .inference import Served, model_fn, transform_fn
from .sessions import cores


class KnownImage(NamedTuple):
    data: bytes
    probabilities: dict[str, float]


class Comparison(NamedTuple):
    """The share of the two models' labels that both give, and how far an image's probabilities moved.

    The move is their total-variation distance or, for tags, the most that any one moved, on average.
    """

    agreement: float
    drift: float


def read_known(path: Path) -> list[KnownImage]:
    try:
        with tarfile.open(path) as archive:
            files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
        answers = json.loads(files["answers.json"])
        if answers["format"] != 1 or not answers["images"]:
            raise ValueError("answers.json must have format 1 and at least one image")
        return [
            KnownImage(files[row["name"]], dict(zip(answers["classes"], row["probabilities"], strict=True)))
            for row in answers["images"]
        ]
    except (OSError, tarfile.TarError, KeyError, ValueError) as error:
        raise SystemExit(f"The known images in {path.name} cannot be read: {error!r}") from error


def compare(model_dir: Path, known: Sequence[KnownImage]) -> Comparison:
    """Asks the model through the endpoint's own handler."""
    model = model_fn(model_dir)
    if model.classifier.card.classes != list(known[0].probabilities):
        raise ModelError("its classes are not those of the known images.")
    # The handler's lines for each prediction would bury this job's own log.
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        ThreadPoolExecutor(cores()) as pool,
    ):
        given = np.array(list(pool.map(lambda image: _ask(model, image), known)))
    recorded = np.array([list(image.probabilities.values()) for image in known])
    card, moved = model.classifier.card, np.abs(given - recorded)
    thresholds = card.thresholds
    ours, theirs = choose(given, thresholds, card.policy), choose(recorded, thresholds, card.policy)
    labels = ours.sum() + theirs.sum()
    return Comparison(
        agreement=float(2 * (ours & theirs).sum() / labels) if labels else 1,
        drift=float(np.mean(moved.sum(axis=1) / 2 if thresholds is None else moved.max(axis=1))),
    )


def _ask(model: Served, image: KnownImage) -> list[float]:
    reply = json.loads(transform_fn(model, image.data, "application/x-image", "application/json").get_data())
    if "error" in reply:
        raise ModelError(f"it refused a known image. {reply['error']}")
    return list(reply["predictions"][0]["probabilities"].values())
