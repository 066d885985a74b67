"""Checking a stack before any paid job."""

import platform
from collections import Counter
from importlib.metadata import version

from nestling.aws.stack import Stack
from nestling.client.session import StackClient, translate_errors
from nestling.core.results import WorkResult
from nestling.core.settings import Settings
from nestling.pipeline.operations.doctor import Doctor, StackCheck


class Diagnosis(WorkResult):
    BRIEF = ("failed", "not_checked", "checks")

    failed: int
    not_checked: int
    checks: list[StackCheck]
    summary: str
    """Plain text for a bug report, with no secret, ARN or account number."""

    @property
    def failure(self) -> str | None:
        return self.summary if self.failed else None


class DoctorMethods(StackClient):
    @translate_errors
    def doctor(self) -> Diagnosis:
        """Check requests, quotas, images, Neo and roles, for this project's settings or for all."""
        services = self._session.open()
        projects = services.projects
        names = [self._scope] if self._scope else projects.names()
        with self._session.progress.status("Checking the stack"):
            checks = Doctor(services, [projects.settings(name) for name in names] or [Settings()]).examine()
        counts = Counter(check.status for check in checks)
        lines = [
            _describe(services.stack, local=self._session.stack is None),
            *(f"{each.status:<11}  {each.area}, {each.subject}: {each.detail}" for each in checks),
            f"{counts['passed']} passed, {counts['failed']} failed, {counts['not checked']} not checked.",
        ]
        return Diagnosis(
            failed=counts["failed"],
            not_checked=counts["not checked"],
            checks=checks,
            summary="\n".join(lines),
        )


def _describe(stack: Stack, local: bool) -> str:
    """Which options the stack has, but never their values."""
    options = {
        "a VPC": stack.subnets,
        "a KMS key": stack.kms_key,
        "wheels": stack.wheels,
        "MLflow": stack.mlflow_uri,
    }
    having = ", ".join(name for name, value in options.items() if value)
    place = "The local stack" if local else f"A stack in {stack.region}"
    return (
        f"nestling {version('nestling')}, boto3 {version('boto3')}, Python {platform.python_version()} on "
        f"{platform.system()}. {place}{f', with {having}' if having else ''}."
    )
