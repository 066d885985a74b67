"""What requests may carry."""

from typing import TypeVar

from chalice.app import Blueprint
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from functions.api.errors import refusal
from nestling.core.errors import InputError
from nestling.core.history.log import Seen
from nestling.pipeline.dataset.corrections import Correction
from nestling.pipeline.release.decisions import MAX_COMMENT
from nestling.pipeline.review.images import MAX_PHOTO_BYTES
from nestling.pipeline.review.paging import Paging

Model = TypeVar("Model", bound=BaseModel)


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", val_json_bytes="base64")


class Comment(Input):
    comment: str = Field(default="", max_length=MAX_COMMENT)
    seen: Seen | None = None


class Keeping(Input):
    uri: str
    keep: bool = True


class Reason(Input):
    reason: str = Field(max_length=MAX_COMMENT)


class Photo(Input):
    image: bytes = Field(min_length=1, max_length=MAX_PHOTO_BYTES)


class Corrections(Input):
    corrections: list[Correction] = Field(min_length=1, max_length=1000)


class ImageName(Input):
    uri: str


class ProblemPaging(Paging):
    limit: int = Field(default=24, ge=1, le=1000)


def query(routes: Blueprint, kind: type[Model]) -> Model:
    try:
        return kind.model_validate(dict(routes.current_request.query_params or {}))
    except ValidationError as error:
        raise refusal(error, "The query") from error


def body(routes: Blueprint, kind: type[Model]) -> Model:
    try:
        return kind.model_validate_json(routes.current_request.raw_body or "{}")
    except ValidationError as error:
        raise refusal(error, "The body") from error


def caller(routes: Blueprint) -> str:
    """Who signed the request, as API Gateway found it."""
    return str(routes.current_request.context["identity"]["userArn"])


def version_number(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise InputError(f"{text!r} is not a version's number.")
    return int(text)
