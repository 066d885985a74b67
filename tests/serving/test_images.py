import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from nestling.serving import images
from nestling.serving.images import MAX_BYTES, ImageError, Preprocessing, decode, normalise, prepare, resize
from tests.serving.models import RED, encoded, plain

NOISE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


def palette(**info):
    image = Image.new("P", (16, 16), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return encoded(image, **info)


def png_claiming(width, height):
    data = encoded(plain(RED))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


KINDS = {
    "grey": (encoded(Image.new("L", (16, 16), 77)), (77, 77, 77)),
    "one bit": (encoded(Image.new("1", (16, 16), 1)), (255, 255, 255)),
    "16-bit PNG": (encoded(np.full((16, 16), 100 * 257, np.uint16)), (100, 100, 100)),
    "big-endian 16-bit TIFF": (encoded(np.full((16, 16), 25000, ">u2"), "TIFF"), (97, 97, 97)),
    "float TIFF": (encoded(np.full((16, 16), 0.4, np.float32), "TIFF"), (102, 102, 102)),
    "palette": (palette(), (10, 200, 30)),
    "transparent palette": (palette(transparency=1), (255, 255, 255)),
    "GIF": (palette(format="GIF"), (10, 200, 30)),
    "half transparent": (encoded(Image.new("RGBA", (16, 16), (0, 0, 0, 128))), (127, 127, 127)),
    "transparent grey": (encoded(Image.new("LA", (16, 16), (0, 0))), (255, 255, 255)),
    "CMYK JPEG": (encoded(Image.new("CMYK", (16, 16), (0, 255, 255, 0)), "JPEG"), RED),
    "WebP": (encoded(plain(RED), "WEBP", lossless=True), RED),
    **{
        format: (encoded(plain(RED), format), RED)
        for format in ("BMP", "PPM", "JPEG2000", "TGA", "PCX", "QOI", "SGI", "DDS")
    },
    "AVIF": (encoded(Image.new("RGB", (16, 16), "white"), "AVIF", quality=100), (255, 255, 255)),
    "10-bit PGM": (b"P5 16 16 1023\n" + struct.pack(">H", 401) * 256, (100, 100, 100)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_image_comes_out_in_its_own_colour(kind):
    data, colour = KINDS[kind]
    image = decode(data, 8)
    assert image.mode == "RGB"
    assert image.getpixel((4, 4)) == colour


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = decode(encoded(NOISE, format), 224)
    stored.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(stored)
    assert np.array_equal(decode(encoded(NOISE, format, exif=exif), 224), upright)


def test_a_large_jpeg_is_decoded_small_but_never_below_the_input_size():
    assert decode(encoded(plain(RED, 1000, 2000), "JPEG"), 224).size == (500, 250)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b"", "not an image", id="empty"),
        pytest.param(b"<html>", "not an image", id="text"),
        pytest.param(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image", id="a program"),
        pytest.param(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99), "a HEIC image", id="HEIC"),
        pytest.param(b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic" + bytes(99), "a HEIC image", id="HEIF"),
        pytest.param(png_claiming(60_000_000, 1), "too long a side", id="a long line"),
        pytest.param(png_claiming(1, 70_000), "too long a side", id="a tall line"),
        pytest.param(encoded(NOISE, "JPEG")[:-500], "corrupt or truncated", id="cut JPEG"),
        pytest.param(encoded(NOISE)[:-500], "corrupt or truncated", id="cut PNG"),
        pytest.param(png_claiming(9000, 9000), "too many pixels", id="over our limit"),
        pytest.param(png_claiming(100_000, 100_000), "too many pixels", id="over Pillow's limit"),
    ],
)
def test_a_bad_image_is_refused_with_its_cause(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode(data, 224)


@pytest.mark.parametrize("mode", ["RGBA", "P", "LA", "RGB"])
def test_strips_join_up_and_a_large_image_is_shrunk(mode, monkeypatch):
    source = Image.fromarray(np.dstack([NOISE, NOISE[..., 0]])).convert(mode)
    whole = decode(encoded(source), 8)
    monkeypatch.setattr(images, "_STRIP_PIXELS", 420)
    assert np.array_equal(decode(encoded(source), 8), whole)
    monkeypatch.setattr(images, "LARGE_PIXELS", 2000)
    monkeypatch.setattr(images, "_SHRUNK_PIXELS", 300)
    assert np.array_equal(decode(encoded(source), 8), whole.reduce(3))
    assert decode(encoded(source), 20).size == (30, 20)


MEASURE = """
import sys
from concurrent.futures import ThreadPoolExecutor
from nestling.serving.images import decode
data = sys.stdin.buffer.read()
def peak():
    return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) * 1024
before = peak()
list(ThreadPoolExecutor(3).map(lambda _: decode(data, 224).size, range(3)))
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_several_large_images_at_once_take_little_more_memory_than_one_holds():
    data = encoded(Image.new("RGBA", (6000, 6000), (9, 9, 9, 99)), compress_level=1)
    done = subprocess.run([sys.executable, "-c", MEASURE], input=data, capture_output=True, check=True)
    assert int(done.stdout) < 1.7 * 6000 * 6000 * 4


def test_an_oversized_file_is_refused():
    with pytest.raises(ImageError, match="too many bytes"):
        decode(bytes(MAX_BYTES + 1), 224)


def test_resizing_keeps_the_edges_and_changes_nothing_a_second_time():
    wide = plain((0, 0, 0), 100, 400)
    wide[:, :10] = RED
    once = resize(Image.fromarray(wide), Preprocessing())
    assert once.shape == (224, 224, 3)
    assert tuple(once[100, 0]) == RED
    assert np.array_equal(resize(decode(encoded(once), 224), Preprocessing()), once)


def test_preparing_standardises_each_channel_and_puts_channels_first():
    image = prepare(encoded(plain(RED)), Preprocessing())
    assert (image.shape, image.dtype) == ((3, 224, 224), np.float32)
    assert image[:, 0, 0] == pytest.approx([0.515 / 0.229, -0.456 / 0.224, -0.406 / 0.225])
    assert np.array_equal(normalise(plain(RED, 224, 224)[None], Preprocessing()), image[None])
