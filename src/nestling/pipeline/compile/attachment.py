"""A model that `nestling compile` attached: its record, its jobs and its endpoint."""

import json
import re
import tarfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from nestling.aws.endpoints import EndpointState
from nestling.aws.jobs import JobState
from nestling.core.errors import InputError, NestlingError
from nestling.core.history import Verification
from nestling.core.runs.steps import JobRef, poll_seconds
from nestling.core.settings.schema import EndpointSettings, ReleaseSettings
from nestling.core.storage.documents import Document
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.driver import JobStep
from nestling.pipeline.jobs.requests import Request, Requests
from nestling.pipeline.jobs.standalone import StandaloneJob
from nestling.pipeline.jobs.verify import VerifyJob
from nestling.pipeline.release.deployment import DEADLINE_SECONDS, Deployment
from nestling.pipeline.services import Services

PREFIX = "compiled/"


class Attachment(Document):
    attempts: int = 0
    jobs: list[JobRef] = Field(default_factory=list)
    configs: list[str] = Field(default_factory=list)


def owner_for(name: str) -> str:
    """It stands where a project's name would, so the same calls reach its endpoint."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,13}[a-z0-9])?", name):
        raise InputError(
            f"--name cannot be {name!r}. Use up to 15 lower-case letters, digits and inner hyphens."
        )
    return f"attached-{name}"


def owners(services: Services) -> list[str]:
    return services.bucket.folders(PREFIX)


def read(services: Services, owner: str) -> Attachment:
    return services.bucket.find(_key(owner), Attachment) or Attachment()


def update(services: Services, owner: str, change: Callable[[Attachment], object]) -> Attachment:
    return services.bucket.update(_key(owner), Attachment, change, absent=Attachment)


def _key(owner: str) -> str:
    return f"{PREFIX}{owner}/attachment.json"


class Compilation:
    def __init__(self, services: Services, owner: str, settings: ReleaseSettings) -> None:
        if owner in services.projects.names():
            raise InputError(
                f"There is a project called {owner}, whose endpoint this would take. Change --name."
            )
        self._services, self._owner, self._settings = services, owner, settings

        def count(record: Attachment) -> None:
            record.attempts += 1

        self.number = update(services, owner, count).attempts
        self._prefix = f"{PREFIX}{owner}/{self.number}/"

    @cached_property
    def requests(self) -> Requests:
        return Requests(self._services.stack, self._owner, code.publish(self._services.bucket))

    def upload(self, name: str, path: Path) -> str:
        """The stack's roles can read its own bucket only, wherever the model came from."""
        self._services.bucket.upload(self._prefix + name, path)
        return self._uri(name)

    def compile(self, source: Request, target: Request) -> JobState:
        def request(name: str) -> Request:
            output = self._uri("output/")
            return self.requests.compilation(
                name, self._settings, source=source, target=target, output=output
            )

        return self._run("compile", JobStep("compilation", self._job_owner, request))

    def compiler_of(self, compiled: str, given: set[str]) -> str:
        """Neo has been known to complete a job by handing back the files that it was `given`."""
        made = set()
        with tarfile.open(
            fileobj=self._services.bucket.open(S3Uri.parse(compiled).key), mode="r|gz"
        ) as archive:
            for member in archive:
                if Path(member.name).name == "compiler.json" and (file := archive.extractfile(member)):
                    return str(json.load(file)["compiler"])
                if member.isfile():
                    made.add(Path(member.name).as_posix())
        if made <= given:
            raise NestlingError(f"The job completed, but {compiled} holds nothing that was not in its input.")
        return "SageMaker Neo"

    def verify(self, inputs: dict[str, str], *, labels_matter: bool) -> tuple[Verification, str]:
        """The release's own check. Returns its finding, and the artifact that it packed to be served."""
        settings = self._settings if labels_matter else self._settings.model_copy(update={"min_agreement": 0})
        job = VerifyJob(self.requests, settings, self._prefix, inputs)
        self._run("verify", JobStep("processing", self._job_owner, job.request))
        return job.result(self._services.bucket)

    @property
    def _job_owner(self) -> str:
        return f"{self._owner}-{self.number}"

    def _uri(self, name: str) -> str:
        return self._services.bucket.uri(self._prefix + name)

    def _run(self, name: str, job: JobStep) -> JobState:
        def record(attempt: JobRef) -> None:
            update(self._services, self._owner, lambda stored: stored.jobs.append(attempt))

        return StandaloneJob(self._services, name, job, record, has_result=lambda: True).run()


if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef


def deploy(
    services: Services,
    owner: str,
    attempt: int,
    container: "ContainerDefinitionTypeDef",
    settings: EndpointSettings,
) -> None:
    endpoints, config = services.endpoints, services.stack.resource(owner, attempt)
    update(services, owner, lambda record: record.configs.append(config))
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
    jobs = [(job, services.jobs.state(job)) for job in read(services, owner).jobs]
    return {
        "job": [job.name for job, state in jobs if state and state.status == "running"],
        "endpoint": [services.endpoints.name(owner)] if _has_endpoint(services, owner) else [],
        "endpoint config and model": _configs(services, owner),
    }


def destroy(services: Services, owner: str) -> None:
    """The compiled files stay in the bucket."""
    for job in read(services, owner).jobs:
        services.jobs.stop(job)
    if _has_endpoint(services, owner) and _settled(services, owner):
        services.endpoints.delete(owner)
        _settled(services, owner)
    for config in _configs(services, owner):
        services.endpoints.delete_config(config)


def _has_endpoint(services: Services, owner: str) -> bool:
    """Not if a project of the same name has since taken it over."""
    state = services.endpoints.state(owner)
    return bool(state and state.config in read(services, owner).configs)


def _configs(services: Services, owner: str) -> list[str]:
    return sorted(services.endpoints.configs(owner) & set(read(services, owner).configs))


def _settled(services: Services, owner: str) -> EndpointState | None:
    began = time.monotonic()
    while (state := services.endpoints.state(owner)) and state.busy:
        if (elapsed := time.monotonic() - began) > DEADLINE_SECONDS:
            raise NestlingError(
                f"Endpoint {services.endpoints.name(owner)} is still {state.status} at the deadline."
            )
        time.sleep(min(poll_seconds(elapsed), 15))
    return state
