"""The function behind the states of "release"."""

from typing import Any

from aws_lambda_powertools.utilities.parser import event_parser
from aws_lambda_powertools.utilities.typing import LambdaContext

from functions.runtime import logger, services
from functions.tasks import StateInput, answer
from nestling.core.errors import NestlingError
from nestling.core.runs.steps import Transition
from nestling.pipeline.release import execution, steps
from nestling.pipeline.release.execution import ReleaseExecution


class ReleaseTask(StateInput):
    project: str
    release: int


@logger.inject_lambda_context(clear_state=True)
@event_parser
def handler(task: ReleaseTask, context: LambdaContext) -> dict[str, Any]:
    logger.append_keys(project=task.project, release=task.release, action=task.action)
    return answer(lambda: _perform(task))


def _perform(task: ReleaseTask) -> Transition:
    work = ReleaseExecution(services(), task.project, task.release, task.execution)
    logger.append_keys(run=work.release.run)
    try:
        if task.action == "fail":
            return execution.fail(work, str(task.failure))
        return steps.run_step(work, task.action, task.failure)
    except NestlingError as error:
        return execution.fail(work, str(error))
