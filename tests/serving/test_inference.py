import base64
import csv
import io
import json
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nestling.serving.bodies import MAX_BODY_BYTES, MAX_IMAGES, read_images
from nestling.serving.images import Preprocessing
from nestling.serving.inference import model_fn, transform_fn
from tests.serving.models import BLUE, CLASSES, GREEN, RED, encoded, plain

NPY, JSON, CSV = "application/x-npy", "application/json", "text/csv"
COLOURS = np.stack([plain(RED), plain(GREEN), plain(BLUE), plain(RED), plain(RED)])
PHOTOS = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)
GREYS = PHOTOS[..., :1].repeat(3, axis=-1)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def npy_header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return stream.getvalue()


def csv_rows(images):
    return "".join(",".join(map(str, image.ravel())) + "\r\n" for image in images)


def pixels(body, media_type):
    return np.stack(read_images(body, media_type, Preprocessing(32)))


@pytest.mark.parametrize(
    ("format", "content_type"),
    [("JPEG", "image/jpeg"), ("PNG", "Image/PNG"), ("WEBP", "image/webp"), ("JPEG", "application/x-image")],
)
def test_a_photo_is_answered_with_its_label_and_the_version(served, format, content_type):
    response = transform_fn(served, encoded(plain(GREEN, 50, 70), format), content_type, None)
    (prediction,) = response.json["predictions"]
    assert (response.json["version"], response.json["compiler"]) == (7, None)
    assert (prediction["label"], prediction["unknown"]) == (CLASSES[1], False)
    assert list(prediction["probabilities"]) == CLASSES
    assert (
        prediction["confidence"] == prediction["probabilities"][CLASSES[1]] == pytest.approx(0.787, abs=0.01)
    )


LAYOUTS = {
    "NHWC": (PHOTOS, PHOTOS),
    "NCHW": (PHOTOS.transpose(0, 3, 1, 2), PHOTOS),
    "HWC": (PHOTOS[0], PHOTOS[:1]),
    "CHW": (PHOTOS[0].transpose(2, 0, 1), PHOTOS[:1]),
    "RGBA": (np.dstack([PHOTOS[0], np.full((32, 32), 255, np.uint8)]), PHOTOS[:1]),
    "HW": (GREYS[0, ..., 0], GREYS[:1]),
    "HW1": (GREYS[0, ..., :1], GREYS[:1]),
    "NHW": (GREYS[..., 0], GREYS),
    "NHW1": (GREYS[..., :1], GREYS),
    "N1HW": (GREYS[:, None, ..., 0], GREYS),
    "flat": (PHOTOS[0].ravel(), PHOTOS[:1]),
    "flat batch": (PHOTOS.reshape(5, -1), PHOTOS),
    "flat grey batch": (GREYS[..., 0].reshape(5, -1), GREYS),
    "0 to 1": (PHOTOS / 255, PHOTOS),
    "half floats": ((PHOTOS / 255).astype(np.float16), PHOTOS),
    "floats to 255": (PHOTOS.astype(np.float32), PHOTOS),
    "both ranges": (np.stack([PHOTOS[0] / 255, PHOTOS[1]]), PHOTOS[:2]),
    "Fortran order": (np.asfortranarray(PHOTOS.astype(">i4")), PHOTOS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pixels(layout):
    array, expected = LAYOUTS[layout]
    assert np.array_equal(pixels(npy(array), NPY), expected)
    assert np.array_equal(pixels(json.dumps(array.tolist()).encode(), JSON), expected)


@pytest.mark.parametrize("shape", [(64, 64), (256, 256), (300, 400), (480, 640)])
def test_a_grey_image_of_a_common_size_is_one_image(shape):
    assert len(pixels(npy(np.zeros(shape, np.uint8)), NPY)) == 1


def test_a_nearly_black_integer_image_is_not_taken_for_0_to_1():
    assert pixels(npy(np.ones((32, 32), np.uint8)), NPY).max() == 1


def test_csv_rows_and_json_instances_are_each_one_image():
    instances = [PHOTOS[0].tolist(), {"b64": base64.b64encode(encoded(PHOTOS[1])).decode()}]
    assert np.array_equal(pixels(json.dumps({"instances": instances}).encode(), JSON), PHOTOS[:2])
    assert np.array_equal(pixels(csv_rows(PHOTOS).encode("utf-8-sig"), CSV), PHOTOS)


def test_csv_answers_are_a_row_an_image_with_names_kept_as_text(served):
    response = transform_fn(served, csv_rows(COLOURS), "text/csv; charset=utf-8", CSV)
    rows = list(csv.reader(io.StringIO(response.data.decode())))
    assert [row[0] for row in rows] == ["red", CLASSES[1], "'=blue()", "red", "red"]
    assert [float(cell) for cell in rows[0][1:]] == pytest.approx(
        [0.787, 0, 7, 0.787, 0.107, 0.107], abs=1e-3
    )


def test_npy_answers_are_probabilities_with_the_version_in_a_header(served):
    response = transform_fn(served, npy(COLOURS), NPY, NPY)
    probabilities = np.load(io.BytesIO(response.data))
    assert (probabilities.shape, probabilities.dtype) == ((5, 3), np.float32)
    assert probabilities.argmax(axis=1).tolist() == [0, 1, 2, 0, 0]
    assert response.headers["X-Amzn-SageMaker-Custom-Attributes"] == "version=7"


def test_a_model_without_a_version_says_so(model_dir):
    assert transform_fn(model_fn(model_dir), npy(COLOURS), NPY, JSON).json["version"] is None


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("", JSON),
        ("*/*", JSON),
        ("text/*", CSV),
        ("text/csv; charset=utf-8", CSV),
        ("application/json;q=0.2, application/x-npy;q=0.9", NPY),
        ("text/html, */*;q=0.1", JSON),
        ("application/json;q=0, */*", CSV),
    ],
)
def test_accept_chooses_the_answers_type(served, accept, expected):
    assert transform_fn(served, npy(COLOURS), NPY, accept).mimetype == expected


def test_an_accept_that_cannot_be_met_is_refused(served):
    response = transform_fn(served, npy(COLOURS), NPY, "text/html")
    assert response.status_code == 406
    assert "application/x-npy" in response.json["error"]


def test_each_prediction_is_logged_for_the_metric_filters(served, capsys):
    transform_fn(served, npy(np.stack([plain(RED), plain((255, 255, 255))])), NPY, JSON)
    assert capsys.readouterr().out.splitlines() == [
        '{"event": "prediction", "confidence": 0.787, "unknown": 0}',
        '{"event": "prediction", "confidence": 0.3333, "unknown": 1}',
    ]


BAD_BODIES = {
    "unknown type": (b"x", "text/html", 415, "not supported"),
    "no type": (b"x", None, 415, "not supported"),
    "empty": (b"", "image/png", 400, "empty"),
    "too large": (bytes(MAX_BODY_BYTES + 1), "image/png", 413, "limit"),
    "not an image": (b"hello", "image/jpeg", 400, "not an image"),
    "cut image": (encoded(PHOTOS[0])[:200], "image/png", 400, "truncated"),
    "not NPY": (b"hello", NPY, 400, "not an NPY"),
    "pickle": (npy(np.array([{}], object)), NPY, 400, "integers or floats"),
    "header claims terabytes": (npy_header((10**6, 10**6)), NPY, 400, "0 bytes follow"),
    "header claims nothing": (npy_header((10**30, 0)), NPY, 400, "no images"),
    "negative shape": (npy_header((-8, -8)) + bytes(64), NPY, 400, "no images"),
    "scalar": (npy(np.uint8(1)), NPY, 400, "not an image"),
    "two channels": (npy(np.zeros((1, 32, 32, 2))), NPY, 400, "shape (32, 32, 2)"),
    "too many": (npy(np.zeros((MAX_IMAGES + 1, 8, 8, 1), np.uint8)), NPY, 413, "129 images"),
    "grey or flat": (npy(np.zeros((768, 1024), np.uint8)), NPY, 413, "height x width x 1"),
    "normalised": (npy(PHOTOS / 127 - 1), NPY, 400, "without normalising"),
    "NaN": (npy(np.full((32, 32), np.nan)), NPY, 400, "nan"),
    "not JSON": ("{", JSON, 400, "not JSON"),
    "deep JSON": ("[" * 100_000, JSON, 400, "not JSON"),
    "other JSON": ('{"image": 1}', JSON, 400, "instances"),
    "no instances": ('{"instances": []}', JSON, 400, "no images"),
    "empty array": ("[[]]", JSON, 400, "no images"),
    "ragged": ("[[1, 2], [3]]", JSON, 400, "one length"),
    "bad base64": ('{"instances": [{"b64": 1}]}', JSON, 400, "base64"),
    "CSV header": ("a,b\n1,2", CSV, 400, "only numbers"),
    "a lone image has no number": (b"text", "image/png", 400, "The image cannot be used: "),
    "short second row": (csv_rows(PHOTOS[:1]) + "1,2", CSV, 400, "Image 2: a flat image"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_body_gets_a_4xx_that_names_the_cause(served, case):
    body, content_type, status, cause = BAD_BODIES[case]
    response = transform_fn(served, body, content_type, JSON)
    assert response.status_code == status
    assert cause in response.json["error"]


GOOD_BODIES = [
    *((encoded(PHOTOS[0], format), "image/any") for format in ("JPEG", "PNG", "WEBP", "BMP", "GIF")),
    (npy(PHOTOS), NPY),
    (json.dumps({"instances": PHOTOS[:1].tolist()}).encode(), JSON),
    (csv_rows(PHOTOS).encode(), CSV),
]


@pytest.mark.filterwarnings("ignore")
@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.integers(0, len(GOOD_BODIES) - 1), st.integers(0, 130), st.binary(min_size=1, max_size=4))
def test_a_damaged_body_never_raises(served, index, position, damage):
    body, content_type = GOOD_BODIES[index]
    damaged = body[:position] + damage + body[position + len(damage) :]
    assert transform_fn(served, damaged, content_type, JSON).status_code in (200, 400, 413)


FILE = encoded(PHOTOS[0]) + b"\0"
TEXT = base64.b64encode(FILE).decode()
SPELLINGS = {
    "standard": TEXT,
    "unpadded": TEXT.rstrip("="),
    "URL-safe": base64.urlsafe_b64encode(FILE).decode(),
    "in lines": base64.encodebytes(FILE).decode().replace("\n", "\r\n"),
    "data URL": f"data:image/png;base64,{TEXT}",
    "printed bytes": str(base64.encodebytes(FILE)),
    "quoted": json.dumps(TEXT),
    "percent-encoded": quote(TEXT, safe=""),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_base64_is_taken_as_people_send_it(spelling):
    text = SPELLINGS[spelling]
    for media_type in ("application/x-image", "image/png", "text/plain"):
        assert np.array_equal(pixels(text.encode(), media_type), PHOTOS[:1])
    instances = ({"b64": text}, text, {"image_bytes": {"b64": text}})
    for document in (*({"instances": [each]} for each in instances), *instances, [text], {"images": [text]}):
        assert np.array_equal(pixels(json.dumps(document).encode(), JSON), PHOTOS[:1])


@pytest.mark.parametrize("top", [1, 255])
@pytest.mark.parametrize("beyond", [1e-6, 0.004, 0.15])
def test_a_float_a_little_outside_its_range_is_clipped(top, beyond):
    expected, array = PHOTOS[0].copy(), PHOTOS[0] * (top / 255)
    expected[0, 0], expected[0, 1], array[0, 0], array[0, 1] = 255, 0, top * (1 + beyond), -top * beyond
    assert np.array_equal(pixels(npy(array), NPY), [expected])


@pytest.mark.parametrize("array", [PHOTOS / 128, PHOTOS / 57 - 2.1, PHOTOS - 120.5, PHOTOS * 4.0])
def test_floats_that_fit_neither_range_are_refused(served, array):
    assert "0 to 1" in transform_fn(served, npy(array), NPY, JSON).json["error"]
