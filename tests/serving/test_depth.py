"""Images of more than eight bits, read through a model's range."""

import io
import json
import struct
import zlib

import numpy as np
import pytest

from nestling.serving.bodies import read_images
from nestling.serving.card import Card, ModelError
from nestling.serving.images import Preprocessing, decode
from tests.serving.models import encoded
from training.data.pixel_range import levels

GREY = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (32, 32, 3), np.uint8)
SEEN = np.dstack([GREY] * 3)


def ten_bits(pixels):
    return np.rint(pixels * (1023 / 255)).astype(np.uint16)


def colour_png(values):
    """Pillow cannot write 16 bits a colour."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, 2 if channels == 3 else 6, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def colour_tiff(values, order, deflate):
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    height, width, _ = values.shape
    tags = {
        256: width,
        257: height,
        258: 16,
        259: 8 if deflate else 1,
        262: 2,
        273: 8,
        277: 3,
        279: len(data),
    }
    table = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + table + bytes(4)


@pytest.mark.parametrize(
    ("data", "pixel_range"),
    [
        pytest.param(encoded(ten_bits(GREY)), (0, 1023), id="10 bits in a PNG"),
        pytest.param(encoded(ten_bits(GREY).astype(">u2"), "TIFF"), (0, 1023), id="10 bits in a TIFF"),
        pytest.param(encoded(GREY.astype(np.float32) / 5 - 11, "TIFF"), (-11, 40), id="degrees"),
        pytest.param(encoded(GREY.astype(np.int32) * 8 - 1000, "TIFF"), (-1000, 1040), id="signed"),
        pytest.param(encoded(GREY), (0, 1023), id="8 bits stay as they are"),
    ],
)
def test_the_range_brings_back_the_same_grey_photo(data, pixel_range):
    assert np.array_equal(decode(data, 32, pixel_range), SEEN)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(colour_png(ten_bits(COLOUR)), id="PNG"),
        pytest.param(colour_png(np.dstack([ten_bits(COLOUR), np.full((32, 32), 65535)])), id="opaque PNG"),
        *(
            pytest.param(colour_tiff(ten_bits(COLOUR), order, deflate), id=f"TIFF {order} {deflate}")
            for order in "<>"
            for deflate in (False, True)
        ),
    ],
)
def test_deep_colour_keeps_its_low_bytes(data):
    assert np.array_equal(decode(data, 32, (0, 1023)), COLOUR)


def test_brightness_survives_and_what_lies_outside_is_clipped():
    def seen(value):
        return decode(encoded(np.full((8, 8), value, np.float32), "TIFF"), 8, (20, 40)).getpixel((0, 0))[0]

    values = (24, 36, 19, 900, np.nan, np.inf, -3.4e38)
    assert list(map(seen, values)) == [51, 204, 0, 255, 0, 255, 0]


def test_an_endpoint_takes_raw_values_as_a_file_or_an_array():
    def npy(array):
        buffer = io.BytesIO()
        np.save(buffer, array)
        return buffer.getvalue()

    for body, kind in (
        (encoded(ten_bits(GREY)), "image/png"),
        (npy(ten_bits(GREY)), "application/x-npy"),
        (npy(GREY), "application/x-npy"),
        (json.dumps(ten_bits(GREY).tolist()).encode(), "application/json"),
    ):
        assert np.array_equal(read_images(body, kind, Preprocessing(32, pixel_range=(0, 1023))), [SEEN])


def test_model_json_has_the_range_only_if_there_is_one(tmp_path):
    Card(["a", "b"], Preprocessing()).write(tmp_path)
    assert "pixel_range" not in (tmp_path / "model.json").read_text()
    card = Card(["a", "b"], Preprocessing(pixel_range=(-10, 40.5)))
    card.write(tmp_path)
    assert Card.read(tmp_path) == card
    Card(["a", "b"], Preprocessing(pixel_range=(4, 4))).write(tmp_path)
    with pytest.raises(ModelError, match="pixel_range must be two numbers, the lower first"):
        Card.read(tmp_path)


def test_levels_leave_out_faulty_pixels_and_those_that_were_not_measured():
    degrees = np.linspace(20, 30, 400, dtype=np.float32).repeat(4).reshape(40, 40)
    degrees[10:20], degrees[20:22], degrees[22:24], degrees[30, 30] = -9999, np.nan, -7, 5000
    assert levels(encoded(degrees, "TIFF", tiffinfo={42113: "-7"})) == (20, 30)
    assert levels(colour_png(ten_bits(COLOUR))) == (0, 1023)
    assert levels(encoded(GREY)) is None
