"""Images on their way between the browser and the API."""

import base64
import io

from PIL import Image, ImageOps

from nestling.core.errors import InputError
from nestling.pipeline.review.images import MAX_PHOTO_BYTES

MAX_UPLOAD_BYTES = 64 * 2**20
_LONGEST_SIDE = 1600


def for_api(photo: bytes) -> str:
    """A photo goes as it is, unless it is too large for the API, as a phone's often are."""
    return base64.b64encode(photo if len(photo) <= MAX_PHOTO_BYTES else _as_jpeg(photo)).decode()


def for_browser(encoded: str) -> str:
    """The pipeline reads formats that browsers do not, such as TIFF."""
    return base64.b64encode(_as_jpeg(base64.b64decode(encoded))).decode()


def _as_jpeg(data: bytes) -> bytes:
    try:
        image = Image.open(io.BytesIO(data))
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        upright = ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError("That file is not a readable image. Choose a JPEG, PNG or WebP.") from error
    buffer = io.BytesIO()
    upright.save(buffer, "JPEG", quality=92)
    return buffer.getvalue()
