"""Builds a portable file from a model's folder, runs it as a device would, and checks its answers."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from nestling.core.errors import InputError, NestlingError
from nestling.portable import PortableFormat
from nestling.portable.graph import INPUT, portable_graph, to_onnx
from nestling.portable.tasks import rules_of
from nestling.portable.tflite import UntranslatableError, to_tflite
from nestling.serving.card import Card
from nestling.serving.classifier import Classifier
from nestling.serving.images import Pixels, pixels_of
from nestling.serving.sessions import cores, open_session
from nestling.serving.verify import RecordedImage, rounding_allowance

Outputs = dict[str, NDArray[Any]]
Runner = Callable[[Pixels], Outputs]
"""From one resized image to the file's outputs by name, in the file's order, without the batch's axis."""

_RESIZE = (
    "Turn the image upright, lay anything transparent over white, and stretch all of it to the input's "
    "height and width with antialiased bicubic interpolation, as Pillow's Image.resize does. Do not crop it."
)
# Rounding can tip an image that lies on a threshold, so one in this many may be decided otherwise.
_ONE_IN = 50


def build(folder: Path, format: PortableFormat, **identity: str) -> bytes:
    """The file's bytes. `identity`, such as the version, is added to its metadata."""
    card = Card.read(folder)
    height, width = card.preprocessing.shape
    metadata = {
        "format": "1",
        **identity,
        "task": card.task,
        "classes": json.dumps(card.classes, ensure_ascii=False),
        "label_names": json.dumps(rules_of(card).names, ensure_ascii=False),
        "size": str(card.preprocessing.size),
        "height": str(height),
        "width": str(width),
        "resize": _RESIZE,
    }
    if card.preprocessing.pixel_range:
        metadata["pixel_range"] = json.dumps(card.preprocessing.pixel_range)
    if format == "onnx":
        return to_onnx(portable_graph(folder), metadata)
    try:
        return to_tflite(portable_graph(folder), metadata)
    except UntranslatableError as error:
        name = card.lineage.get("weights", {}).get("name", "this model")
        raise InputError(
            f"TFLite is for students, and {name} is not one: its network uses {error}. Use --format onnx, or "
            "train a student with `--set model.prefer=size`."
        ) from error


def load(file: bytes, format: PortableFormat) -> Runner:
    """Runs the file on one core. An ONNX runner may be shared by threads, and a TFLite one may not."""
    if format == "onnx":
        session = open_session(file)
        names = [end.name for end in session.get_outputs()]
        return lambda pixels: {
            name: value[0]
            for name, value in zip(names, session.run(names, {INPUT: pixels[None]}), strict=True)
        }
    interpreter = Interpreter(model_content=file, num_threads=1)
    interpreter.allocate_tensors()
    (image,), ends = interpreter.get_input_details(), interpreter.get_output_details()

    def run(pixels: Pixels) -> Outputs:
        interpreter.set_tensor(image["index"], pixels[None])
        interpreter.invoke()
        return {end["name"]: interpreter.get_tensor(end["index"])[0] for end in ends}

    return run


def decision_of(outputs: Outputs, names: Sequence[str]) -> tuple[set[str], bool, bool]:
    """The classes that a file answered with, and its `unknown` and `review`."""
    chosen = np.flatnonzero(outputs["labels"]) if "labels" in outputs else [outputs["label"]]
    return {names[int(at)] for at in chosen}, bool(outputs["unknown"]), bool(outputs["review"])


def served_decision(prediction: Mapping[str, Any]) -> tuple[set[str], bool, bool]:
    """What `decision_of` gives, for the endpoint's prediction."""
    return set(prediction.get("labels", [prediction["label"]])), prediction["unknown"], prediction["review"]


def check(file: bytes, format: PortableFormat, folder: Path, known: Sequence[RecordedImage]) -> None:
    """Refuses a file unless it gives the probabilities that were recorded, and decides as serving does."""
    classifier = Classifier.load(folder)
    card = classifier.card
    images = [pixels_of(image.data, card.preprocessing) for image in known]
    served = classifier.predict(images)
    with ThreadPoolExecutor(cores() if format == "onnx" else 1) as pool:
        given = list(pool.map(load(file, format), images))

    ours, recorded = (
        card.answers.from_probabilities(card.classes, np.array(each, np.float32))
        for each in (
            [outputs["probabilities"] for outputs in given],
            [[image.probabilities[name] for name in card.classes] for image in known],
        )
    )
    change = float(ours.distances(recorded).mean())
    others = sum(
        decision_of(outputs, served.names) != served_decision(prediction)
        for outputs, prediction in zip(given, served.predictions(), strict=True)
    )
    if not change <= rounding_allowance(folder) or others > len(known) // _ONE_IN:
        raise NestlingError(
            f"The {format} file does not answer as the version does, so it was not written. On {len(known)} "
            f"test images, its probabilities are {change:.4f} from the recorded ones on average, and it "
            f"decides {others} otherwise than the endpoint would. Export without --format instead."
        )
