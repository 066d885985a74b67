"""A tiny network with every sort of layer that a student has."""

import numpy as np
import onnx
from onnx import numpy_helper

from nestling.serving.calibration import Calibration
from nestling.serving.card import Card
from nestling.serving.images import Preprocessing, normalise
from nestling.serving.sessions import open_session
from tests.serving.models import CLASSES

_NETWORK = """
<ir_version: 7, opset_import: ["": 12]>
tiny (float[batch, 3, HEIGHT, WIDTH] image)
    => (float[batch, 3] logits, float[batch, 32] embedding, float[batch, 32, 64] patches)
    <int64[3] rows = {0, 32, -1}>
{
    stem = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(image, stem_kernel, stem_bias)
    stem_gate = HardSigmoid<alpha = 0.16666667, beta = 0.5>(stem)
    swished = Mul(stem, stem_gate)
    filtered = Conv<group = 32, pads = [2, 2, 2, 2]>(swished, depthwise_kernel)
    active = Relu(filtered)
    pooled = GlobalAveragePool(active)
    excited = Conv(pooled, gate_kernel)
    gate = HardSigmoid<alpha = 0.16666667, beta = 0.5>(excited)
    gated = Mul(active, gate)
    residual = Add(gated, swished)
    grid = Conv<group = 32, strides = [2, 2], pads = [1, 1, 1, 1]>(residual, strided_kernel)
    patches = Reshape(grid, rows)
    embedding = ReduceMean<axes = [2, 3], keepdims = 0>(grid)
    logits = Gemm(embedding, head_kernel, head_bias)
}"""
_WEIGHTS = {
    "stem_kernel": (32, 3, 3, 3),
    "stem_bias": (32,),
    "depthwise_kernel": (32, 1, 5, 5),
    "gate_kernel": (32, 32, 1, 1),
    "strided_kernel": (32, 1, 3, 3),
    "head_kernel": (32, 3),
    "head_bias": (3,),
}


def noisy_colours(count, seed, shape=(32, 32)):
    chance = np.random.default_rng(seed)
    pixels = chance.integers(0, 256, (count, 1, 1, 3)) + chance.integers(-40, 40, (count, *shape, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def write_student(folder, height=32, width=32):
    """Its weights are float16 values, as a student's are, and it knows twelve colours."""
    model = onnx.parser.parse_model(_NETWORK.replace("HEIGHT", str(height)).replace("WIDTH", str(width)))
    model.graph.output[2].type.tensor_type.shape.dim[2].dim_value = height * width // 16
    chance = np.random.default_rng(0)
    for name, shape in _WEIGHTS.items():
        values = (0.25 * chance.normal(size=shape)).astype(np.float16).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    preprocessing = Preprocessing(max(height, width), rectangle=None if height == width else (height, width))
    known = normalise(noisy_colours(12, 0, (height, width)), preprocessing)
    (bank,) = open_session(folder / "model.onnx").run(["embedding"], {"image": known})
    np.save(folder / "reference.npy", bank.astype(np.float16))
    Card(CLASSES, preprocessing, Calibration(temperature=1.5, unknown_threshold=0.05)).write(folder)
    return folder
