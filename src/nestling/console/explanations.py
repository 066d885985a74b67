"""A heatmap and similar images, for a page. The model is read from the bucket with the user's credentials."""

import base64
import threading
from functools import lru_cache
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from nestling.aws.bucket import Bucket
from nestling.aws.clients import Clients
from nestling.console.context import api, clients
from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.storage.layout import S3Uri
from nestling.reports.explanations import NO_HEATMAP, Explainer, as_jpeg

_loading = threading.Lock()


def explanation(run: str, photo: bytes, label: str | None = None, own_uri: str = "") -> dict[str, Any]:
    """It has only `why_not` if the model cannot be run, since the page is still of use."""
    try:
        record = api().get("runs", run)
        if not record["model"] or record.get("pruned"):
            raise NotFoundError("This run has no model.")
        with _loading:
            bucket, explainer = _load(clients(), record["model"])
        seen = explainer.explain(photo, label if label in explainer.classes else None, own_uri=own_uri)
        similar = [
            {"uri": other.uri, "labels": other.labels, "thumbnail": _text(bucket.get_span(other.thumbnail))}
            for other, _ in seen.similar
        ]
    except (NestlingError, BotoCoreError, ClientError) as error:
        return {"why_not": f"There is no heatmap. {error}"}
    return {
        "label": seen.label,
        "probability": seen.probability,
        "picture": seen.heatmap and _text(as_jpeg(seen.picture)),
        "why_not": None if seen.heatmap else NO_HEATMAP,
        "similar": similar,
    }


@lru_cache(2)
def _load(aws: Clients, artifact: str) -> tuple[Bucket, Explainer]:
    bucket = Bucket(aws, S3Uri.parse(artifact).bucket)
    return bucket, Explainer(bucket, artifact)


def _text(image: bytes) -> str:
    return base64.b64encode(image).decode()
