"""What `nestling compile` makes for its jobs: a static graph, and images with known answers."""

import json
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from PIL import Image

from nestling.aws.bucket import Bucket
from nestling.client.arguments import find_images
from nestling.core.errors import InputError
from nestling.core.models.neo import Shapes
from nestling.core.storage.archives import as_tar
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.documents import KnownAnswers, KnownImage
from nestling.pipeline.compile.plan import CARD_FILE

# The newest that ONNX 1.7, which Neo has, can read.
NEO_OPSET, NEO_IR = 12, 7
MAX_IMAGES = 100


class StaticGraph:
    """An ONNX model with every input's size fixed. One that is not given is the graph's, at a batch of 1."""

    def __init__(self, path: Path, given: Shapes) -> None:
        try:
            self._model = onnx.load(path)
        except (DecodeError, onnx.checker.ValidationError) as error:
            raise InputError(f"{path.name} is not an ONNX model: {error}") from error
        graph = self._model.graph
        weights = {tensor.name for tensor in graph.initializer}
        inputs = {each.name: each for each in graph.input if each.name not in weights}
        if not inputs:
            raise InputError(f"{path.name} is not an ONNX model: it has no input.")
        if "" in given and len(inputs) == 1:
            given = dict.fromkeys(inputs, given[""])
        if not given.keys() <= inputs.keys():
            raise InputError(f"--input-shape must name the inputs of {path.name}: {', '.join(inputs)}.")
        self._named: dict[str, int] = {}
        self.shapes = {name: self._fix(each, given.get(name)) for name, each in inputs.items()}
        for size in (size for output in graph.output for size in output.type.tensor_type.shape.dim):
            if size.dim_param in self._named:
                size.dim_value = self._named[size.dim_param]
        graph.output.sort(key=lambda output: output.name != "logits")  # Neo's runtime knows them by position.
        graph.ClearField("value_info")

    @property
    def too_new(self) -> str | None:
        opset = max((each.version for each in self._model.opset_import if not each.domain), default=0)
        if opset <= NEO_OPSET and self._model.ir_version <= NEO_IR:
            return None
        return (
            f"The graph has opset {opset} and IR version {self._model.ir_version}. Neo documents up to "
            f"{NEO_OPSET} and {NEO_IR}, so on AWS expect it to fail."
        )

    def save(self, path: Path) -> None:
        onnx.save(self._model, path)

    def _fix(self, value: onnx.ValueInfoProto, given: list[int] | None) -> list[int]:
        sizes = value.type.tensor_type.shape.dim
        declared = [max(size.dim_value, 0) for size in sizes]
        shape = given or [size or int(axis == 0) for axis, size in enumerate(declared)]
        fits = len(shape) == len(declared) and all(d in (0, s) for d, s in zip(declared, shape, strict=True))
        if not (fits and all(shape)):
            pattern = ",".join(str(size or "N") for size in declared)
            raise InputError(f"Give --input-shape {value.name}={pattern}, with a size in place of each N.")
        for size, number in zip(sizes, shape, strict=True):
            self._named |= {size.dim_param: number} if size.dim_param else {}
            size.dim_value = number
        return shape


def real_images(bucket: Bucket, model: Path, chosen: Path | None, scratch: Path) -> list[Path]:
    """The user's, or else the test images of the run that trained the model, if it ran in this stack."""
    if chosen:
        found = find_images(chosen)
        return found[:: -(-len(found) // MAX_IMAGES)]
    folder = scratch / "images"
    with suppress(InputError, LookupError, TypeError, ValueError):
        run = json.loads((model / CARD_FILE).read_bytes())["lineage"]["run"]
        with tarfile.open(fileobj=bucket.open(RunKeys(run).known), mode="r|") as archive:
            archive.extractall(folder, filter="data")
    return sorted(path for path in folder.glob("*") if path.suffix != ".json")


def drawn_images(scratch: Path) -> list[Path]:
    """Patterns: they show that a compiled model runs, and how far it drifts, but have no true label."""
    paths = [scratch / f"pattern-{number}.png" for number in range(8)]
    for number, path in enumerate(paths):
        fractal = Image.effect_mandelbrot((256, 256), (-2, -1.5, 1 - number / 4, 1.5), 40)
        ramp = Image.linear_gradient("L").rotate(90 * number)
        Image.merge("RGB", [fractal, ramp, Image.radial_gradient("L")]).save(path)
    return paths


def known_answers(model: Path, images: list[Path], archive: Path) -> Path:
    """Asks the original through the serving code, which also proves that it can be served."""
    command = [sys.executable, "-m", "nestling.serving", "--json", "--model", str(model.absolute())]
    command += [str(path.absolute()) for path in images]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2].rpartition("nestling.serving: error: ")[2]
        raise InputError(f"The model cannot be served, or an image cannot be read. {reason}")
    rows = [json.loads(line)["probabilities"] for line in done.stdout.splitlines()]
    answers = [
        KnownImage(name=str(number), probabilities=list(row.values())) for number, row in enumerate(rows)
    ]
    files = {str(number): path.read_bytes() for number, path in enumerate(images)}
    known = KnownAnswers(classes=list(rows[0]), images=answers)
    archive.write_bytes(as_tar(files | {"answers.json": known.model_dump_json().encode()}))
    return archive
