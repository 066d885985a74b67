"""The Verify job, which a release and `nestling compile` both run."""

from collections.abc import Mapping
from dataclasses import dataclass

from nestling.aws.bucket import Bucket
from nestling.core.history import Verification
from nestling.core.settings.schema import ReleaseSettings
from nestling.core.storage import released
from nestling.pipeline.jobs.requests import PROCESSING, Request, Requests


@dataclass(frozen=True)
class VerifyJob:
    requests: Requests
    settings: ReleaseSettings
    prefix: str
    """Where its outputs go."""
    inputs: Mapping[str, str]
    """The S3 URIs of `original`, `known` and, if there are such, `compiled` and its `head`."""
    proven: bool = False
    """An earlier Verify job passed the same compiled graph, so a few images are enough."""

    def request(self, name: str) -> Request:
        settings, uri = self.settings, self.requests.uri
        agreement, change = str(settings.min_agreement), str(settings.max_probability_change)
        arguments = ["--min-agreement", agreement, released.MAX_CHANGE_OPTION, change]
        if self.proven:
            arguments.append("--proven")
        if self.requests.stack.wheels:
            arguments += ["--wheels", f"{PROCESSING}/wheels"]
        return self.requests.processing(
            name,
            released.VERIFY_JOB,
            settings,
            arguments=arguments,
            inputs=self.inputs,
            outputs={"artifact": uri(f"{self.prefix}artifact/"), "report": uri(f"{self.prefix}report/")},
            serving=True,
        )

    def result(self, bucket: Bucket) -> tuple[Verification, str]:
        """What it found, and the artifact that it packed to be served."""
        verification = bucket.read(f"{self.prefix}report/verification.json", Verification)
        return verification, bucket.uri(f"{self.prefix}artifact/model.tar.gz")
