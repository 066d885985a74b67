"""Where a project's endpoint stands. Every page and command takes it from here."""

from dataclasses import dataclass
from typing import Literal

from nestling.core.errors import ConflictError
from nestling.core.history import History, Release
from nestling.core.storage import names
from nestling.pipeline.release.decisions import stranded_message
from nestling.pipeline.release.housekeeping import live_release
from nestling.pipeline.services import Services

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
