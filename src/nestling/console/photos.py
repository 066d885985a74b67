"""Photos between the browser and the API, decoded as the endpoint decodes them, and their explanations."""

import base64
import io
import threading
from contextlib import suppress
from functools import lru_cache
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from nestling.aws.bucket import Bucket
from nestling.aws.clients import Clients
from nestling.console.context import api, clients
from nestling.core.dataset.pixel_range import Range
from nestling.core.errors import InputError, NestlingError, NotFoundError
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.review.images import MAX_PHOTO_BYTES
from nestling.reports.explanations import NO_HEATMAP, Explainer, as_jpeg
from nestling.serving import images

MAX_UPLOAD_BYTES = 64 * 2**20
_LONGEST_SIDE = 1600
_loading = threading.Lock()


def for_api(photo: bytes, pixel_range: Range | None = None) -> str:
    """A photo goes as it is, unless it is too large for the API, as a phone's often are."""
    return _base64(photo if len(photo) <= MAX_PHOTO_BYTES else _as_jpeg(photo, pixel_range))


def for_browser(encoded: str, pixel_range: Range | None = None) -> str:
    """The pipeline reads formats that browsers do not, such as TIFF."""
    return _base64(_as_jpeg(base64.b64decode(encoded), pixel_range))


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


def explain(run: str, photo: bytes, label: str | None = None, own_uri: str = "") -> dict[str, Any]:
    """A heatmap and similar images, from the run's model, which is read with the user's credentials.

    It has only `why_not` if the model cannot be run, since the page is still of use.
    """
    try:
        record = api().get("runs", run)
        if not record["model"] or record.get("pruned"):
            raise NotFoundError("This run has no model.")
        with _loading:
            bucket, explainer = _explainer(clients(), record["model"])
        explained = explainer.explain(photo, label if label in explainer.classes else None, own_uri=own_uri)
        similar = [
            {"uri": other.uri, "labels": other.labels, "thumbnail": _base64(bucket.get_span(other.thumbnail))}
            for other, _ in explained.similar
        ]
    except (NestlingError, BotoCoreError, ClientError) as error:
        return {"why_not": f"There is no heatmap. {error}"}
    return {
        "label": explained.label,
        "shows_anomalies": explained.shows_anomalies,
        "classes": explainer.classes,
        "probability": explained.probability,
        "picture": explained.heatmap and _base64(as_jpeg(explained.picture)),
        "why_not": None if explained.heatmap else NO_HEATMAP,
        "similar": similar,
    }


@lru_cache(2)
def _explainer(aws: Clients, artifact: str) -> tuple[Bucket, Explainer]:
    bucket = Bucket(aws, S3Uri.parse(artifact).bucket)
    return bucket, Explainer(bucket, artifact)


def _base64(image: bytes) -> str:
    return base64.b64encode(image).decode()
