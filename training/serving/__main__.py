"""Classifies photos with the model that lies beside this package."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from .card import ModelError
from .classifier import Classifier, Explained
from .images import MAX_BYTES, ImageError, decode, pixels_of
from .replies import Reply

_PICTURE_SIDE = 800


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path, metavar="PHOTO")
    parser.add_argument("--model", type=Path, default=Path(__file__).parents[1], help="the model's folder")
    parser.add_argument("--json", action="store_true", help="print a JSON object a line, with probabilities")
    options = parser.parse_args(arguments)
    try:
        classifier = Classifier.load(options.model)
    except ModelError as error:
        parser.error(str(error))

    status = 0
    for photo in options.photos:
        try:
            print(_describe(photo, classifier, options.json))
        except (OSError, ImageError) as error:
            print(f"{photo}: {error}", file=sys.stderr)
            status = 2
    return status


def classify(classifier: Classifier, photo: bytes) -> dict[str, Any]:
    """What the endpoint would answer. `nestling.load` calls this too."""
    card = classifier.card
    (prediction,) = Reply(
        classifier.predict([pixels_of(photo, card.preprocessing)]), card.classes
    ).predictions()
    return prediction


def explain(classifier: Classifier, photo: bytes, column: int | None) -> tuple[Explained, Image.Image]:
    """With the upright photo to draw the heatmap on. `nestling explain` and the console call this."""
    preprocessing = classifier.card.preprocessing
    explained = classifier.explain(pixels_of(photo, preprocessing), column)
    return explained, decode(photo, _PICTURE_SIDE, preprocessing.pixel_range)


def _describe(photo: Path, classifier: Classifier, as_json: bool) -> str:
    with photo.open("rb") as file:
        prediction = classify(classifier, file.read(MAX_BYTES + 1))
    if as_json:
        return json.dumps({"path": str(photo), **prediction})
    names = prediction.get("labels", [prediction["label"]])
    line = "\t".join([str(photo), *(f"{name}\t{prediction['probabilities'][name]:.3f}" for name in names)])
    return "\t".join([line, *(mark for mark in ("unknown", "review") if prediction[mark])])


if __name__ == "__main__":
    sys.exit(main())
