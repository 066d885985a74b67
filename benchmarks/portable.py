"""A student's portable files beside the default model: their size, speed on one core, and answers.

python -m benchmarks.portable STUDENT DEFAULT PHOTOS

STUDENT and DEFAULT are folders that `nestling export` wrote, and PHOTOS is a folder of unseen images. Times
are CPU time for one resized image, so they leave out decoding, and other work on the machine counts little.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from nestling.client.arguments import find_images
from nestling.portable import PortableFormat, files
from nestling.serving.classifier import Classifier
from nestling.serving.engines import load_engine
from nestling.serving.images import normalise, pixels_of
from nestling.serving.postprocessing import Postprocessor

ROUNDS = 9
# A small model's weights stay in the cache from one frame to the next, so each round runs a few in a row.
IN_A_ROW = 5


def measure(student: Path, default: Path, photos: Sequence[Path]) -> dict[str, Any]:
    """For each format, `megabytes`, `milliseconds`, `times_faster` and `same_label`, which is a share."""
    serving, built = (
        Classifier.load(student),
        {name: files.build(student, name) for name in get_args(PortableFormat)},
    )
    images = [pixels_of(photo.read_bytes(), serving.card.preprocessing) for photo in photos]
    served, runners = serving.predict(images), {name: files.load(file, name) for name, file in built.items()}
    timed = {name: lambda run=run: run(images[0]) for name, run in runners.items()}
    times = _milliseconds(timed | {"default": _as_served(default, photos[0])})

    result: dict[str, Any] = {"images": len(images), "default_milliseconds": times["default"]}
    wanted = list(map(files.served_decision, served.predictions()))
    for name, run in runners.items():
        pairs = list(
            zip((files.decision_of(run(image), served.names) for image in images), wanted, strict=True)
        )
        result[name] = {
            "megabytes": len(built[name]) / 1e6,
            "milliseconds": times[name],
            "times_faster": times["default"] / times[name],
            "same_label": statistics.fmean(ours[0] == theirs[0] for ours, theirs in pairs),
            "same_decision": statistics.fmean(ours == theirs for ours, theirs in pairs),
        }
    return result


def _as_served(model: Path, photo: Path) -> Callable[[], object]:
    """What the endpoint does with a resized image, on one core."""
    engine, rules = load_engine(model), Postprocessor.load(model)
    pixels = pixels_of(photo.read_bytes(), rules.card.preprocessing)[None]
    return lambda: rules.postprocess(engine.run(normalise(pixels, rules.card.preprocessing), alone=False))


def _milliseconds(work: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median of each. They take turns, so that a slow spell of the machine slows them all."""
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(ROUNDS):
        for name, run in work.items():
            for _ in range(IN_A_ROW):
                began = time.process_time()
                run()
                times[name].append(1000 * (time.process_time() - began))
    return {name: statistics.median(each) for name, each in times.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("student", "default", "photos"):
        parser.add_argument(argument, type=Path)
    options = parser.parse_args()
    print(json.dumps(measure(options.student, options.default, find_images(options.photos)), indent=2))
