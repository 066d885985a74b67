"""Images and requests in the shapes of public bug reports."""

import json

import numpy as np
import pytest
from PIL import Image

from nestling.serving.bodies import RequestError, read_images
from nestling.serving.images import Preprocessing


def read_and_compare(folder):
    expected, right = json.loads((folder / "expected.json").read_text()), Image.open(folder / "right.png")
    preprocessing = Preprocessing(right.width, pixel_range=expected.get("pixel_range"))
    body = (folder / expected["source"]).read_bytes()
    (pixels,) = read_images(body, expected.get("content_type", "application/x-image"), preprocessing)
    assert np.abs(pixels - np.asarray(right.convert("RGB"), int)).mean() <= expected["max_mean_error"]


@pytest.mark.parametrize(
    "case",
    [
        "base64-spellings",
        "deep-pixels-misread",
        "floats-just-over-one",
        "fourth-band",
        "valid-tiff-called-unknown",
        "white-is-zero",
    ],
)
def test_it_is_read_right(shared_data, case):
    read_and_compare(shared_data / "inputs" / case)


def test_a_jpeg_that_is_short_of_its_end_is_refused_as_truncated(shared_data):
    with pytest.raises(RequestError, match="truncated"):
        read_and_compare(shared_data / "inputs/jpeg-short-of-its-end")
