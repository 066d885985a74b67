"""Why a project's endpoint cannot be asked, where it cannot."""

from nestling.core import names
from nestling.core.errors import ConflictError
from nestling.pipeline.release.serving import serving_of
from nestling.pipeline.services import Services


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
