"""What surrounds an endpoint between releases: scaling, alarms, old configs, and being stopped."""

from datetime import timedelta
from itertools import filterfalse

from nestling.aws.endpoints import EndpointState
from nestling.core.errors import ConflictError
from nestling.core.history import History, Release
from nestling.core.storage.documents import now
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.release import decisions, leftovers
from nestling.pipeline.services import Services

_REPAIR_INTERVAL = timedelta(minutes=30)


def settle(services: Services, project: str, serving: Release | None) -> None:
    """Fit scaling and alarms to the release that serves, and remove what no longer does."""
    state = services.endpoints.state(project)
    if state and serving and serving.endpoint:
        services.scaling.apply(services.endpoints.name(project), serving.endpoint)
        services.monitoring.watch_unknowns(project, serving.endpoint.max_unknown_rate)
    # The endpoint itself is asked what is live, since deleting that config would break every later update.
    keep = {state.config if state else None, serving.config if serving else None}
    for config in filterfalse(leftovers.is_trial, leftovers.configs(services, project) - keep):
        services.monitoring.delete([services.monitoring.error_alarm(config)])
        services.endpoints.delete_config(config)


def live_release(services: Services, project: str, history: History) -> Release | None:
    """The release that is answering requests. Someone may have deleted the endpoint behind our back."""
    live, state = history.live, services.endpoints.state(project) if history.live else None
    return (
        live if live and state and state.serving and (history.active or state.config == live.config) else None
    )


def _fault(services: Services, project: str, history: History, state: EndpointState | None) -> str | None:
    """What is amiss with an endpoint that no release or stop accounts for."""
    if history.active or history.stopped or not history.releases or (state and state.busy):
        return None
    name, live = services.endpoints.name(project), history.live
    if state is None:
        return f"Endpoint {name} has been deleted." if live else None
    if not leftovers.is_ours(services, project, state.config):
        return None  # Someone has given it a config of their own, which stands until the next release.
    if not (live and live.artifact) or state.config != live.config:
        return f"Endpoint {name} is on {state.config}, which is not the live release's config."
    if state.status == "Failed":
        return f"Endpoint {name} has failed. {state.reason}"
    head = services.bucket.head(S3Uri.parse(live.artifact).key)
    if not head or live.etag not in (None, head["ETag"]):
        return f"{live.artifact}, which each new instance of {name} loads, has been deleted or changed."
    scales = live.endpoint and live.endpoint.autoscaled
    if scales and history.releases[-1].status != "live" and not services.scaling.targets(name):
        return f"Endpoint {name} lost its autoscaling in a release that did not finish."
    return None


def repair(services: Services, project: str, history: History) -> str | None:
    """Deploy afresh where the endpoint is not as its release left it. Returns what a person must do."""
    state = services.endpoints.state(project)
    if not (fault := _fault(services, project, history, state)):
        return None
    last, wanted, restarting = history.releases[-1], history.wanted(), False
    if wanted is None:
        served = {release.config for release in history.releases if release.status == "live"}
        if state and state.config in {release.config for release in history.releases} - served:
            remove_endpoint(services, project)  # Its release failed, and could not take it down.
            return None
        return f"{fault} No approved version can take its place: `nestling approve N --project {project}`."
    if last.status != "live" and history.restarted and now() - history.restarted < _REPAIR_INTERVAL:
        return None

    def restart(stored: History) -> None:
        nonlocal restarting
        # Otherwise the endpoint was seen while a release or a stop was changing it.
        if restarting := stored.releases[-1:] == [last] and not stored.stopped:
            stored.restarted = now()

    services.projects.update_history(project, restart)
    if restarting:
        stop = f"To take it down for good, use `nestling endpoint --stop --project {project}`."
        services.announcer.tell(project, "restoring", f"{fault} Version {wanted} is being put back.", [stop])
        decisions.reconcile(services, project)
    return None


def stop(services: Services, project: str) -> None:
    """Keep the project without an endpoint until `start`. `remove_endpoint` then finishes the job."""
    interrupted = None

    def mark(history: History) -> None:
        nonlocal interrupted
        history.stopped = True
        if interrupted := history.active:
            interrupted.note("The endpoint was stopped.")
            interrupted.finish("superseded")

    services.projects.update_history(project, mark)
    if interrupted:
        services.release_machine.stop(decisions.execution_name(project, interrupted), "Endpoint stopped")
        for step in interrupted.steps:
            if step.jobs:
                services.jobs.stop(step.jobs[-1])


def remove_endpoint(services: Services, project: str) -> bool:
    """Take one step towards a stopped project having no endpoint. Returns whether it has none."""
    state = services.endpoints.state(project)
    if state and not state.busy:
        services.scaling.remove(services.endpoints.name(project))
        services.endpoints.delete(project)
    return leftovers.clear_trial(services, project) and state is None


def start(services: Services, project: str) -> None:
    """Deploy the wanted version afresh, with the project's present endpoint settings."""

    def mark(history: History) -> None:
        if history.wanted() is None:
            raise ConflictError(
                f"{project} has no version to serve. Approve one, again if its release failed."
            )
        history.stopped, history.restarted = False, now()

    decisions.observe(services, project, mark)
    decisions.reconcile(services, project)
