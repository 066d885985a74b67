"""A project's endpoint between releases: its state, scaling, alarms and old configs, and stopping it."""

import re
from dataclasses import dataclass
from datetime import timedelta
from itertools import filterfalse
from typing import Literal

from nestling.aws.endpoints import EndpointState
from nestling.core.errors import ConflictError
from nestling.core.history import History, Release
from nestling.core.storage import names
from nestling.core.storage.documents import now
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.release import decisions
from nestling.pipeline.release.decisions import stranded_message
from nestling.pipeline.services import Services

_SMOKE_TEST = "-trial"


def is_release_config(services: Services, project: str, config: str) -> bool:
    return bool(re.fullmatch(rf"{services.stack.name}-{project}-r\d+-[0-9a-f]{{4}}({_SMOKE_TEST})?", config))


def release_configs(services: Services, project: str) -> set[str]:
    """The endpoint configs that a project's releases made, those of smoke tests included."""
    return {
        config
        for config in services.endpoints.configs(project)
        if is_release_config(services, project, config)
    }


def is_smoke_test(config: str) -> bool:
    return config.endswith(_SMOKE_TEST)


def smoke_test_config(services: Services, project: str, release: Release) -> str:
    return services.stack.resource(release.owner(project) + _SMOKE_TEST)


def remove_smoke_tests(services: Services, project: str, finished: Release | None = None) -> bool:
    """Take one step towards removing any smoke test but one that is under way. Returns whether none is left.

    `finished` is a release that is done with its smoke test, though the history may not say so yet.
    """
    state, found = (
        services.smoke_tests.state(project),
        set(filter(is_smoke_test, release_configs(services, project))),
    )
    if not (state or found):
        return True
    # Read last, so that it knows of every release that made what was found.
    active = services.projects.history(project).active
    under_way = active and not active.tried and not (finished and finished.number == active.number)
    keep = {smoke_test_config(services, project, active)} if active and under_way else set()
    if state and state.busy and state.status != "Deleting":
        keep.add(state.config)  # SageMaker cannot delete an endpoint that is starting.
    elif state and not state.busy and state.config not in keep:
        services.smoke_tests.delete(project)
    for config in found - keep:
        services.endpoints.delete_config(config)
    return state is None and not found & keep


_REPAIR_INTERVAL = timedelta(minutes=30)
_REPAIR_ATTEMPTS = 3


def clean_up(services: Services, project: str, serving: Release | None) -> None:
    """Fit scaling and alarms to the release that serves, and remove what no longer does."""
    state = services.endpoints.state(project)
    if state and serving and serving.endpoint:
        services.scaling.apply(services.endpoints.name(project), serving.endpoint)
        services.monitoring.watch_unknowns(project, serving.endpoint.max_unknown_rate)
    # The endpoint itself is asked what is live, since deleting that config would break every later update.
    keep = {state.config if state else None, serving.config if serving else None}
    for config in filterfalse(is_smoke_test, release_configs(services, project) - keep):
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
    if not is_release_config(services, project, state.config):
        return None  # Someone has given it a config of their own, which stands until the next release.
    if not (live and live.artifact) or state.config != live.config:
        return f"Endpoint {name} is on {state.config}, which is not the live release's config."
    if state.status == "Failed":
        return f"Endpoint {name} has failed. {state.reason}"
    head = services.bucket.head(S3Uri.parse(live.artifact).key)
    if not (head and live.is_intact(head)):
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
    # A release already waits out a lack of capacity, so one that keeps failing needs a person.
    if wanted is None or len(history.failures_since_live(wanted)) >= _REPAIR_ATTEMPTS:
        served = {release.config for release in history.releases if release.status == "live"}
        if state and state.config in {release.config for release in history.releases} - served:
            remove_endpoint(services, project)  # Its release failed, and could not take it down.
            return None
        return f"{fault} {_remedy(project, history, wanted)}"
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
        services.notifier.notify(
            project, "restoring", f"{fault} Version {wanted} is being put back.", [stop], version=wanted
        )
        decisions.reconcile(services, project)
    return None


def _remedy(project: str, history: History, wanted: int | None) -> str:
    if wanted is None:
        return f"No approved version can take its place: `nestling approve N --project {project}`."
    reasons = " ".join(history.failures_since_live(wanted)[-1].reasons)
    return (
        f"Version {wanted} could not be put back, and the sweep has stopped trying. {reasons} "
        f"To try again: `nestling endpoint --start --project {project}`."
    )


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
    return remove_smoke_tests(services, project) and state is None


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


State = Literal["live", "moving", "rejected but serving", "stopped", "down", "never released"]


@dataclass(frozen=True)
class Serving:
    state: State
    live: Release | None
    releasing: int | None
    warning: str | None = None
    """What is amiss, and what to do about it."""


def serving_of(services: Services, project: str, history: History) -> Serving:
    live, start = live_release(services, project, history), f"`nestling endpoint --start --project {project}`"
    # One that is due counts, so that nobody stops watching between a decision and its event.
    releasing = history.active.version if history.active else history.due()
    if history.stopped:
        return Serving("stopped", None, None, f"The endpoint is stopped, and stays so until {start}.")
    if live and history.stranded:
        warning = stranded_message(live.version, project, deleted=live.deleted)
        return Serving("rejected but serving", live, releasing, warning)
    if releasing is not None:
        return Serving("moving", live, releasing)
    if live:
        return Serving("live", live, None)
    if not (last := history.last_live):
        return Serving("never released", None, None)
    remedy = f"The sweep puts it back unless it was given another config on purpose, and {start} does so now."
    if history.wanted() is None:
        remedy = f"No version is approved to take its place: `nestling approve N --project {project}`."
    words = f"The endpoint is down, or no longer serves version {last.version}, though nobody stopped it."
    return Serving("down", None, None, f"{words} {remedy}")


def require_endpoint(services: Services, project: str) -> None:
    state = services.endpoints.state(names.check_project(project))
    if state and state.serving:
        return
    serving = serving_of(services, project, services.projects.history(services.projects.require(project)))
    if serving.releasing:
        raise ConflictError(f"Version {serving.releasing} is still being released. Try again shortly.")
    if serving.warning:
        raise ConflictError(serving.warning)
    raise ConflictError(
        f"No version of {project} is live. `nestling approve N --project {project}` releases one."
    )
