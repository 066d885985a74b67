"""One self-contained file for a device: RGB bytes in, calibrated probabilities and the decision out."""

from typing import Literal

PortableFormat = Literal["onnx", "tflite"]
