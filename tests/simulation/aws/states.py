"""Step Functions: enough of its language to follow statemachines/ as they are written."""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from itertools import count

import yaml
from botocore.exceptions import ClientError
from jsonata import Jsonata

from nestling import bundles
from tests.simulation.aws.session import refusal
from tests.simulation.scheduler import Killed


class StateError(Exception):
    def __init__(self, error, cause):
        self.output = {"Error": error, "Cause": cause}

    def is_among(self, rule):
        return bool({"States.ALL", self.output["Error"]} & set(rule["ErrorEquals"]))


@dataclass
class Execution:
    machine: str
    name: str
    input: str
    status: str = "RUNNING"
    ending: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)


class States:
    def __init__(self, world):
        self._world, self._scheduler = world, world.scheduler
        self.executions: dict[str, Execution] = {}

    def start_execution(self, stateMachineArn, name, input):
        arn = f"{stateMachineArn.replace(':stateMachine:', ':execution:')}:{name}"
        if earlier := self.executions.get(arn):
            if (earlier.status, earlier.input) != ("RUNNING", input):
                raise refusal("ExecutionAlreadyExists")
        else:
            execution = self.executions[arn] = Execution(stateMachineArn.rpartition("-")[2], name, input)
            self._world.counts["executions"] += 1
            self._scheduler.spawn("execution", name, lambda: self._follow(execution))
        return {"executionArn": arn}

    def describe_execution(self, executionArn):
        if not (execution := self.executions.get(executionArn)):
            raise refusal("ExecutionDoesNotExist")
        return {"status": execution.status, "input": execution.input, **execution.ending}

    def stop_execution(self, executionArn, cause=""):
        if self.describe_execution(executionArn)["status"] == "RUNNING":
            self.executions[executionArn].status = "ABORTED"
            self.executions[executionArn].ending = {"cause": cause}
        return {}

    def _follow(self, execution):
        definition, given = _definition(execution.machine), json.loads(execution.input)
        name, context = definition["StartAt"], {"Execution": {"Input": given, "Name": execution.name}}
        while execution.status == "RUNNING":
            state = definition["States"][name]
            scope = execution.variables | {"states": {"input": given, "context": context}}
            try:
                branch = self._enter(execution, state, scope)
            except StateError as error:
                if execution.status == "RUNNING":
                    execution.status = "FAILED"
                    execution.ending = {key.lower(): text for key, text in error.output.items()}
                return
            if execution.status != "RUNNING":
                return
            execution.variables |= _evaluate(branch.get("Assign", {}), scope)
            default = scope["states"].get("errorOutput") or scope["states"].get("result", given)
            given = _evaluate(branch["Output"], scope) if "Output" in branch else default
            name = branch.get("Next") or branch.get("Default")
            if name is None:
                execution.status = "SUCCEEDED"

    def _enter(self, execution, state, scope):
        """Do what the state does, and return the part of it that says what comes next."""
        match state["Type"]:
            case "Task":
                return self._attempt(execution, state, scope)
            case "Choice":
                return next((rule for rule in state["Choices"] if _evaluate(rule["Condition"], scope)), state)
            case "Wait":
                self._scheduler.sleep(_evaluate(state["Seconds"], scope))
            case "Fail":
                raise StateError(state["Error"], state["Cause"])
            case other:
                assert other in ("Pass", "Succeed"), f"The simulation has no {other} state."
        return state

    def _attempt(self, execution, state, scope):
        for attempt in count():
            try:
                arguments = _evaluate(state["Arguments"], scope)
                scope["states"]["result"] = self._perform(execution, state["Resource"], arguments)
                return state
            except StateError as error:
                retrier = next(filter(error.is_among, state.get("Retry", [])), {"MaxAttempts": 0})
                if attempt >= retrier.get("MaxAttempts", 3):
                    scope["states"]["errorOutput"] = error.output
                    if catcher := next(filter(error.is_among, state.get("Catch", [])), None):
                        return catcher
                    raise
            self._scheduler.sleep(
                retrier.get("IntervalSeconds", 1) * retrier.get("BackoffRate", 2) ** attempt
            )
            if execution.status != "RUNNING":
                return state
        return None

    def _perform(self, execution, resource, arguments):
        if resource.endswith("lambda:invoke"):
            return self._invoke(f"{execution.machine}-steps", arguments["Payload"])
        name, _, waits = resource.rpartition(":")[2].partition(".")
        operation = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
        try:
            self._world.call("sagemaker", operation, **arguments)
        except ClientError as error:
            code, message = error.response["Error"]["Code"], error.response["Error"]["Message"]
            cause = f"{message} (Service: AmazonSageMaker; Status Code: 400; Error Code: {code})"
            raise StateError("SageMaker.AmazonSageMakerException", cause) from error
        return self._await_job(execution, arguments[f"{name.removeprefix('create')}Name"]) if waits else {}

    def _invoke(self, function, payload):
        process = self._world.events.invoke(function, payload)
        if isinstance(process.error, Killed):
            raise StateError("Runtime.ExitError", json.dumps({"errorMessage": "Runtime exited: killed"}))
        if process.error:
            raise StateError(type(process.error).__name__, json.dumps({"errorMessage": str(process.error)}))
        return {"Payload": process.result}

    def _await_job(self, execution, name):
        job = self._world.jobs.all[name]
        self._scheduler.wait_until(lambda: job.ended or execution.status != "RUNNING")
        if not job.ended:
            job.stop()  # A .sync task that is abandoned stops its job.
        if job.status != "Completed":
            raise StateError("States.TaskFailed", json.dumps(job.describe()))
        return job.describe()


@cache
def _definition(machine):
    return yaml.safe_load((bundles.app_root() / "statemachines" / f"{machine}.asl.yaml").read_text())


def _evaluate(template, scope):
    if isinstance(template, dict):
        return {name: _evaluate(value, scope) for name, value in template.items()}
    if isinstance(template, str) and template.startswith("{%"):
        value = _parsed(template[2:-2]).evaluate(None, scope)
        assert value is not None, f"{template} has no value, which would fail the execution."
        return value
    return template


_parsed = cache(Jsonata)
