"""The jobs of one `nestling compile`. The command drives them itself, with no state machine."""

import json
import tarfile
from functools import cached_property
from pathlib import Path

from nestling.aws.jobs import JobState
from nestling.core.errors import InputError, NestlingError
from nestling.core.history import Verification
from nestling.core.runs.steps import JobRef, Step
from nestling.core.settings.schema import Release
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.compile import records
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.direct import run_to_end
from nestling.pipeline.jobs.driver import JobStep
from nestling.pipeline.jobs.requests import Request, Requests
from nestling.pipeline.jobs.verify import VerifyJob
from nestling.pipeline.services import Services


class Attempt:
    def __init__(self, services: Services, owner: str, settings: Release) -> None:
        if owner in services.projects.names():
            raise InputError(
                f"There is a project called {owner}, whose endpoint this would take. Change --name."
            )
        self._services, self._owner, self._settings = services, owner, settings

        def count(record: records.Attachment) -> None:
            record.attempts += 1

        self.number = records.update(services, owner, count).attempts
        self._prefix = f"{records.PREFIX}{owner}/{self.number}/"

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
        def note(attempt: JobRef) -> None:
            records.update(self._services, self._owner, lambda record: record.jobs.append(attempt))

        return run_to_end(self._services, Step(name=name), job, starting=note)
