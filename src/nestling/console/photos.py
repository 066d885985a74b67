"""Images on their way between the browser and the API. They are decoded as the endpoint decodes them."""

import base64
import io
from contextlib import suppress

from nestling.core.dataset.pixel_range import Range
from nestling.core.errors import InputError
from nestling.pipeline.review.images import MAX_PHOTO_BYTES
from nestling.serving import images

MAX_UPLOAD_BYTES = 64 * 2**20
_LONGEST_SIDE = 1600


def for_api(photo: bytes, pixel_range: Range | None = None) -> str:
    """A photo goes as it is, unless it is too large for the API, as a phone's often are."""
    return base64.b64encode(photo if len(photo) <= MAX_PHOTO_BYTES else _as_jpeg(photo, pixel_range)).decode()


def for_browser(encoded: str, pixel_range: Range | None = None) -> str:
    """The pipeline reads formats that browsers do not, such as TIFF."""
    return base64.b64encode(_as_jpeg(base64.b64decode(encoded), pixel_range)).decode()


def is_deep(photo: bytes) -> bool:
    with suppress(images.ImageError):  # The endpoint says what is wrong with it.
        return images.is_deep(photo)
    return False


def _as_jpeg(data: bytes, pixel_range: Range | None) -> bytes:
    try:
        image = images.decode(data, _LONGEST_SIDE, pixel_range)
    except images.ImageError as error:
        advice = "Choose a JPEG, PNG or WebP."
        raise InputError(f"That file is not a readable image ({error}). {advice}") from error
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=92)
    return buffer.getvalue()
