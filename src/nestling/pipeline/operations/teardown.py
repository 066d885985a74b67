"""Removing what a project runs outside CloudFormation, which `sam delete` would leave costing money."""

import time
from contextlib import suppress

from pydantic import BaseModel

from nestling.core.errors import ConflictError, NestlingError
from nestling.core.models import evaluations
from nestling.core.runs.steps import JobRef, poll_seconds
from nestling.core.traffic.keys import suggestions, traffic
from nestling.pipeline import batch as batches
from nestling.pipeline.compile import attachment
from nestling.pipeline.jobs.standalone import running_jobs
from nestling.pipeline.release import endpoint
from nestling.pipeline.release.deployment import DEADLINE_SECONDS
from nestling.pipeline.services import Services
from nestling.pipeline.train import control
from nestling.pipeline.watch import captures


class Resource(BaseModel):
    project: str
    kind: str
    name: str


def owners(services: Services, only: str | None) -> list[str]:
    """Projects, and the models that `nestling compile` attached, which have endpoints too."""
    everything = sorted({*services.projects.names(), *attachment.owners(services)})
    if only is None:
        return everything
    return [only if only in everything else services.projects.require(only)]


def removable(services: Services, project: str) -> list[Resource]:
    history, endpoint_name = services.projects.history(project), services.endpoints.name(project)
    runs = [run for run in services.runs.newest_first(project) if run.status == "running"]
    under_way = [*runs, *filter(None, [history.active])]
    configs = sorted(endpoint.release_configs(services, project))
    alarms = [services.monitoring.unknown_alarm(project), *map(services.monitoring.error_alarm, configs)]
    found = {
        "run": [run.id for run in runs],
        "job": [step.jobs[-1].name for work in under_way for step in work.steps if step.awaiting_job],
        "batch job and model": [job.name for job in batches.unfinished(services, project)],
        "evaluation job": [job.name for job in _evaluation_jobs(services, project)],
        "traffic job": [job.name for job in _traffic_jobs(services, project)],
        "captures": [services.bucket.uri(traffic(project))]
        if captures.stored_traffic(services, project)
        else [],
        "scaling target": services.scaling.targets(endpoint_name),
        "endpoint": [endpoint_name] if history.releases and services.endpoints.state(project) else [],
        "trial endpoint": [services.smoke_tests.name(project)] if services.smoke_tests.state(project) else [],
        "alarm": services.monitoring.existing(alarms),
        "endpoint config and model": configs,
    }
    pairs = [*found.items(), *attachment.removable(services, project).items()]
    return [Resource(project=project, kind=kind, name=name) for kind, names in pairs for name in names]


def remaining(services: Services, project: str) -> list[Resource]:
    """What `destroy` leaves, since it cannot be made again."""
    group = services.stack.resource(project)
    folders = ("manifests", "images", "runs", "projects", "releases", "batches", "evaluations", "compiled")
    prefixes = [f"{folder}/{project}/" for folder in (*folders, "suggestions")]
    kept = [("data", services.bucket.uri(p)) for p in prefixes if next(services.bucket.keys(p), None)]
    if versions := services.registry.versions(project):
        kept.append(("model package group", f"{group} (versions: {len(versions)})"))
    if services.projects.history(project).releases:
        kept += [
            ("log group", f"/aws/sagemaker/Endpoints/{name}")
            for name in (group, services.smoke_tests.name(project))
        ]
    return [Resource(project=project, kind=kind, name=name) for kind, name in kept]


def stop_endpoint(services: Services, project: str) -> None:
    endpoint.stop(services, project)
    began = time.monotonic()
    while not endpoint.remove_endpoint(services, project):
        if (elapsed := time.monotonic() - began) > DEADLINE_SECONDS:
            raise NestlingError(f"The endpoint of {project} is still busy. The sweep will delete it later.")
        time.sleep(min(poll_seconds(elapsed), 15))


def destroy(services: Services, project: str) -> None:
    attachment.destroy(services, project)
    if project not in services.projects.names():
        return
    for run in services.runs.newest_first(project):
        if run.status == "running":
            with suppress(ConflictError):  # It ended by itself meanwhile.
                control.cancel(services, run.id, "The project was destroyed.")
    for job in batches.unfinished(services, project):
        services.jobs.stop(job)
        batches.delete_model(services, job.name)
    for job in [*_evaluation_jobs(services, project), *_traffic_jobs(services, project)]:
        services.jobs.stop(job)
    stop_endpoint(services, project)
    captures.erase_all(services, project)
    services.scaling.remove(services.endpoints.name(project))
    services.monitoring.delete([services.monitoring.unknown_alarm(project)])
    endpoint.clean_up(services, project, None)


def _evaluation_jobs(services: Services, project: str) -> list[JobRef]:
    return running_jobs(services, f"{evaluations.PREFIX}{project}/")


def _traffic_jobs(services: Services, project: str) -> list[JobRef]:
    return running_jobs(services, f"{traffic(project)}checks/", suggestions(project))
