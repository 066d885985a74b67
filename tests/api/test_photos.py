import base64
import io

import numpy as np
import pytest
from PIL import Image

from nestling.console import photos
from nestling.pipeline.review.images import MAX_PHOTO_BYTES
from tests.serving.models import encoded


@pytest.mark.parametrize("side", [16, 1100])
def test_a_deep_photo_is_shown_through_the_range_also_when_it_is_too_large_to_send_whole(side):
    photo = encoded(np.full((side, side), 30, np.float32), "TIFF")
    sent = photos.for_api(photo, (20, 40))
    assert (base64.b64decode(sent) == photo) == (len(photo) <= MAX_PHOTO_BYTES)
    shown = Image.open(io.BytesIO(base64.b64decode(photos.for_browser(sent, (20, 40)))))
    assert shown.getpixel((3, 3)) == (128, 128, 128)
    assert photos.is_deep(photo)
    assert not photos.is_deep(b"no image")
