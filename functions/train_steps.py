"""The function behind the states of "train"."""

from typing import Any

from aws_lambda_powertools.utilities.parser import event_parser
from aws_lambda_powertools.utilities.typing import LambdaContext

from functions.runtime import logger, services
from functions.tasks import StateInput, answer
from nestling.core.errors import NestlingError
from nestling.core.runs.run import Run
from nestling.core.runs.steps import Transition
from nestling.pipeline.train import control, records, steps, tracking, verdict


class TrainTask(StateInput):
    run: str
    key: str | None = None
    """With `version_id`, the upload, when the execution comes from its event."""
    version_id: str = ""


@logger.inject_lambda_context(clear_state=True)
@event_parser
def handler(task: TrainTask, context: LambdaContext) -> dict[str, Any]:
    logger.append_keys(run=task.run, action=task.action)
    return answer(lambda: _perform(task))


def _perform(task: TrainTask) -> Transition:
    if task.action == "track":
        return tracking.advance(services(), task.run, task.execution, task.failure)
    if task.action == "plan" and task.key:
        services().runs.create(Run.of(control.find_upload(services(), task.key, task.version_id)))
    run = records.load(services(), task.run, task.execution)
    try:
        match task.action:
            case "decline":
                return verdict.decline(services(), run)
            case "fail":
                return records.fail(services(), run, str(task.failure))
            case step:
                return steps.run_step(services(), run, step, task.failure)
    except NestlingError as error:
        return records.fail(services(), run, str(error))
