"""Why a project's endpoint cannot be asked, where it cannot."""

from nestling.core import names
from nestling.core.errors import ConflictError
from nestling.pipeline.services import Services


def require_endpoint(services: Services, project: str) -> None:
    state = services.endpoints.state(names.check_project(project))
    if state and state.serving:
        return
    history = services.projects.history(services.projects.require(project))
    if history.active:
        raise ConflictError(f"Version {history.active.version} is still being released. Try again shortly.")
    if history.last_live and not history.stopped and history.wanted():
        raise ConflictError(
            "The endpoint is down, though nobody stopped it. The sweep will put it back, and "
            f"`nestling endpoint --start --project {project}` does so now."
        )
    if history.stopped:
        raise ConflictError(
            f"The endpoint is stopped. `nestling endpoint --start --project {project}` starts it."
        )
    raise ConflictError(
        f"No version of {project} is live. `nestling approve N --project {project}` releases one."
    )
