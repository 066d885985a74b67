"""The function behind the states of "release"."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from functions.runtime import logger, services
from functions.tasks import Task, answer
from nestling.core.errors import NestlingError
from nestling.core.runs.steps import Move
from nestling.pipeline.release import execution, steps
from nestling.pipeline.release.execution import ReleaseExecution


class ReleaseTask(Task):
    project: str
    release: int


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    task = ReleaseTask.model_validate(event)
    logger.append_keys(project=task.project, release=task.release, action=task.action)
    return answer(lambda: _perform(task))


def _perform(task: ReleaseTask) -> Move:
    work = ReleaseExecution(services(), task.project, task.release, task.execution)
    logger.append_keys(run=work.release.run)
    try:
        match task.action:
            case "advance":
                return steps.advance(work, task.failure)
            case "fail":
                return execution.fail(work, str(task.failure))
            case step:
                return steps.run_step(work, step, task.failure)
    except NestlingError as error:
        return execution.fail(work, str(error))
