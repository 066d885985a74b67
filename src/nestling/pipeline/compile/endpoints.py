"""An attached model's endpoint: putting a container on it, and removing it."""

import time
from typing import TYPE_CHECKING

from nestling.aws.endpoints import EndpointState
from nestling.core.errors import NestlingError
from nestling.core.runs.steps import poll_seconds
from nestling.core.settings.schema import Endpoint
from nestling.pipeline.compile import records
from nestling.pipeline.release.deployment import DEADLINE_SECONDS, Deployment
from nestling.pipeline.services import Services

if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef


def deploy(
    services: Services, owner: str, attempt: int, container: "ContainerDefinitionTypeDef", settings: Endpoint
) -> None:
    endpoints, config = services.endpoints, services.stack.resource(owner, attempt)
    records.update(services, owner, lambda record: record.configs.append(config))
    deployment = Deployment(endpoints, owner, config, container, settings)
    while not deployment.send(_settled(services, owner), {}):
        continue
    state = _settled(services, owner)
    if not (state and state.has_taken(config)):
        reason = state.reason if state else "It was deleted."
        raise NestlingError(f"Endpoint {endpoints.name(owner)} did not take the model. {reason}")
    for old in _configs(services, owner):
        if old != config:
            endpoints.delete_config(old)


def removable(services: Services, owner: str) -> dict[str, list[str]]:
    """Names, by their kind."""
    jobs = [(job, services.jobs.state(job)) for job in records.read(services, owner).jobs]
    return {
        "job": [job.name for job, state in jobs if state and state.status == "running"],
        "endpoint": [services.endpoints.name(owner)] if _has_endpoint(services, owner) else [],
        "endpoint config and model": _configs(services, owner),
    }


def destroy(services: Services, owner: str) -> None:
    """The compiled files stay in the bucket."""
    for job in records.read(services, owner).jobs:
        services.jobs.stop(job)
    if _has_endpoint(services, owner) and _settled(services, owner):
        services.endpoints.delete(owner)
        _settled(services, owner)
    for config in _configs(services, owner):
        services.endpoints.delete_config(config)


def _has_endpoint(services: Services, owner: str) -> bool:
    """Not if a project of the same name has since taken it over."""
    state = services.endpoints.state(owner)
    return bool(state and state.config in records.read(services, owner).configs)


def _configs(services: Services, owner: str) -> list[str]:
    return sorted(services.endpoints.configs(owner) & set(records.read(services, owner).configs))


def _settled(services: Services, owner: str) -> EndpointState | None:
    began = time.monotonic()
    while (state := services.endpoints.state(owner)) and state.busy:
        if (elapsed := time.monotonic() - began) > DEADLINE_SECONDS:
            raise NestlingError(
                f"Endpoint {services.endpoints.name(owner)} is still {state.status} at the deadline."
            )
        time.sleep(min(poll_seconds(elapsed), 15))
    return state
