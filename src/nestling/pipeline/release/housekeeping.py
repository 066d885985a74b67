"""What surrounds an endpoint between releases: scaling, alarms, old configs, and being stopped."""

from datetime import timedelta

from nestling.core.documents import now
from nestling.core.errors import ConflictError
from nestling.core.history import History, Release
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services

_REPAIR_INTERVAL = timedelta(minutes=30)


def settle(services: Services, project: str, history: History, serving: Release | None) -> None:
    """Fit scaling and alarms to the release that serves, and remove what no longer does."""
    state = services.endpoints.state(project)
    if state and serving and serving.endpoint:
        services.scaling.apply(services.endpoints.name(project), serving.endpoint)
        services.monitoring.watch_unknowns(project, serving.endpoint.max_unknown_rate)
    # The endpoint itself is asked what is live, since deleting that config would break every later update.
    keep = {state.config if state else None, serving.config if serving else None}
    for config in configs(services, project, history) - keep:
        services.monitoring.delete([services.monitoring.error_alarm(config)])
        services.endpoints.delete_config(config)


def configs(services: Services, project: str, history: History) -> set[str]:
    return services.endpoints.configs(project) & {release.config for release in history.releases}


def live_release(services: Services, project: str, history: History) -> Release | None:
    """The release that is answering requests. Someone may have deleted the endpoint behind our back."""
    live, state = history.live, services.endpoints.state(project) if history.live else None
    return (
        live if live and state and state.serving and (history.active or state.config == live.config) else None
    )


def repair(services: Services, project: str, history: History) -> None:
    """Deploy afresh if a release that failed could not take its config off the endpoint."""
    if history.active or history.stopped or not history.releases:
        return
    state = services.endpoints.state(project)
    bad = {r.config for r in history.releases if r.status != "live"} - {history.live and history.live.config}
    if not state or state.busy or state.config not in bad:
        return
    if history.wanted() is None:
        remove_endpoint(services, project)
    elif history.restarted is None or now() - history.restarted > _REPAIR_INTERVAL:
        services.projects.update_history(project, lambda stored: setattr(stored, "restarted", now()))
        decisions.reconcile(services, project)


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
    return state is None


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
