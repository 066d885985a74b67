"""Deploy: try the model away from traffic, then move the endpoint to it or, after a failure, put it back."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from botocore.exceptions import ClientError

from nestling.aws.clients import failure_of
from nestling.aws.endpoints import EndpointState, update_options
from nestling.core.errors import NestlingError
from nestling.core.runs.steps import Failure, Transition, poll_seconds
from nestling.pipeline.jobs.driver import back_off
from nestling.pipeline.jobs.requests import Requests
from nestling.pipeline.release import endpoint, execution, smoke_test
from nestling.pipeline.release.deployment import DEADLINE_SECONDS, Deployment
from nestling.pipeline.release.execution import ReleaseExecution

# Longer than any wait between attempts, so that a release ends on SageMaker's reason and not on the deadline.
_LAST_TRY_SECONDS = 1800
_REPLACED = (
    "SageMaker cannot turn instances into a serverless endpoint, so the endpoint was deleted and made again. "
    "It answered no requests in between."
)


def deploy(work: ReleaseExecution, caught: Failure | None) -> Transition:
    """Take one step towards the config that the endpoint should be on. Endpoint calls do not wait."""
    release, step = work.release, work.release.step("deploy")
    if step.settled:
        return Transition(next="Check")
    step.begin()
    state = work.services.endpoints.state(work.project)
    if step.elapsed > DEADLINE_SECONDS:
        release.note(f"The endpoint was still {state.status if state else 'missing'} at the deadline.")
        return work.finish("failed")
    if release.config is None and release.tried is None and (move := _smoke_test(work)):
        return move
    if state and state.busy:
        return _wait(work)
    if release.undoing:
        return _undo(work, state)
    if release.config is None:
        _name_config(work, state)
    if state and release.config and state.has_taken(release.config):
        step.end()
        return work.save(Transition(next="Check"))
    if release.sent:
        return _not_taken(work, state)
    return _attempt(work, lambda: _send(work, state))


def _smoke_test(work: ReleaseExecution) -> Transition | None:
    """None once the model has passed its smoke test."""
    try:
        if not smoke_test.has_passed(work):
            return _wait(work)
    except ClientError as error:
        return _refused(work, failure_of(error, "SageMaker refused its smoke test. "))
    work.save(
        Transition(next="Deploy")
    )  # Or the next call could find the smoke test gone, and begin another.
    work.end_smoke_test()
    return None


def _name_config(work: ReleaseExecution, state: EndpointState | None) -> None:
    release, previous = work.release, work.previous
    unchanged = previous and (previous.artifact, previous.endpoint) == (release.artifact, release.endpoint)
    unchanged = unchanged and previous and previous.capture == release.capture
    # An erasure rewrites an artifact where it lies, and the instances must then load it again.
    unchanged = unchanged and previous and previous.etag in (None, release.etag)
    if previous and unchanged and state and state.config == previous.config:
        release.config = previous.config
    else:
        release.config = work.services.stack.resource(work.owner)
    release.replaces = state.config if state else None
    # Saved before the endpoint is touched, so that whoever comes next knows that it may have been.
    work.save(Transition(next="Deploy"))


def _attempt(work: ReleaseExecution, calls: Callable[[], None]) -> Transition:
    try:
        calls()
    except ClientError as error:
        _restore_scaling(work)
        return _refused(work, failure_of(error, "SageMaker refused the deployment. "))
    return _wait(work)


def _refused(work: ReleaseExecution, refusal: Failure) -> Transition:
    step = work.release.step("deploy")
    if step.elapsed > DEADLINE_SECONDS - _LAST_TRY_SECONDS:
        raise NestlingError(f"Gave up after {step.elapsed / 3600:.1f} hours. {refusal}")
    return work.save(back_off(step, refusal))


def _restore_scaling(work: ReleaseExecution) -> None:
    """The wait for a quota can last hours, and the old fleet goes on serving."""
    services, previous = work.services, work.previous
    with suppress(ClientError):  # The release's end tries again, and reports it.
        state = services.endpoints.state(work.project)
        if previous and previous.endpoint and previous.config and state and state.has_taken(previous.config):
            services.scaling.apply(services.endpoints.name(work.project), previous.endpoint)


def _send(work: ReleaseExecution, state: EndpointState | None) -> None:
    services, project, release = work.services, work.project, work.release
    config, settings = release.config, release.endpoint
    assert config
    assert settings
    container = work.container()
    if state and state.status == "InService":
        _restore_config(work, state.config)
    services.scaling.remove(services.endpoints.name(project))  # It would block a change of instance type.
    services.monitoring.publish_predictions(project)
    alarm = services.monitoring.watch_errors(project, config)
    bake = services.stack.bake_seconds if settings.bake_seconds is None else settings.bake_seconds
    options = update_options(settings, state.instances, alarm, bake) if state else {}
    deployment = Deployment(services.endpoints, project, config, container, settings, release.capture)
    try:
        release.sent = deployment.send(state, options)
    except ClientError as error:
        # SageMaker's monitoring is closed to new accounts, and a release must not depend on it.
        if not (release.capture and re.search("data ?capture|model ?monitor", str(error), re.IGNORECASE)):
            raise
        release.note(f"SageMaker refused to capture requests, so this release captures none. {error}")
        release.capture = 0
        services.endpoints.delete_config(config)
        release.sent = replace(deployment, capture=0).send(state, options)
    if state and state.serving and not state.can_take(settings):
        release.note(_REPLACED)


def _restore_config(work: ReleaseExecution, config: str) -> None:
    """SageMaker will not update an endpoint whose present config has been deleted."""
    services, project, previous = work.services, work.project, work.previous
    if config in services.endpoints.configs(project) or not endpoint.is_release_config(
        services, project, config
    ):
        return
    if not (previous and previous.config == config and not previous.deleted and work.etag(previous.artifact)):
        raise NestlingError(
            f"The endpoint's config, {config}, has been deleted, so SageMaker cannot update it. Run "
            f"`nestling endpoint --stop --project {project}`, approve the version again, then `--start`."
        )
    assert previous.artifact
    assert previous.endpoint
    requests = Requests(services.stack, project, work.code_of(previous.version))
    container = requests.container(previous.artifact, previous.version)
    services.endpoints.add_config(project, config, container, previous.endpoint, previous.capture)


def _not_taken(work: ReleaseExecution, state: EndpointState | None) -> Transition:
    """SageMaker ends a rollback InService on the old config, often with no reason."""
    reason = state.reason if state else "The endpoint was deleted."
    work.release.step("deploy").end("failed")
    if state and state.status == "InService":
        work.release.note(
            f"SageMaker rolled the endpoint back. {reason or 'An alarm fired, or it timed out.'}"
        )
        return execution.finalise(work, "rolled back")
    return execution.fail(work, f"The endpoint did not start. {reason}")


def _undo(work: ReleaseExecution, state: EndpointState | None) -> Transition:
    release, endpoints = work.release, work.services.endpoints
    # Only to what was serving just before: a stopped endpoint's last model may have been rejected.
    back = release.replaces if work.previous and work.previous.config == release.replaces else None
    if state is None or (state.status == "InService" and (back == state.config != release.config)):
        release.step("deploy").end("failed")
        return execution.finalise(
            work, "rolled back" if state and release.step("check").status == "failed" else "failed"
        )
    if back == release.config and state.status == "InService":
        return execution.finalise(
            work, "failed"
        )  # This release changed nothing, so there is nothing to undo.
    # Where the endpoint cannot be updated back, the sweep makes it afresh.
    one_way = work.previous and work.previous.endpoint and not state.can_take(work.previous.endpoint)
    if back is None or state.status == "Failed" or one_way:
        return _attempt(work, lambda: endpoints.delete(work.project))
    if release.sent:
        raise NestlingError(
            f"The endpoint could not be put back, so the sweep will try again. {state.reason}"
        )

    def put_back() -> None:
        endpoints.update(work.project, back, {})
        release.sent = True

    return _attempt(work, put_back)


def _wait(work: ReleaseExecution) -> Transition:
    return work.save(Transition(next="Wait", seconds=poll_seconds(work.release.step("deploy").elapsed)))
