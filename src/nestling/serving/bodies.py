"""Reading the images in a request's body."""

import base64
import io
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np

from . import arrays
from .arrays import Array
from .images import ImageError, Pixels, Preprocessing, pixels_of, resize

# InvokeEndpoint's own limit, and a count that keeps a request well inside its 60 seconds.
MAX_BODY_BYTES = 6 * 2**20
MAX_IMAGES = 128

# An image file's bytes, or its pixels.
Item = bytes | Array

# Either alphabet, perhaps in a data URL, in quotes, or as Python prints bytes.
_BASE64 = re.compile(rb"""(?:b?["'])?(?:data:[^,]{0,200},)?([\w+/%-]++)(?:=|%3D)*+["']?""", re.IGNORECASE)
_LINE_BREAKS = re.compile(rb"\s+|\\[rn]|\\(?=/)")
# Binary files fail this at once. A plain PBM, PGM or PPM is text too.
_STARTS_AS_TEXT = re.compile(rb"(?!P[1-3]\s)[\s!-~]{16}")


class RequestError(ValueError):
    """The caller's mistake, with the HTTP status that names its kind."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def read_images(body: bytes, media_type: str, preprocessing: Preprocessing) -> list[Pixels]:
    items = read_items(body, media_type)
    names = (
        f"Image {number + 1}" if len(items) > 1 else "The image cannot be used"
        for number in range(len(items))
    )
    return [_pixels(item, name, preprocessing) for name, item in zip(names, items, strict=True)]


def read_items(body: bytes, media_type: str) -> Sequence[Item]:
    reader = _read_file if media_type.startswith("image/") else _READERS.get(media_type)
    if reader is None:
        raise RequestError(
            f"Content-Type {media_type!r:.100} is not supported. Send image/jpeg, image/png, image/webp, "
            f"{', '.join(_READERS)}.",
            415,
        )
    if not body:
        raise RequestError("The body is empty.")
    if len(body) > MAX_BODY_BYTES:
        raise RequestError(f"The body has {len(body):,} bytes, and the limit is {MAX_BODY_BYTES:,}.", 413)
    return reader(body)


def _pixels(item: Item, name: str, preprocessing: Preprocessing) -> Pixels:
    try:
        if isinstance(item, bytes):
            return pixels_of(item, preprocessing)
        return resize(arrays.to_image(item, preprocessing.pixel_range), preprocessing)
    except ImageError as error:
        raise RequestError(f"{name}: {error}.") from error


def _check_count(count: int, hint: str = "") -> None:
    if count == 0:
        raise RequestError("The body holds no images.")
    if count > MAX_IMAGES:
        raise RequestError(f"The body holds {count:,} images, and the limit is {MAX_IMAGES}.{hint}", 413)


def _split(array: Array) -> Sequence[Item]:
    if array.size == 0:
        raise RequestError("The body holds no images.")
    batch = arrays.as_batch(array)
    hint = " If this is one grey image, send it as height x width x 1." if array.ndim == 2 else ""
    _check_count(len(batch), hint)
    return list(batch)


def _read_file(body: bytes) -> Sequence[Item]:
    return [(_STARTS_AS_TEXT.match(body) and _from_base64(body)) or body]


def _from_base64(text: bytes) -> bytes | None:
    """The bytes that the text spells, with or without padding and line breaks. None if it is not base64."""
    if not (found := _BASE64.fullmatch(_LINE_BREAKS.sub(b"", text))):
        return None
    try:
        return base64.urlsafe_b64decode(unquote_to_bytes(found[1]) + b"==")
    except ValueError:
        return None


def _read_npy(body: bytes) -> Sequence[Item]:
    """`np.load` would allocate whatever the header claims, before finding the data missing."""
    stream = io.BytesIO(body)
    try:
        major, _ = np.lib.format.read_magic(stream)
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
    except Exception as error:  # The header is a Python literal, so any of the parser's errors can surface.
        raise RequestError(f"The body is not an NPY file: {error!s:.200}") from error
    if dtype.kind not in "uif":
        raise RequestError(f"An NPY array must hold integers or floats, not {dtype!s:.100}.")
    data = memoryview(body)[stream.tell() :]
    if len(shape) > 4 or min(shape, default=1) < 1:
        raise RequestError(f"An NPY array of shape {shape!s:.100} holds no images.")
    if math.prod(shape) * dtype.itemsize != len(data):
        raise RequestError(f"The NPY header says {shape!s:.100} of {dtype}, but {len(data):,} bytes follow.")
    return _split(np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C"))


def _read_json(body: bytes) -> Sequence[Item]:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not JSON: {error}.") from error
    if isinstance(document, list) and not (document and isinstance(_unwrapped(document[0]), str)):
        return _split(_numbers(document, "The body"))
    instances = document.get("instances") if isinstance(document, dict) else None
    if instances is None:  # Images in base64 need no name to be told from pixels.
        inner = _unwrapped(document)
        listed = inner if isinstance(inner, list) else [inner]
        instances = listed if all(isinstance(_unwrapped(each), str) for each in listed) else None
    if not isinstance(instances, list):
        raise RequestError('A JSON body must be an array of pixels, or {"instances": [image, ...]}.')
    _check_count(len(instances))
    return [_instance(value, f"Image {number}") for number, value in enumerate(instances, start=1)]


def _unwrapped(value: Any) -> Any:
    """What lies under `b64`, or under an object's only key, such as `image` or `image_bytes`."""
    while isinstance(value, dict) and ("b64" in value or len(value) == 1):
        value = value.get("b64", next(iter(value.values())))
    return value


def _instance(value: Any, where: str) -> Item:
    if not isinstance(value, dict | str):
        return _numbers(value, where)
    if isinstance(text := _unwrapped(value), str) and (data := _from_base64(text.encode(errors="replace"))):
        return data
    raise RequestError(f'{where} must be an array, or {{"b64": an image file in base64}}.')


def _read_csv(body: bytes) -> Sequence[Item]:
    lines = [line for line in body.decode("utf-8-sig", "replace").splitlines() if line.strip()]
    _check_count(len(lines), " Each line is one whole image.")
    return [_numbers(line.split(","), f"Image {number}") for number, line in enumerate(lines, start=1)]


def _numbers(values: Any, where: str) -> Array:
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise RequestError(
            f"{where} must hold only numbers, in rows of one length: {error!s:.200}"
        ) from error


_READERS: dict[str, Callable[[bytes], Sequence[Item]]] = {
    "application/x-image": _read_file,
    "application/octet-stream": _read_file,
    "application/base64": _read_file,
    "text/plain": _read_file,
    "application/x-npy": _read_npy,
    "application/json": _read_json,
    "text/csv": _read_csv,
}
