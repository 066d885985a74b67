"""The second half of a release: move the endpoint, check it, and put it back if it is wrong."""

from collections.abc import Callable

from botocore.exceptions import ClientError

from nestling.aws.endpoints import EndpointState, update_options
from nestling.core.errors import NestlingError
from nestling.core.history import ReleaseStatus
from nestling.core.steps import Move, poll_seconds
from nestling.pipeline.job_steps import back_off
from nestling.pipeline.release import housekeeping
from nestling.pipeline.release.context import Releasing
from nestling.pipeline.release.known_images import check_known_images

# Beyond SageMaker's own limit for an update, which is half an hour plus two bakes of up to an hour.
DEADLINE_SECONDS = 4 * 3600


def deploy(work: Releasing) -> Move:
    """Take one step towards the config that the endpoint should be on. Endpoint calls do not wait."""
    release, step = work.release, work.release.step("deploy")
    step.begin()
    state = work.services.endpoints.state(work.project)
    if step.elapsed > DEADLINE_SECONDS:
        release.note(f"The endpoint was still {state.status if state else 'missing'} at the deadline.")
        return work.finish("failed")
    if state and state.busy:
        return _wait(work)
    if release.undoing:
        return _undo(work, state)
    if release.config is None:
        _name_config(work, state)
    if state and state.config == release.config and state.status == "InService":
        step.end()
        return work.save(Move(next="Check"))
    if release.sent:
        return _not_taken(work, state)
    return _attempt(work, lambda: _send(work, state))


def check(work: Releasing) -> Move:
    work.release.step("check").begin()
    if not work.history.is_approved(work.release.version):
        raise NestlingError("It lost its approval while it was being deployed.")
    check_known_images(work)
    work.release.step("check").end()
    return _settle(work, "live")


def fail(work: Releasing, reason: str) -> Move:
    """End the release, first taking its config off the endpoint if it may have got there."""
    release = work.release
    release.note(reason)
    if release.config is None or release.undoing:
        return work.finish("failed")
    release.close_steps("failed")
    release.step("deploy").reset()
    release.undoing, release.sent = True, False
    return work.save(Move(next="Deploy"))


def _name_config(work: Releasing, state: EndpointState | None) -> None:
    release, previous = work.release, work.previous
    unchanged = previous and (previous.artifact, previous.endpoint) == (release.artifact, release.endpoint)
    if previous and unchanged and state and state.config == previous.config:
        release.config = previous.config
    else:
        release.config = work.services.stack.resource(work.owner)
    release.replaces = state.config if state else None
    # Saved before the endpoint is touched, so that whoever comes next knows that it may have been.
    work.save(Move(next="Deploy"))


def _attempt(work: Releasing, calls: Callable[[], None]) -> Move:
    try:
        calls()
    except ClientError as error:
        return work.save(back_off(work.release.step("deploy"), f"SageMaker refused the deployment. {error}"))
    return _wait(work)


def _send(work: Releasing, state: EndpointState | None) -> None:
    services, project, release = work.services, work.project, work.release
    config, settings = release.config, release.endpoint
    assert config
    assert settings
    assert release.artifact
    services.scaling.remove(services.endpoints.name(project))  # It would block a change of instance type.
    if state and state.status == "Failed":
        services.endpoints.delete(project)  # Nothing else can be done with a failed endpoint.
        return
    services.monitoring.publish_predictions(project)
    container = work.requests.container(release.artifact, release.version)
    services.endpoints.add_config(project, config, container, settings)
    alarm = services.monitoring.watch_errors(project, config)
    if state is None:
        services.endpoints.create(project, config)
    else:
        bake = services.stack.bake_seconds if settings.bake_seconds is None else settings.bake_seconds
        services.endpoints.update(project, config, update_options(settings, state.instances, alarm, bake))
    release.sent = True


def _not_taken(work: Releasing, state: EndpointState | None) -> Move:
    """SageMaker ends a rollback InService on the old config, often with no reason."""
    reason = state.reason if state else "The endpoint was deleted."
    work.release.step("deploy").end("failed")
    if state and state.status == "InService":
        work.release.note(
            f"SageMaker rolled the endpoint back. {reason or 'An alarm fired, or it timed out.'}"
        )
        return _settle(work, "rolled back")
    return fail(work, f"The endpoint did not start. {reason}")


def _undo(work: Releasing, state: EndpointState | None) -> Move:
    release, endpoints = work.release, work.services.endpoints
    # Only to what was serving just before: a stopped endpoint's last model may have been rejected.
    back = release.replaces if work.previous and work.previous.config == release.replaces else None
    if state is None or (state.status == "InService" and (back == state.config != release.config)):
        release.step("deploy").end("failed")
        return _settle(
            work, "rolled back" if state and release.step("check").status == "failed" else "failed"
        )
    if back == release.config and state.status == "InService":
        return _settle(work, "failed")  # This release changed nothing, so there is nothing to undo.
    if back is None or state.status == "Failed":
        return _attempt(work, lambda: endpoints.delete(work.project))
    if release.sent:
        raise NestlingError(
            f"The endpoint could not be put back, so the sweep will try again. {state.reason}"
        )

    def put_back() -> None:
        endpoints.update(work.project, back, {})
        release.sent = True

    return _attempt(work, put_back)


def _settle(work: Releasing, status: ReleaseStatus) -> Move:
    if status != "live" and not work.history.is_approved(work.release.version):
        status = "superseded"
    serving = work.release if status == "live" else work.previous
    try:
        housekeeping.settle(work.services, work.project, work.history, serving)
    except ClientError as error:
        # The endpoint is as it should be, and an old alarm that lingers is no reason to disturb it.
        work.release.note(f"Scaling and alarms could not be brought up to date. {error}")
    return work.finish(status)


def _wait(work: Releasing) -> Move:
    return work.save(Move(next="Wait", seconds=poll_seconds(work.release.step("deploy").elapsed)))
