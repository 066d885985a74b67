"""Random weights for MobileNetV3, so that tests need no download."""

import zlib
from unittest.mock import patch

import numpy as np
from safetensors.numpy import save_file

from nestling.core.models.backbones import WEIGHTS_FILE


def random_tensor(key, shape):
    """From the legacy generator, whose stream NumPy promises never to change."""
    noise = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    if len(shape) > 1:
        return (noise * (1.8 / np.prod(shape[1:])) ** 0.5).astype(np.float32)
    return (0.1 * noise + key.endswith(("weight", "running_var"))).astype(np.float32)


def write_random_mobilenet(folder):
    """Returns the file, which has each tensor that the port asks for."""
    from training.backbones.mobilenet import mobilenetv3_large
    from training.backbones.weights import Weights

    tensors = {}

    def take(_, key, *shape):
        return tensors.setdefault(key, random_tensor(key, shape))

    with patch.object(Weights, "take", take):
        mobilenetv3_large(Weights.__new__(Weights), 224)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / WEIGHTS_FILE)
    return folder / WEIGHTS_FILE
