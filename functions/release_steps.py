"""The function behind the states of "release"."""

from typing import Any, Literal

from aws_lambda_powertools.utilities.typing import LambdaContext

from functions.runtime import logger, services
from functions.tasks import Task, answer
from nestling.core.errors import NestlingError
from nestling.core.steps import Move
from nestling.pipeline.release import packaging, rollout
from nestling.pipeline.release.context import Releasing


class ReleaseTask(Task):
    action: Literal["advance", "deploy", "check", "fail"]
    project: str
    release: int


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    task = ReleaseTask.model_validate(event)
    logger.append_keys(project=task.project, release=task.release, action=task.action)
    return answer(lambda: _perform(task))


def _perform(task: ReleaseTask) -> Move:
    work = Releasing(services(), task.project, task.release, task.execution)
    try:
        match task.action:
            case "advance":
                return packaging.advance(work, task.error)
            case "deploy":
                return rollout.deploy(work)
            case "check":
                return rollout.check(work)
            case "fail":
                return rollout.fail(work, str(task.error))
    except NestlingError as error:
        return rollout.fail(work, str(error))
