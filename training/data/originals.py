"""Fetches a user's original image from S3, and encodes images as PNG or JPEG."""

import io

from botocore.exceptions import ClientError
from PIL import Image

from nestling.aws.clients import Clients, error_code, is_missing
from nestling.core.dataset.rows import Problem, Row, access_denied
from nestling.core.storage.layout import S3Uri
from nestling.serving.images import MAX_BYTES

THUMBNAIL_SIZE = 160


def fetch_original(clients: Clients, uri: str, etag: str = "") -> bytes:
    """The object's bytes. It raises ClientError, also if `etag` is given and the object has another.

    A file that is too large is cut one byte past the limit, so that decoding refuses it by name.
    """
    bucket, key = S3Uri.parse(uri)
    s3 = clients["s3"]
    response = (
        s3.get_object(Bucket=bucket, Key=key, IfMatch=f'"{etag}"')
        if etag
        else s3.get_object(Bucket=bucket, Key=key)
    )
    with response["Body"] as body:
        return body.read(MAX_BYTES + 1)


def fetch_problem(row: Row, error: ClientError) -> Problem:
    """What to tell the user of an image that `fetch_original` could not get. Other errors are raised."""
    if error_code(error) == "AccessDenied":
        return row.problem("denied", access_denied(S3Uri.parse(row.uri).bucket))
    if error_code(error) == "InvalidObjectState":
        return row.problem("missing", "it is archived. Restore it, or remove the line.")
    if is_missing(error) or error_code(error) == "PreconditionFailed":
        return row.problem("missing", "it was replaced or deleted after the run began.")
    raise error


def as_png(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def as_jpeg(image: Image.Image, quality: int = 80) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def thumbnail(image: Image.Image, size: int = THUMBNAIL_SIZE) -> bytes:
    """A JPEG that fits in a square of `size` pixels. It shrinks `image` in place."""
    image.thumbnail((size, size))
    return as_jpeg(image)
