"""The smoke test: an endpoint must answer known images as the version did at evaluation."""

import io
import tarfile
from typing import NamedTuple

from pydantic import ValidationError

from nestling.aws.endpoints import Endpoints, EndpointState
from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import S3Uri
from nestling.core.tasks.documents import KnownAnswers
from nestling.core.tasks.task import TASKS
from nestling.core.traffic.captures import RELEASE_CHECK
from nestling.pipeline.release import endpoint
from nestling.pipeline.release.deployment import Deployment
from nestling.pipeline.release.execution import ReleaseExecution

IMAGES = 8


class KnownImageFiles(NamedTuple):
    answers: KnownAnswers
    files: dict[str, bytes]


def read_known(work: ReleaseExecution) -> KnownImageFiles | None:
    """None only for an artifact that has passed before, which is better served unchecked than not at all."""
    bucket = work.services.bucket
    try:
        with tarfile.open(fileobj=io.BytesIO(bucket.open(work.keys.known).read())) as archive:
            files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
        return KnownImageFiles(KnownAnswers.model_validate_json(files["answers.json"]), files)
    except (NotFoundError, tarfile.TarError, KeyError, ValidationError) as error:
        if work.release.tried or work.release.step("verify").cached:
            return None
        raise NestlingError(
            f"It cannot be checked, as {bucket.uri(work.keys.known)} has been deleted or damaged. "
            "Make a new version with `nestling run --force`."
        ) from error


def check_known_images(work: ReleaseExecution, images: KnownImageFiles, endpoints: Endpoints) -> None:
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


UNCHECKED = (
    "Its run's known images are gone, so it was not checked again. This artifact has been live before."
)


def has_passed(work: ReleaseExecution) -> bool:
    """Take one step through the smoke test. False means: wait, and ask again."""
    release, subject = work.release, _subject(work)
    if not any(earlier.tried == subject and earlier.status == "live" for earlier in work.history.releases):
        state = work.services.smoke_tests.state(work.project)
        if state and state.busy:
            return False
        if not (known := read_known(work)):
            release.note(UNCHECKED)
        elif _is_ready(work, state):
            try:
                check_known_images(work, known, work.services.smoke_tests)
            except NestlingError as error:
                raise NestlingError(f"It failed its smoke test, and took no traffic. {error}") from error
        else:
            return False
    release.tried = subject
    return True


def _subject(work: ReleaseExecution) -> str:
    """A digest of all that decides the answers. What was live with the same is not tested again."""
    settings, container = work.release.endpoint, work.container()
    assert settings
    code = work.services.bucket.head(S3Uri.parse(container["Environment"]["SAGEMAKER_SUBMIT_DIRECTORY"]).key)
    hardware = settings.serverless_memory_mb or settings.instance_type
    return digest(container, work.release.etag, code and code["ETag"], hardware)


def _is_ready(work: ReleaseExecution, state: EndpointState | None) -> bool:
    services, config = work.services, endpoint.smoke_test_config(work.services, work.project, work.release)
    if state is None:
        assert work.release.endpoint
        one_host = work.release.endpoint.model_copy(update={"instances": 1, "max_instances": 0})
        services.monitoring.keep_logs(services.smoke_tests.name(work.project))
        Deployment(services.smoke_tests, work.project, config, work.container(), one_host).send(None, {})
        return False
    if state.config != config:
        services.smoke_tests.delete(work.project)  # An earlier release ended while this was still starting.
        return False
    if not state.has_taken(config):
        raise NestlingError(
            f"It did not start on its smoke-test endpoint, and took no traffic. {state.reason}"
        )
    return True
