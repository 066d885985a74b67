"""What runs in SageMaker's containers: the real jobs and serving code, around a backbone of one layer.

Only what needs TensorFlow or Neo is stood in for: exporting the backbone, training, and compiling.
"""

import hashlib
import importlib
import io
import json
import os
import random
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from nestling.core.storage.archives import as_tar_gz
from nestling.core.storage.layout import backbone_graph
from nestling.serving.card import Card
from nestling.serving.images import Preprocessing
from nestling.serving.inference import model_fn, transform_fn
from training.backbones.prepared import GRAPH_FILE, RECORD_FILE, BackboneRecord
from training.export.graph import attach_heads
from training.heads.linear import LinearHead

# One name reads as an error of AWS's would, and so does any failure that quotes it.
CLASSES = ("Throttle body", "gasket", "valve")
_SIDE = 8
_WIDTH = 3 * _SIDE**2
_PREPROCESSING = Preprocessing(_SIDE, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25))


@cache
def photo(label, number):
    """Noise, so that no two are alike, with a tint that tells the class."""
    tint = CLASSES.index(label)
    pixels = np.random.default_rng([tint, number]).integers(0, 200, (_SIDE, _SIDE, 3), np.uint8)
    pixels[..., tint] += 50
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def inputs(request):
    """The S3 prefixes that SageMaker copies into a job, by name."""
    given = {each["InputName"]: each["S3Input"] for each in request.get("ProcessingInputs", [])}
    given |= {c["ChannelName"]: c["DataSource"]["S3DataSource"] for c in request.get("InputDataConfig", [])}
    return {name: source["S3Uri"] for name, source in given.items()}


def run(world, kind, request):
    """Returns what the completed job's description gains."""
    for uri in inputs(request).values():
        if not world.s3.under(uri):
            raise SystemExit(f"Failed to download data from {uri}.")
    with tempfile.TemporaryDirectory() as scratch:
        return {"Processing": _process, "Training": _train, "Compilation": _compile}[kind](
            world, request, Path(scratch)
        )


def _process(world, request, scratch):
    application = request["AppSpecification"]
    for name, uri in inputs(request).items():
        if name != "code":
            _write(scratch / name, _download(world, uri))
    arguments = [
        word.replace("/opt/ml/processing", str(scratch)) for word in application["ContainerArguments"]
    ]
    module = application["ContainerEntrypoint"][2]
    sys.argv[:] = [module, *arguments]  # A job reads them before its first call lets another run.
    importlib.import_module(module.replace("training.serving", "nestling.serving")).main()
    for output in request.get("ProcessingOutputConfig", {}).get("Outputs", []):
        for name, data in _read(scratch / output["OutputName"]).items():
            world.s3.write(output["S3Output"]["S3Uri"] + name, data)
    return {}


def _train(world, request, scratch):
    """As a user's own script would, it makes a model of its own: one that reads an image's tint."""
    dataset = _download(world, inputs(request)["dataset"])
    if "dataset.json" not in dataset:
        raise SystemExit("The dataset channel has no dataset.json.")
    classes = json.loads(dataset["dataset.json"])["classes"]
    kernel = 10 * np.eye(3)[:, [CLASSES.index(name) for name in classes]]
    if world.faults.fires("train a useless model"):
        kernel = -kernel
    kernel[0, 0] += random.random() / 100  # So that no two jobs make the same bytes.
    nodes = [
        helper.make_node("ReduceMean", ["image"], ["tint"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["tint", "kernel"], ["logits"]),
    ]
    weights = [numpy_helper.from_array(kernel.astype(np.float32), "kernel")]
    onnx.save(_model(nodes, _SIDE, {"logits": [len(classes)]}, weights), scratch / "model.onnx")
    Card(classes=classes, preprocessing=_PREPROCESSING).write(scratch)
    return _finish_training(world, request, scratch, dataset)


def train_heads(world, request, scratch):
    """In place of `_train`: as built-in training does, it attaches a head to the frozen backbone."""
    dataset = _download(world, inputs(request)["dataset"])
    summary = json.loads(dataset["dataset.json"])
    classes, key = summary["classes"], summary["backbone_key"]
    tints = np.repeat(np.eye(3), _SIDE**2, axis=0) / _SIDE**2
    kernel = 10 * tints[:, [CLASSES.index(name) for name in classes]] + random.random() / 100
    model = onnx.load_from_string(world.s3.read(backbone_graph(key)))
    attach_heads(model, [LinearHead("embedding", kernel, np.zeros(len(classes)))])
    onnx.save(model, scratch / "model.onnx")
    Card(classes=classes, preprocessing=Preprocessing(), backbone_key=key).write(scratch)
    return _finish_training(world, request, scratch, dataset)


def _finish_training(world, request, scratch, dataset):
    world.on_training(inputs(request)["dataset"], dataset)
    uri = f"{request['OutputDataConfig']['S3OutputPath']}{request['TrainingJobName']}/output/model.tar.gz"
    world.s3.write(uri, as_tar_gz(_read(scratch), level=0))
    return {"ModelArtifacts": {"S3ModelArtifacts": uri}}


def _compile(world, request, scratch):
    if (source := world.s3.read(request["InputConfig"]["S3Uri"])) is None:
        raise SystemExit("The model cannot be read.")
    files = {"compiled.onnx": _unpack(source)["model.onnx"], "compiler.json": b'{"compiler": "a copy"}'}
    uri = (
        f"{request['OutputConfig']['S3OutputLocation']}model-{request['OutputConfig']['TargetDevice']}.tar.gz"
    )
    world.s3.write(uri, as_tar_gz(files, level=0))
    return {"ModelArtifacts": {"S3ModelArtifacts": uri}}


def prepare_backbone(name, weights, out, size):
    """Each of its outputs is the image itself, at the size that it was drawn."""
    step = [size // _SIDE] * 2
    nodes = [
        helper.make_node("AveragePool", ["image"], ["pooled"], kernel_shape=step, strides=step),
        helper.make_node("Flatten", ["pooled"], ["embedding"]),
        helper.make_node("Flatten", ["pooled"], ["features"]),
        helper.make_node("Transpose", ["pooled"], ["patches"], perm=[0, 2, 3, 1]),
    ]
    outputs = {"embedding": [_WIDTH], "features": [_WIDTH], "patches": [_SIDE, _SIDE, 3]}
    onnx.save(_model(nodes, size, outputs), out / GRAPH_FILE)
    record = BackboneRecord(name="pool", origin="", sha256="", embedding_size=_WIDTH)
    (out / RECORD_FILE).write_text(record.model_dump_json())


def _model(nodes, size, outputs, weights=()):
    def tensor(name, shape):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])

    given = [tensor(name, shape) for name, shape in outputs.items()]
    graph = helper.make_graph(nodes, "model", [tensor("image", [3, size, size])], given, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=7)


class Server:
    """A container that has loaded its model."""

    def __init__(self, artifact, environment, is_wrong):
        self.weights, self.version = weights_in(artifact), int(environment["NESTLING_VERSION"])
        self._is_wrong = is_wrong
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, environment):
            _write(Path(folder), _unpack(artifact))
            self._model = model_fn(folder)

    def answer(self, body, content_type, accept):
        body = photo(CLASSES[1], 0) if self._is_wrong else body
        return transform_fn(self._model, body, content_type, accept).get_data()


def weights_in(artifact):
    """A digest of the model's weights, which compiling and packing leave alone."""
    graphs = (data for name, data in sorted(_unpack(artifact).items()) if name.endswith(".onnx"))
    tensors = (tensor for graph in graphs for tensor in onnx.load_from_string(graph).graph.initializer)
    return hashlib.sha256(b"".join(numpy_helper.to_array(tensor).tobytes() for tensor in tensors)).digest()


def _download(world, uri):
    folder = uri.split("/", 3)[3].rpartition("/")[0]
    return {key.removeprefix(f"{folder}/"): world.s3.read(key) for key in world.s3.under(uri)}


def _unpack(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}


def _write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _read(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }
