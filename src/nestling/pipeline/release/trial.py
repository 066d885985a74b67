"""Asking a model about known images on an endpoint of its own, before any caller can reach it."""

from nestling.aws.endpoints import EndpointState
from nestling.core.errors import NestlingError
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.release import leftovers
from nestling.pipeline.release.context import Releasing
from nestling.pipeline.release.deployment import Deployment
from nestling.pipeline.release.known_images import check_known_images, read_known

UNCHECKED = (
    "Its run's known images are gone, so it was not checked again. This artifact has been live before."
)


def has_passed(work: Releasing) -> bool:
    """Take one step through the trial. False means: wait, and ask again."""
    release, subject = work.release, _subject(work)
    if not any(earlier.tried == subject and earlier.status == "live" for earlier in work.history.releases):
        state = work.services.trials.state(work.project)
        if state and state.busy:
            return False
        if not (known := read_known(work)):
            release.note(UNCHECKED)
        elif _is_ready(work, state):
            try:
                check_known_images(work, known, work.services.trials)
            except NestlingError as error:
                raise NestlingError(f"It failed its trial, and took no traffic. {error}") from error
        else:
            return False
    release.tried = subject
    return True


def _subject(work: Releasing) -> str:
    """All that decides the answers. What has been live with the same needs no trial: a rollback is quick."""
    settings, container = work.release.endpoint, work.container()
    assert settings
    code = work.services.bucket.head(S3Uri.parse(container["Environment"]["SAGEMAKER_SUBMIT_DIRECTORY"]).key)
    hardware = settings.serverless_memory_mb or settings.instance_type
    return digest(container, work.release.etag, code and code["ETag"], hardware)


def _is_ready(work: Releasing, state: EndpointState | None) -> bool:
    services, config = work.services, leftovers.trial_config(work.services, work.project, work.release)
    if state is None:
        assert work.release.endpoint
        one_host = work.release.endpoint.model_copy(update={"instances": 1, "max_instances": 0})
        services.monitoring.keep_logs(services.trials.name(work.project))
        Deployment(services.trials, work.project, config, work.container(), one_host).send(None, {})
        return False
    if state.config != config:
        services.trials.delete(work.project)  # An earlier release ended while this was still starting.
        return False
    if not state.has_taken(config):
        raise NestlingError(f"It did not start on its trial endpoint, and took no traffic. {state.reason}")
    return True
