"""Classifies photos with the model that lies beside this package."""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from .answers import Answers
from .card import ModelError
from .classifier import Classifier
from .folders import images_in
from .images import MAX_BYTES, ImageError, pixels_of

_BESIDE = Path(__file__).parents[1]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path, metavar="PHOTO", help="a file, or a folder of them")
    parser.add_argument("--model", type=Path, default=_BESIDE, help="the model's folder")
    parser.add_argument("--json", action="store_true", help="print a JSON object a line, with probabilities")
    options = parser.parse_args(arguments)
    try:
        classifier = Classifier.load(options.model)
    except ModelError as error:
        parser.error(str(error))

    status = 0
    for photo in _photos(options.photos):
        try:
            print(_describe(photo, classifier, options.json))
        except (OSError, ImageError) as error:
            print(f"{_printable(photo)}: {error}", file=sys.stderr)
            status = 2
    return status


def predict(*photos: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The answer for each file, and for each photo in each folder. The model is loaded once."""
    return [_prediction(photo, _answers(photo, _model_beside())) for photo in _photos(map(Path, photos))]


@cache
def _model_beside() -> Classifier:
    return Classifier.load(_BESIDE)


def _photos(paths: Iterable[Path]) -> Iterator[Path]:
    """A folder with no photo stands for itself, so that it is reported."""
    for path in paths:
        yield from (path.is_dir() and list(images_in(path))) or [path]


def _printable(path: Path) -> str:
    """A terminal would obey the control characters in a name."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(path))


def _answers(photo: Path, classifier: Classifier) -> Answers:
    if photo.is_dir():
        raise ImageError("this folder holds no photo.")
    with photo.open("rb") as file:
        return classifier.predict([pixels_of(file.read(MAX_BYTES + 1), classifier.card.preprocessing)])


def _prediction(photo: Path, answers: Answers) -> dict[str, Any]:
    return {"path": str(photo), **answers.predictions()[0]}


def _describe(photo: Path, classifier: Classifier, as_json: bool) -> str:
    answers = _answers(photo, classifier)
    prediction = _prediction(photo, answers)
    if as_json:
        return json.dumps(prediction)
    chances = prediction["probabilities"] | {prediction["label"]: prediction["confidence"]}
    given = (f"{name}\t{chances[name]:.3f}" for name in answers.chosen_classes(0))
    line = "\t".join([_printable(photo), *given])
    return "\t".join([line, *(mark for mark in ("unknown", "review") if prediction[mark])])
