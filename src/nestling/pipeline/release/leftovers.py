"""Finding what releases made by its name, so that even a history that was lost leaves nothing behind."""

import re

from nestling.core.history import Release
from nestling.pipeline.services import Services

_TRIAL = "-trial"


def is_ours(services: Services, project: str, config: str) -> bool:
    return bool(re.fullmatch(rf"{services.stack.name}-{project}-r\d+-[0-9a-f]{{4}}({_TRIAL})?", config))


def configs(services: Services, project: str) -> set[str]:
    """Trials' configs too."""
    return {config for config in services.endpoints.configs(project) if is_ours(services, project, config)}


def is_trial(config: str) -> bool:
    return config.endswith(_TRIAL)


def trial_config(services: Services, project: str, release: Release) -> str:
    return services.stack.resource(release.owner(project) + _TRIAL)


def clear_trial(services: Services, project: str, finished: Release | None = None) -> bool:
    """Take one step towards removing any trial but one that is under way. Returns whether none is left.

    `finished` is a release that is done with its trial, though the history may not say so yet.
    """
    state, found = services.trials.state(project), set(filter(is_trial, configs(services, project)))
    if not (state or found):
        return True
    # Read last, so that it knows of every release that made what was found.
    active = services.projects.history(project).active
    under_way = active and not active.tried and not (finished and finished.number == active.number)
    keep = {trial_config(services, project, active)} if active and under_way else set()
    if state and state.busy and state.status != "Deleting":
        keep.add(state.config)  # SageMaker cannot delete an endpoint that is starting.
    elif state and not state.busy and state.config not in keep:
        services.trials.delete(project)
    for config in found - keep:
        services.endpoints.delete_config(config)
    return state is None and not found & keep
