"""Tiny images, and tiny networks that take ResNet-18's place in a stack's cache.

A release trains, compiles and serves such a network as usual, and downloads nothing.
"""

import csv
import json
import random

import numpy as np
import onnx
from PIL import Image

COLOURS = {"green": (60, 170, 70), "red": (190, 60, 60), "sky blue é": (70, 110, 200)}
TAGS = ("red", "green", "blue é")

_POOLING = """
<ir_version: 7, opset_import: ["": 12]>
tiny (float[batch, 3, 224, 224] image) => (float[batch, 12] embedding) {
    quarters = AveragePool<kernel_shape = [112, 112], strides = [112, 112]>(image)
    embedding = Flatten(quarters)
}"""
_CONVOLUTION = """
<ir_version: 7, opset_import: ["": 12]>
tiny (float[batch, 3, SIZE, SIZE] image)
    => (float[batch, 48] embedding, float[batch, 96] features, float[batch, 4, 48] patches)
    <int64[3] rows = {0, 48, 4}>
{
    small = AveragePool<kernel_shape = [CELL, CELL], strides = [CELL, CELL]>(image)
    sums = Conv(small, kernel)
    grid = Relu(sums)
    flat = Reshape(grid, rows)
    patches = Transpose<perm = [0, 2, 1]>(flat)
    embedding = ReduceMean<axes = [1], keepdims = 0>(patches)
    mean = ReduceMean<axes = [1]>(patches)
    centred = Sub(patches, mean)
    squares = Mul(centred, centred)
    variance = ReduceMean<axes = [1], keepdims = 0>(squares)
    deviation = Sqrt(variance)
    features = Concat<axis = 1>(embedding, deviation)
}"""


def _write_noise(path, colour, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    chance = random.Random(seed)
    pixels = bytes(level + chance.randint(-50, 50) for _ in range(36) for level in colour)
    Image.frombytes("RGB", (6, 6), pixels).save(path)


def write_colours(folder, seeds, classes=tuple(COLOURS)):
    for label in classes:
        for seed in seeds:
            _write_noise(folder / label / f"{seed}.png", COLOURS[label], f"{label}/{seed}")
    return folder


def dim(folder):
    """Darken a folder's images, by enough for a check to call it drift."""
    for path in folder.glob("*/*"):
        with Image.open(path) as image:
            image.point(lambda level: level * 0.7).save(path)
    return folder


def write_tagged(folder, seeds):
    """Write images that are bright in the channels that their tags name, and return their label file."""
    rows = [[f"{seed}.png", *(seed >> bit & 1 for bit in range(len(TAGS)))] for seed in seeds]
    for name, *present in rows:
        _write_noise(folder / name, [60 + 130 * each for each in present], name)
    with (folder / "tags.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["file", *TAGS], *rows])
    return folder / "tags.csv"


def pooling_network():
    """A network whose only output is an embedding: the mean colour of each quarter of the image."""
    return onnx.parser.parse_model(_POOLING)


def convolutional_network(size, colour_blind=False):
    """One random convolution, with the embedding, features and patches that heads and heatmaps read.

    With far fewer channels, Split would take the images of one colour for shots of one object.
    """
    model = onnx.parser.parse_model(_CONVOLUTION.replace("SIZE", str(size)).replace("CELL", str(size // 4)))
    kernel = np.random.default_rng(0).normal(size=(48, 3, 3, 3)).astype(np.float32)
    if colour_blind:
        kernel -= kernel.mean(axis=(2, 3), keepdims=True)
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "kernel"))
    return model


def plant(laptop, networks):
    """Put each network in the cache, under its backbone key, as if Prepare had exported it."""
    for key, network in networks.items():
        width = network.graph.output[0].type.tensor_type.shape.dim[1].dim_value
        record = {"format": 1, "name": "resnet18", "origin": "made up", "sha256": "0" * 64}
        files = {
            "backbone.onnx": network.SerializeToString(),
            "backbone.json": json.dumps(record | {"embedding_size": width}),
        }
        for name, body in files.items():
            where = {"Bucket": laptop.env["NESTLING_BUCKET"], "Key": f"cache/backbones/{key}/{name}"}
            laptop.clients["s3"].put_object(Body=body, **where)
