"""Gives ministack's Step Functions what it lacks: SageMaker tasks, roles, YAML and the payload limit."""

import json
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import yaml
from ministack.core.responses import json_response
from ministack.services import stepfunctions
from ministack.services.cloudformation import provisioners

from nestling.local.access import Access
from nestling.local.home import ACCOUNT, REGION
from nestling.local.messages import Document, ServiceError
from nestling.local.sagemaker.tasks import StateMachineTasks, TaskFailed

_PREFIX = "arn:aws:states:::"
_MOST_BYTES = 256 * 1024
_HISTORIES_KEPT = 200
# The execution that the present task belongs to, and an event that is set once its state is left.
_task: ContextVar[tuple[Document, threading.Event]] = ContextVar("task")


def _as_json(read: Callable[[Document], str]) -> Callable[[Document], str]:
    def definition(properties: Document) -> str:
        text = read({**properties, "DefinitionSubstitutions": None})
        if not text.lstrip().startswith("{"):
            text = json.dumps(yaml.safe_load(text))
        substitutions = properties.get("DefinitionSubstitutions")
        return json.dumps(
            json.loads(read({"DefinitionString": text, "DefinitionSubstitutions": substitutions}))
        )

    return definition


def _permission(task: str, arguments: Document) -> tuple[str, str]:
    """The action and resource that a task of another service than SageMaker needs."""
    if task.startswith("arn:"):
        return "lambda:InvokeFunction", task
    service, _, operation = task.removeprefix("aws-sdk:").partition(".")[0].partition(":")
    if (service, operation) == ("lambda", "invoke"):
        name = arguments["FunctionName"]
        arn = name if name.startswith("arn:") else f"arn:aws:lambda:{REGION}:{ACCOUNT}:function:{name}"
        return "lambda:InvokeFunction", arn
    resource = arguments.get("TopicArn") or arguments.get("StateMachineArn") or "*"
    if table := arguments.get("TableName"):
        resource = f"arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/{table}"
    elif queue := arguments.get("QueueUrl"):
        resource = f"arn:aws:sqs:{REGION}:{ACCOUNT}:{queue.rpartition('/')[2]}"
    return f"{'states' if service == 'sfn' else service}:{operation[:1].upper()}{operation[1:]}", resource


def _error_matches(matches: Callable[[list[str], str], bool], names: list[str], error: str) -> bool:
    """Nothing catches a runtime error, and no wildcard catches too large a payload."""
    if error == "States.DataLimitExceeded":
        return error in names
    return error != "States.Runtime" and matches(names, error)


def _within_limit(value: Any) -> Any:
    if len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()) > _MOST_BYTES:
        cause = "The task's input or result exceeds the 256 KiB that Step Functions allows."
        raise stepfunctions._ExecutionError("States.DataLimitExceeded", cause)
    return value


class _Integration:
    def __init__(self, tasks: StateMachineTasks, access: Access, changed: Callable[[], None]) -> None:
        self._tasks, self._access, self._changed = tasks, access, changed
        self._execute_task = stepfunctions._execute_task
        self._invoke_resource = stepfunctions._invoke_resource
        self._fail_execution = stepfunctions._fail_execution
        self._add_event = stepfunctions._add_event
        self._apply_output_path = stepfunctions._apply_output_path
        self._start_execution = stepfunctions._start_execution

    def start_execution(self, request: Document) -> Any:
        """Starting a running execution again, with the same name and input, succeeds."""
        machine = request.get("stateMachineArn", "").replace(":stateMachine:", ":execution:")
        earlier = stepfunctions._executions.get(f"{machine}:{request.get('name')}")
        if earlier and (earlier["status"], earlier["input"]) == ("RUNNING", request.get("input", "{}")):
            return json_response({field: earlier[field] for field in ("executionArn", "startDate")})
        return self._start_execution(request)

    def apply_output_path(self, state: Document, given: Any, context: Document | None = None) -> Any:
        """The one step that a Succeed state goes through, and so the place to honour its Output."""
        if state.get("Type") == "Succeed" and "Output" in state:
            return stepfunctions._apply_jsonata_template(state["Output"], given, context)
        return self._apply_output_path(state, given, context)

    def execute_task(self, state: Document, given: Any, execution: Document, context: Document) -> Any:
        _task.set((execution, left := threading.Event()))
        if isinstance(timeout := state.get("TimeoutSeconds"), str):
            state = {
                **state,
                "TimeoutSeconds": stepfunctions._apply_jsonata_template(timeout, given, context),
            }
        try:
            return self._execute_task(state, given, execution, context)
        finally:
            left.set()

    def invoke_resource(self, resource: str, arguments: Any) -> Any:
        execution, left = _task.get()
        if execution["status"] != "RUNNING":
            raise stepfunctions._ExecutionError("States.Runtime", "The execution was stopped.")
        role = stepfunctions._state_machines[execution["stateMachineArn"]]["roleArn"]
        task = resource.removeprefix(_PREFIX)
        _within_limit(arguments)
        try:
            if task.removeprefix("aws-sdk:").startswith("sagemaker:"):
                result = self._tasks.run(
                    task, arguments, role, lambda: left.is_set() or execution["status"] != "RUNNING"
                )
            else:
                self._access.require(role, *_permission(task, arguments))
                result = self._invoke_resource(resource, arguments)
        except TaskFailed as failure:
            raise stepfunctions._ExecutionError(failure.name, failure.cause) from failure
        except ServiceError as error:
            raise stepfunctions._ExecutionError("States.Permissions", error.message) from error
        return _within_limit(result)

    def fail_execution(self, execution: Document, error: str, cause: str) -> None:
        """A stopped execution stays ABORTED, though the task that it was in then fails."""
        if execution["status"] == "RUNNING":
            self._fail_execution(execution, error, cause)

    def add_event(self, execution: Document, kind: str, *details: Any, **named: Any) -> Any:
        self._changed()
        if execution["status"] == "ABORTED" and kind != "ExecutionAborted":
            return None
        return self._add_event(execution, kind, *details, **named)


def _shorten_old_histories() -> None:
    """Every snapshot copies all histories, so old executions keep only their first and last event."""
    executions = sorted(stepfunctions._executions.values(), key=lambda execution: execution["startDate"])
    for execution in executions[:-_HISTORIES_KEPT]:
        del execution["events"][1:-1]


def install(tasks: StateMachineTasks, access: Access, changed: Callable[[], None]) -> None:
    _shorten_old_histories()
    integration = _Integration(tasks, access, changed)
    stepfunctions._execute_task = integration.execute_task
    stepfunctions._invoke_resource = integration.invoke_resource
    stepfunctions._fail_execution = integration.fail_execution
    stepfunctions._add_event = integration.add_event
    stepfunctions._apply_output_path = integration.apply_output_path
    stepfunctions._start_execution = integration.start_execution
    stepfunctions._error_matches = partial(_error_matches, stepfunctions._error_matches)
    provisioners._sfn_definition = _as_json(provisioners._sfn_definition)
