"""What the jobs that watch and suggest have in common: a version, captures to read, and a stored order."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nestling.core.errors import InputError
from nestling.core.history import Release
from nestling.core.runs.run import Run
from nestling.core.runs.steps import JobRef, Step
from nestling.core.settings.sections import Job
from nestling.core.traffic import keys as layout
from nestling.core.traffic.documents import TrafficJobSpec
from nestling.core.traffic.keys import CheckKeys, SuggestionKeys
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.direct import rejoin
from nestling.pipeline.jobs.driver import JobStep
from nestling.pipeline.jobs.requests import Request, Requests
from nestling.pipeline.services import Services

# A job reads a random choice of the captures' files, up to this much.
MOST_BYTES = 8 * 2**30
Listed = dict[str, Any]


def live(services: Services, project: str) -> tuple[Release, Run]:
    if not (release := services.projects.history(project).last_live):
        raise InputError(f"No version of {project} has been live. Approve one first.")
    run = services.runs.get(release.run or services.registry.version(project, release.version).require_run())
    run.require_unpruned()
    return release, run


def captures(services: Services, project: str) -> list[Listed]:
    return list(services.bucket.objects(layout.captures(project)))


def how_to_capture(project: str) -> str:
    return (
        f"The endpoint of {project} captures nothing. Use `nestling settings set monitor.capture=0.1 -p "
        f"{project}`, then `nestling endpoint --start -p {project}`."
    )


def within_limit(files: Sequence[Listed]) -> tuple[list[str], float]:
    """The keys to read, and their share of the bytes."""
    chosen, size = [], 0
    for file in random.Random(0).sample(files, len(files)):
        if size < MOST_BYTES:
            chosen.append(file["Key"])
            size += file["Size"]
    return sorted(chosen), size / sum(file["Size"] for file in files) if size else 1


@dataclass(frozen=True)
class Ordered:
    """One job for a stored order. It runs today's code, since that of an older version has no such job."""

    services: Services
    project: str
    keys: CheckKeys | SuggestionKeys
    module: str
    hosts: Job
    instances: int = 1

    @cached_property
    def job(self) -> JobStep:
        return JobStep("processing", f"{self.project}-{self.module.replace('_', '-')}", self._request)

    def rejoin(self, is_done: Callable[[], bool] | None = None) -> Step:
        return rejoin(self.services, self.keys.id, self.job, is_done or self.has_result)

    def has_result(self) -> bool:
        return bool(self.services.bucket.head(self.keys.result))

    def starting(self, job: JobRef) -> None:
        bucket, key = self.services.bucket, self.keys.order
        bucket.update(
            key,
            TrafficJobSpec,
            lambda order: order.jobs.append(job),
            lambda: bucket.read(key, TrafficJobSpec),
        )

    def _request(self, name: str) -> Request:
        bucket = self.services.bucket
        run = bucket.read(self.keys.order, TrafficJobSpec).run
        return Requests(self.services.stack, self.project, code.publish(bucket)).processing(
            name,
            f"training.jobs.{self.module}",
            self.hosts,
            arguments=["--bucket", bucket.name, "--run", run, "--id", self.keys.id],
            instances=self.instances,
        )


def place(services: Services, key: str, order: TrafficJobSpec) -> None:
    """The first stands, with the jobs that have been written into it."""
    services.bucket.swap(key, lambda old: old or order.model_dump_json().encode())


def unfinished(services: Services, project: str) -> list[JobRef]:
    """The jobs that are still running."""
    prefixes = f"{layout.traffic(project)}checks/", layout.suggestions(project)
    stored = {key for prefix in prefixes for key in services.bucket.keys(prefix)}
    orders = (key for key in sorted(stored) if key.endswith("/order.json"))
    waiting = (key for key in orders if key.replace("order.json", "output/result.json") not in stored)
    jobs = [job for key in waiting for job in services.bucket.read(key, TrafficJobSpec).jobs]
    return [job for job in jobs if (state := services.jobs.state(job)) and state.status == "running"]
