"""Step Functions' SageMaker tasks."""

import json
from collections.abc import Callable
from contextlib import suppress

from nestling.local.access import Access
from nestling.local.home import ACCOUNT, REGION
from nestling.local.messages import Document, ServiceError, as_service_error
from nestling.local.sagemaker.records import PROCESSING, TRAINING, TRANSFORM, TUNING, Kind
from nestling.local.sagemaker.service import SageMaker

_MANAGED = {"Key": "MANAGED_BY_AWS", "Value": "STARTED_BY_STEP_FUNCTIONS"}
_WAITABLE = {
    "CreateProcessingJob": (PROCESSING, "Processing"),
    "CreateTrainingJob": (TRAINING, "Training"),
    "CreateTransformJob": (TRANSFORM, "Transform"),
    "CreateHyperParameterTuningJob": (TUNING, "Tuning"),
}
_POLL_SECONDS = 0.1


class TaskFailed(Exception):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}")
        self.name, self.cause = name, cause


def _parse(task: str) -> tuple[str, str]:
    """A task's operation, and its integration pattern if it has one."""
    name, _, pattern = task.rpartition(":")[2].partition(".")
    return name[:1].upper() + name[1:], pattern


class StateMachineTasks:
    def __init__(self, sagemaker: SageMaker, access: Access) -> None:
        self._sagemaker, self._access = sagemaker, access

    def run(self, task: str, arguments: Document, role: str, abandoned: Callable[[], bool]) -> Document:
        """Run a task such as `sagemaker:createTrainingJob.sync` as the state machine's role."""
        operation, pattern = _parse(task)
        if pattern and (pattern != "sync" or operation not in _WAITABLE):
            raise TaskFailed("States.Runtime", f"Step Functions has no task {task}.")
        try:
            if unknown := self._unknown_fields(arguments):
                raise TaskFailed("States.Runtime", unknown[0])
            if pattern:
                return self._run_job(operation, arguments, role, abandoned)
            return self._sagemaker.call(operation, arguments, role, milliseconds=True)
        except TaskFailed:
            raise
        except Exception as error:
            raise self._named(as_service_error(error), sdk=task.startswith("aws-sdk:")) from error

    def faults(self, task: str, arguments: Document) -> list[str]:
        """What is wrong with a task's arguments, found without running it."""
        try:
            self._sagemaker.schema.check(_parse(task)[0], arguments)
        except ServiceError as error:
            return [error.message]
        return self._unknown_fields(arguments)

    def _unknown_fields(self, arguments: Document) -> list[str]:
        names = self._sagemaker.account.unknown_fields(arguments)
        return [f'The field "{name}" is not supported by Step Functions' for name in names]

    def _run_job(
        self, operation: str, arguments: Document, role: str, abandoned: Callable[[], bool]
    ) -> Document:
        kind, word = _WAITABLE[operation]
        rule = f"arn:aws:events:{REGION}:{ACCOUNT}:rule/StepFunctionsGetEventsForSageMaker{word}JobsRule"
        for action in ("events:PutRule", "events:PutTargets", "events:DescribeRule"):
            self._access.require(role, action, rule)
        tagged = {**arguments, "Tags": [*arguments.get("Tags", []), _MANAGED]}
        arn = self._sagemaker.call(operation, tagged, role)[kind.arn_field]
        named = {kind.name_field: arguments[kind.name_field]}
        job = self._sagemaker.jobs.live(arn)
        while job and not job.finished.wait(_POLL_SECONDS):
            if abandoned():
                with suppress(ServiceError):
                    self._sagemaker.call(f"Stop{kind.name}", named, role)
                raise TaskFailed("States.Runtime", "The task was abandoned.")
        return self._outcome(kind, named, arn, role)

    def _outcome(self, kind: Kind, named: Document, arn: str, role: str) -> Document:
        described = self._sagemaker.call(f"Describe{kind.name}", named, role, milliseconds=True)
        tags = self._sagemaker.call("ListTags", {"ResourceArn": arn}, role)["Tags"]
        described["Tags"] = {tag["Key"]: tag["Value"] for tag in tags}
        if described[kind.status_field] != "Completed":
            raise TaskFailed("States.TaskFailed", json.dumps(described))
        return described

    def _named(self, error: ServiceError, sdk: bool) -> TaskFailed:
        """Errors carry the name of the Java SDK's class, which is generic unless the API declares one."""
        name = "SageMakerException" if sdk else "AmazonSageMakerException"
        if self._sagemaker.schema.declares(error.code):
            name = f"{error.code.removesuffix('Exception')}Exception"
        cause = f"{error.message} (Status Code: {error.status}; Error Code: {error.code})"
        return TaskFailed(f"SageMaker.{name}", cause)
