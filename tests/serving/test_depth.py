"""Images of more than eight bits, read through a model's range."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from nestling.serving.bodies import read_images
from nestling.serving.card import Card, ModelError
from nestling.serving.images import ImageError, Preprocessing, decode
from tests.serving.models import encoded
from training.data.pixel_range import levels

GREY = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (32, 32, 3), np.uint8)
SEEN = np.dstack([GREY] * 3)


def ten_bits(pixels):
    return np.rint(pixels * (1023 / 255)).astype(np.uint16)


PLANES = np.moveaxis(ten_bits(COLOUR), -1, 0)


def colour_png(values):
    """Pillow cannot write 16 bits a colour."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, 2 if channels == 3 else 6, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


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
            pytest.param(tiff(ten_bits(COLOUR), byteorder=order, compression=method), id=f"{order} {method}")
            for order in "<>"
            for method in (None, "zlib", "lzw", "packbits", "zstd")
        ),
        *(
            pytest.param(tiff(values, **options), id=name)
            for name, values, options in [
                ("planes", PLANES, {"photometric": "rgb", "planarconfig": "separate"}),
                ("planes of bands", PLANES, {"photometric": "minisblack", "planarconfig": "separate"}),
                ("ImageJ's channels", PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
                ("bands", ten_bits(COLOUR), {"photometric": "minisblack", "planarconfig": "contig"}),
                ("tiles", ten_bits(COLOUR), {"tile": (16, 16), "bigtiff": True}),
                ("predictor", ten_bits(COLOUR), {"compression": "lzw", "predictor": True}),
                ("doubles", ten_bits(COLOUR).astype(np.float64), {"photometric": "rgb"}),
                ("infrared", ten_bits(np.dstack([COLOUR, GREY])), {}),
            ]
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


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *((mode, method) for mode in ("RGB", "L") for method in ("raw", "tiff_lzw", "packbits", "jpeg")),
        *(("1", "group4"), ("P", "tiff_lzw"), ("CMYK", "tiff_adobe_deflate"), ("YCbCr", "jpeg")),
    ],
)
def test_a_tiff_that_pillow_writes_is_read_as_pillow_reads_it(mode, compression):
    data = encoded(Image.fromarray(COLOUR).convert(mode), "TIFF", compression=compression)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int)
    assert np.abs(np.asarray(decode(data, 32)) - expected).max() <= 1


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_white_is_zero_at_any_depth(scale):
    assert np.array_equal(decode(tiff((255 - GREY) * scale, photometric="miniswhite"), 32), SEEN)


@pytest.mark.parametrize("mark", ["unassalpha", "assocalpha", "unspecified"])
def test_a_band_of_measurements_is_never_alpha(mark):
    infrared = np.where(np.arange(32) < 20, 0, GREY).astype(np.uint8)  # Much of the tile has no data.
    assert np.array_equal(decode(tiff(np.dstack([COLOUR, infrared]), extrasamples=[mark]), 32), COLOUR)


def test_a_cut_out_is_laid_over_white():
    mask = np.where(GREY > 99, 255, 0).astype(np.uint8)
    seen = decode(tiff(np.dstack([COLOUR, mask])), 32)
    assert np.array_equal(seen, np.where(mask[..., None], COLOUR, 255))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tiff(np.dstack([GREY] * 13), photometric="minisblack", planarconfig="contig"), "13 bands"),
        (tiff(np.dstack([GREY] * 5)), "that many bands"),
        (tiff(GREY.astype(np.complex64)), "complex64"),
        (tiff(ten_bits(GREY), photometric="cfa"), "colour model CFA"),
        (tiff(COLOUR)[:-500], "truncated"),
        (encoded(COLOUR, "TIFF", compression="tiff_lzw")[:-500], "truncated"),
        (bytes(128) + b"DICM" + bytes(99), "DICOM"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (encoded(COLOUR)[:20], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_by_its_true_cause(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode(data, 32)
