"""Asking the endpoint about images whose answers were recorded at evaluation."""

import io
import tarfile

from nestling.core.errors import NestlingError
from nestling.core.tasks import TASKS
from nestling.core.tasks.documents import KnownAnswers
from nestling.pipeline.release.context import Releasing

IMAGES = 8


def check_known_images(work: Releasing) -> None:
    with tarfile.open(fileobj=io.BytesIO(work.services.bucket.open(work.keys.known).read())) as archive:
        files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
    known = KnownAnswers.model_validate_json(files["answers.json"])
    # The archive takes the classes in turn, so its first images cover as many as they can.
    for image in known.images[:IMAGES]:
        recorded = dict(zip(known.classes, image.probabilities, strict=True))
        try:
            answer = work.services.endpoints.predict(work.project, files[image.name])
        except NestlingError as error:
            raise NestlingError(f"The endpoint failed on a known image. {error}") from error
        if answer["version"] != work.release.version:
            raise NestlingError(f"The endpoint answered as version {answer['version']}.")
        if mistake := TASKS[known.task].mistake(recorded, image.answer, answer["predictions"][0]):
            raise NestlingError(mistake)
