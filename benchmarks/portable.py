"""A student's whole run on a local stack, and its portable files beside the endpoint and the default model.

python -m benchmarks.portable SOURCE...

SOURCE is what `nestling run` takes. The student is approved, and its test images go to the endpoint and to
each file. A file's time is CPU time for one resized image, so it leaves out decoding, and other work on the
machine counts little. The run's time is by the clock, and leaves out the download of weights.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from benchmarks.stack import megabytes, peak_memory, prepared_stack, profile, timed
from nestling.portable import PortableFormat, files
from nestling.serving.card import Card
from nestling.serving.engines import load_engine
from nestling.serving.images import normalise, pixels_of
from nestling.serving.postprocessing import Postprocessor
from tests.e2e.laptop import Laptop

STUDENT = ("--set", "model.prefer=size")
ROUNDS = 9
# A small model's weights stay in the cache from one frame to the next, so each round runs a few in a row.
IN_A_ROW = 5


def measure(laptop: Laptop, source: Path, default: Path, scratch: Path) -> dict[str, Any]:
    project, bucket = source.stem, laptop.services.bucket
    with peak_memory(laptop) as peaks:
        seconds, run = timed(laptop, "run", source, "--project", project, *STUDENT)
    laptop("approve", run["version"], "--project", project)
    photos = []
    for row in bucket.read_splits(run["id"], "test"):
        photos.append(photo := scratch / f"{row.sha256}.jpg")
        photo.write_bytes(bucket.get_span(row.pixels))
    served = laptop("predict", *photos, "--project", project)["predictions"]
    return {
        **{key: run[key] for key in ("splits", "accuracy", "interval", "teacher_accuracy")},
        "recipe": run["recipe"]["summary"],
        "seconds": f"{seconds:.0f}: {profile(run, seconds)}",
        "memory": megabytes(peaks),
        **compare(bucket.unpack(run["model"], scratch / project), default, served),
    }


def compare(student: Path, default: Path, served: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """For each format, `megabytes`, `milliseconds`, `times_faster` and `same_label`, which is a share."""
    card, photos = Card.read(student), [Path(each["path"]) for each in served]
    built = {name: files.build(student, name) for name in get_args(PortableFormat)}
    images = [pixels_of(photo.read_bytes(), card.preprocessing) for photo in photos]
    runners = {name: files.load(file, name) for name, file in built.items()}
    work = {name: lambda run=run: run(images[0]) for name, run in runners.items()}
    times = _milliseconds(work | {"default": _as_served(default, photos[0])})

    result: dict[str, Any] = {"images": len(images), "default_milliseconds": times["default"]}
    wanted = list(map(files.served_decision, served))
    for name, run in runners.items():
        pairs = list(
            zip((files.decision_of(run(image), card.classes) for image in images), wanted, strict=True)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+")
    sources = [source.resolve() for source in parser.parse_args().sources]
    with tempfile.TemporaryDirectory() as folder, prepared_stack(scratch := Path(folder), None) as laptop:
        # The default model takes as long for an image whatever it has learnt, so the warm-up's serves.
        shapes = laptop("run", scratch / "shapes", "--project", "default", status=None)
        default = laptop.services.bucket.unpack(shapes["model"], scratch / "default")
        laptop(
            "run",
            scratch / "shapes",
            "--project",
            "small",
            *STUDENT,
            "--set",
            "training.epochs=1",
            status=None,
        )
        for source in sources:
            print(source.name, json.dumps(measure(laptop, source, default, scratch), indent=2), flush=True)


if __name__ == "__main__":
    main()
