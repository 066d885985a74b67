"""The jobs of one `nestling compile`. The command drives them itself, with no state machine."""

import json
import tarfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from botocore.exceptions import ClientError

from nestling.aws.clients import error_code
from nestling.aws.jobs import JobState
from nestling.core.errors import InputError, NestlingError
from nestling.core.history import Verification
from nestling.core.layout import S3Uri
from nestling.core.settings.schema import Release
from nestling.core.steps import Move, Step
from nestling.pipeline import code
from nestling.pipeline.compile import records
from nestling.pipeline.job_requests import PROCESSING, Request, Requests
from nestling.pipeline.job_steps import JobStep, drive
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

        return self._run("compile", JobStep("compilation", "Compile", self._job_owner, request))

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
        settings = self._settings
        arguments = ["--min-agreement", str(settings.min_agreement if labels_matter else 0)]
        arguments += ["--max-drift", str(settings.max_drift)]
        arguments += ["--wheels", f"{PROCESSING}/wheels"] if self._services.stack.wheels else []

        def request(name: str) -> Request:
            return self.requests.processing(
                name,
                "training.serving.verify",
                settings,
                arguments=arguments,
                inputs=inputs,
                outputs={"artifact": self._uri("artifact/"), "report": self._uri("report/")},
                serving=True,
            )

        self._run("verify", JobStep("processing", "Verify", self._job_owner, request))
        verification = self._services.bucket.read(f"{self._prefix}report/verification.json", Verification)
        return verification, self._uri("artifact/model.tar.gz")

    @property
    def _job_owner(self) -> str:
        return f"{self._owner}-{self.number}"

    def _uri(self, name: str) -> str:
        return self._services.bucket.uri(self._prefix + name)

    def _run(self, name: str, job: JobStep) -> JobState:
        step = Step(name=name)
        create: Callable[..., object] = getattr(self._services.clients["sagemaker"], f"create_{job.kind}_job")
        while isinstance(outcome := drive(self._services, step, job, None), Move):
            time.sleep(min(outcome.seconds, 60))
            if not outcome.request:
                continue
            records.update(self._services, self._owner, lambda record: record.jobs.append(step.jobs[-1]))
            try:
                create(**outcome.request)
            except ClientError as error:
                if error_code(error) != "ValidationException":
                    raise
                raise InputError(
                    f"SageMaker refused the job. {error.response['Error']['Message']}"
                ) from error
        return outcome
