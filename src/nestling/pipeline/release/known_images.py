"""Asking an endpoint about images whose answers were recorded at evaluation."""

import io
import tarfile
from typing import NamedTuple

from pydantic import ValidationError

from nestling.aws.endpoints import Endpoints
from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.tasks import TASKS
from nestling.core.tasks.documents import KnownAnswers
from nestling.core.traffic.captures import RELEASE_CHECK
from nestling.pipeline.release.context import Releasing

IMAGES = 8


class Known(NamedTuple):
    answers: KnownAnswers
    files: dict[str, bytes]


def read_known(work: Releasing) -> Known | None:
    """None only for an artifact that has passed before, which is better served unchecked than not at all."""
    bucket = work.services.bucket
    try:
        with tarfile.open(fileobj=io.BytesIO(bucket.open(work.keys.known).read())) as archive:
            files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
        return Known(KnownAnswers.model_validate_json(files["answers.json"]), files)
    except (NotFoundError, tarfile.TarError, KeyError, ValidationError) as error:
        if work.release.tried or work.release.step("verify").cached:
            return None
        raise NestlingError(
            f"It cannot be checked, as {bucket.uri(work.keys.known)} has been deleted or damaged. "
            "Make a new version with `nestling run --force`."
        ) from error


def check_known_images(work: Releasing, images: Known, endpoints: Endpoints) -> None:
    known, files = images
    # The archive takes the classes in turn, so its first images cover as many as they can.
    for image in known.images[:IMAGES]:
        recorded = dict(zip(known.classes, image.probabilities, strict=True))
        try:
            answer = endpoints.predict(work.project, files[image.name], RELEASE_CHECK)
        except NestlingError as error:
            raise NestlingError(f"The endpoint failed on a known image. {error}") from error
        if answer["version"] != work.release.version:
            raise NestlingError(f"The endpoint answered as version {answer['version']}.")
        if mistake := TASKS[known.task].mistake(recorded, image.answer, answer["predictions"][0]):
            raise NestlingError(mistake)
