"""Classifies photos with the model that lies beside this package."""

import argparse
import json
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from .answers import Answers
from .card import ModelError
from .classifier import Classifier
from .folders import images_in
from .images import MAX_BYTES, ImageError, pixels_of
from .sessions import cores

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
    for photo, answers in _answer_ahead(options.photos, classifier):
        try:
            print(_describe(photo, answers.result(), options.json))
        except (OSError, ImageError) as error:
            print(f"{_printable(photo)}: {error}", file=sys.stderr)
            status = 2
    return status


def predict(*photos: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The answer for each file, and for each photo in each folder. The model is loaded once."""
    answered = _answer_ahead(map(Path, photos), _model_beside())
    return [_prediction(photo, answers.result()) for photo, answers in answered]


@cache
def _model_beside() -> Classifier:
    return Classifier.load(_BESIDE)


def _photos(paths: Iterable[Path]) -> Iterator[Path]:
    """A folder with no photo stands for itself, so that it is reported."""
    for path in paths:
        yield from (path.is_dir() and list(images_in(path))) or [path]


def _answer_ahead(paths: Iterable[Path], classifier: Classifier) -> Iterator[tuple[Path, Future[Answers]]]:
    """Each photo in turn, while the next few keep every core busy."""
    ahead, at_once = deque[tuple[Path, Future[Answers]]](), 2 * cores()
    with ThreadPoolExecutor(at_once) as pool:
        for photo in _photos(paths):
            ahead.append((photo, pool.submit(_answers, photo, classifier)))
            if len(ahead) > 2 * at_once:
                yield ahead.popleft()
        yield from ahead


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


def _describe(photo: Path, answers: Answers, as_json: bool) -> str:
    prediction = _prediction(photo, answers)
    if as_json:
        return json.dumps(prediction)
    chances = prediction["probabilities"] | {prediction["label"]: prediction["confidence"]}
    given = (f"{name}\t{chances[name]:.3f}" for name in answers.chosen_classes(0))
    line = "\t".join([_printable(photo), *given])
    return "\t".join([line, *(mark for mark in ("unknown", "review") if prediction[mark])])
