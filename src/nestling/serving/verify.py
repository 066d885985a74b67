"""The Verify job: ships the compiled model if it answers as the original does, and else the original."""

import argparse
import contextlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .answers import Answers
from .card import CARD_FILE, Card, ModelError
from .engines import HEAD_FILE, NEO, ORIGINAL_FILE, add_neo_runtime, compiler_of
from .heatmaps import HEATMAP_FILE
from .inference import Served, model_fn, transform_fn
from .outputs import ANOMALY_SCORE
from .postprocessing import BANK_FILE
from .sessions import cores

_ORIGINAL_SAMPLE = 4
# Other processors and releases of ONNX Runtime round differently, but by far less than this.
_ORIGINAL_MAX_CHANGE = 0.01
# Eight bits magnify that rounding, since an activation can land on either side of a step.
_QUANTISED_MAX_CHANGE = 0.1
# A policy decides on small probabilities, and was fitted to the original's. This allows only for rounding.
_POLICY_MAX_CHANGE = 0.0001
# The image runs `pip install` on the serving code at every start, but a serverless container cannot write to
# the image's environment. With these files among the packages, pip only checks and the code runs in place.
_NO_INSTALL = {
    "pip.conf": "[install]\ndry-run = true\n",
    "inference.py": (
        "import pathlib, sys\n"
        "sys.path.append(str(pathlib.Path(__file__).parents[2] / 'code'))\n"
        "from training.serving.inference import model_fn, transform_fn\n"
    ),
}


class RecordedImage(NamedTuple):
    """A known image: a test image with the probabilities that the original model gave it."""

    data: bytes
    probabilities: dict[str, float]
    anomaly_score: float | None = None


class Agreement(NamedTuple):
    """The share of two models' labels that both give, and the mean distance of their probabilities."""

    labels: float
    probability_change: float


@dataclass(frozen=True)
class VerificationReport:
    """`verification.json`. `compiler` is set only when the compiled model ships."""

    compiled: bool
    reason: str
    images: int
    compiler: str | None = None
    agreement: float | None = None
    drift: float | None = None
    """The probability change."""


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    try:
        known = read_known(options.known / "known.tar")
    except ModelError as error:
        raise SystemExit(str(error)) from error
    with tempfile.TemporaryDirectory() as scratch:
        original, compiled = Path(scratch, "original"), Path(scratch, "compiled")
        verification = _verify(options, original, compiled, known)
        _pack(compiled if verification.compiled else original, options.wheels, options.artifact)
    report = json.dumps({"format": 1, **asdict(verification)}, indent=2)
    options.report.mkdir(parents=True, exist_ok=True)
    (options.report / "verification.json").write_text(report)
    print(verification.reason)


def _verify(
    options: argparse.Namespace, original: Path, compiled: Path, known: Sequence[RecordedImage]
) -> VerificationReport:
    sample = known[:_ORIGINAL_SAMPLE]
    with _as_the_originals_fault():
        _unpack(options.original, original)
    if options.proven:
        quick = _judge_compiled(options, original, compiled, sample)
        if quick.compiled:
            return replace(
                quick, reason=f"{quick.reason} An earlier release verified the same compiled graph."
            )
        shutil.rmtree(compiled, ignore_errors=True)
    _check_original(original, sample)
    if not options.compiled:
        return VerificationReport(False, "The model was not compiled.", len(sample))
    if _is_quantised(original):
        reason = "The model is quantised, and ships as it was judged: compiling would change its answers."
        return VerificationReport(False, reason, len(sample))
    return _judge_compiled(options, original, compiled, known)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--original", type=Path, required=True, help="holds the trained model's .tar.gz")
    parser.add_argument("--compiled", type=Path, help="holds the compiler's .tar.gz")
    parser.add_argument("--head", type=Path, help="holds head.onnx, if only the backbone was compiled")
    parser.add_argument("--proven", action="store_true", help="an earlier job passed this compiled graph")
    parser.add_argument("--known", type=Path, required=True, help="holds known.tar")
    parser.add_argument("--wheels", type=Path, help="shipped as wheels/, if this job installed nothing")
    parser.add_argument("--min-agreement", type=float, required=True)
    parser.add_argument("--max-drift", dest="max_change", type=float, required=True)
    parser.add_argument("--artifact", type=Path, required=True, help="receives model.tar.gz")
    parser.add_argument("--report", type=Path, required=True, help="receives verification.json")
    return parser.parse_args(arguments)


def _is_quantised(model: Path) -> bool:
    return bool(Card.read(model).lineage.get("int8"))


def rounding_allowance(model: Path) -> float:
    """How far a model's probabilities may be, on average, from those that it gave on another machine."""
    return _QUANTISED_MAX_CHANGE if _is_quantised(model) else _ORIGINAL_MAX_CHANGE


@contextlib.contextmanager
def _as_the_originals_fault() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SystemExit(f"The original model cannot be served: {error}") from error


def _check_original(folder: Path, sample: Sequence[RecordedImage]) -> None:
    with _as_the_originals_fault():
        change = compare(folder, sample).probability_change
    if change > rounding_allowance(folder):
        raise SystemExit(
            f"The original model does not answer as it did in evaluation: on {len(sample)} known images "
            f"its probabilities moved by {change:.3f} on average."
        )


def _judge_compiled(
    options: argparse.Namespace, original: Path, folder: Path, known: Sequence[RecordedImage]
) -> VerificationReport:
    try:
        _unpack(options.compiled, folder)
        compiler = compiler_of(folder)
        if compiler is None:
            return VerificationReport(False, "The compiler's output holds no compiled files.", 0)
        (folder / ORIGINAL_FILE).unlink(missing_ok=True)
        if options.head:
            shutil.copyfile(options.head / HEAD_FILE, folder / HEAD_FILE)
        if compiler == NEO:
            add_neo_runtime(folder)
        for name in (CARD_FILE, BANK_FILE, HEATMAP_FILE):
            if (original / name).is_file():
                shutil.copyfile(original / name, folder / name)
        agreement, change = compare(folder, known)
    except Exception as error:  # Whatever is wrong with the compiled model, the original can still ship.
        return VerificationReport(False, f"The compiled model fails to load or run: {error!s:.500}", 0)

    card, least, most = Card.read(folder), options.min_agreement, options.max_change
    if card.policy:
        least, most = 1, min(most, _POLICY_MAX_CHANGE)
    agrees = agreement >= least and change <= most
    labels = card.answers.compared.format(len(known))
    reason = (
        f"The model compiled by {compiler} {'agrees' if agrees else 'disagrees'} with the original: "
        f"{agreement:.1%} of {labels} match (at least {least:.1%} must be), "
        f"and probabilities moved by {change:.4f} on average (at most {most:g} is allowed)."
        f"{' A version with a policy must decide alike wherever it runs.' if card.policy else ''}"
    )
    return VerificationReport(agrees, reason, len(known), compiler if agrees else None, agreement, change)


def read_known(path: Path) -> list[RecordedImage]:
    try:
        with tarfile.open(path) as archive:
            files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
        answers = json.loads(files["answers.json"])
        if answers["format"] != 1 or not answers["images"]:
            raise ValueError("answers.json must have format 1 and at least one image")
        return [
            RecordedImage(
                files[row["name"]],
                dict(zip(answers["classes"], row["probabilities"], strict=True)),
                row.get(ANOMALY_SCORE),
            )
            for row in answers["images"]
        ]
    except (OSError, tarfile.TarError, KeyError, ValueError) as error:
        raise ModelError(f"The known images in {path.name} cannot be read: {error!r}") from error


def compare(model_dir: Path, known: Sequence[RecordedImage]) -> Agreement:
    """Predicts through the endpoint's own handler."""
    model = model_fn(model_dir)
    if model.classifier.card.classes != list(known[0].probabilities):
        raise ModelError("its classes are not those of the known images.")
    # The handler's lines for each prediction would bury this job's own log.
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        ThreadPoolExecutor(cores()) as pool,
    ):
        given = list(pool.map(lambda image: _answered(model, image), known))
    ours, theirs = (_as_answers(model.classifier.card, each) for each in (given, known))
    labels, shared = ours.given.sum() + theirs.given.sum(), (ours.given & theirs.given).sum()
    return Agreement(float(2 * shared / labels) if labels else 1, float(ours.distances(theirs).mean()))


def _as_answers(card: Card, images: Sequence[RecordedImage]) -> Answers:
    probabilities = np.array([list(image.probabilities.values()) for image in images])
    rules = card.calibration.thresholds, card.policy, card.calibration.prior_correction
    scores = np.array([image.anomaly_score or 0 for image in images], np.float32)
    return card.answers.from_probabilities(card.classes, probabilities, *rules).inspected(card, scores)


def _answered(model: Served, image: RecordedImage) -> RecordedImage:
    reply = json.loads(transform_fn(model, image.data, "application/x-image", "application/json").get_data())
    if "error" in reply:
        raise ModelError(f"it refused a known image. {reply['error']}")
    (prediction,) = reply["predictions"]
    return RecordedImage(image.data, prediction["probabilities"], prediction.get(ANOMALY_SCORE))


def _unpack(source: Path, folder: Path) -> None:
    archives = list(source.rglob("*.tar.gz"))
    if len(archives) != 1:
        raise ModelError(f"expected one .tar.gz file, and found {len(archives)}.")
    folder.mkdir()
    with tarfile.open(archives[0], "r|gz") as archive:
        archive.extractall(folder, filter="data")


def _pack(model: Path, wheels: Path | None, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    # Weights do not compress.
    with tarfile.open(destination / "model.tar.gz", "w:gz", compresslevel=0) as archive:
        for path in sorted(model.iterdir()):
            archive.add(path, path.name, filter=_readable_by_all)
        # What this job had to install, ready to import: an endpoint then starts with nothing to fetch.
        if packages := os.environ.get("NESTLING_PACKAGES"):
            for name, text in _NO_INSTALL.items():
                Path(packages, name).write_text(text)
            archive.add(packages, "packages", filter=_readable_by_all)
        elif wheels:
            archive.add(wheels.resolve(), "wheels", filter=_readable_by_all)


def _readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """A serverless container does not run as the files' owner."""
    member.mode |= 0o555 if member.isdir() else 0o444
    return member


if __name__ == "__main__":
    main()
