"""A real but tiny model, whose classes are an image's strongest channel and whose embedding is its colour."""

import io

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from nestling.serving.calibration import Calibration
from nestling.serving.card import Card
from nestling.serving.images import Preprocessing

CLASSES = ["red", 'grün, "hell" 緑', "=blue()"]
SIZE = 32
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def colour_graph(kernel=None, batch="batch", input_name="image", outputs=("logits", "embedding")):
    def tensor(name, shape):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    kernel = np.eye(3) * 4 if kernel is None else kernel
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", [input_name], ["embedding"], axes=[2, 3], keepdims=0),
            helper.make_node("MatMul", ["embedding", "kernel"], ["logits"]),
        ],
        "colour",
        [tensor(input_name, [batch, 3, SIZE, SIZE])],
        [tensor(name, [batch, None]) for name in outputs],
        [numpy_helper.from_array(kernel.astype(np.float32), "kernel")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=7)


def write_model(folder):
    folder.mkdir()
    onnx.save(colour_graph(), folder / "model.onnx")
    np.save(folder / "reference.npy", np.eye(3, dtype=np.float16))
    calibration = Calibration(temperature=2.0, unknown_threshold=0.1)
    Card(CLASSES, Preprocessing(SIZE, (0, 0, 0), (1, 1, 1)), calibration).write(folder)
    return folder


def write_compiled(folder, kernel=None):
    folder.mkdir(exist_ok=True)
    onnx.save(colour_graph(kernel, batch=1), folder / "compiled.onnx")
    (folder / "compiler.json").write_text('{"format": 1, "compiler": "Test Compiler"}')
    return folder


def plain(colour, height=SIZE, width=SIZE):
    return np.full((height, width, 3), colour, np.uint8)


def encoded(image, format="PNG", **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(stream, format, **options)
    return stream.getvalue()
