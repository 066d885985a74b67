"""Step Functions' validator and IAM's policy simulator, by the rules that the laptop enforces on real calls.

ministack's validator passes anything, and its simulator ignores boundaries and conditions.
"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import count, product, takewhile
from typing import Any
from xml.sax.saxutils import escape

from ministack.core.responses import error_response_json, json_response
from ministack.services import iam, stepfunctions

from nestling.local.emulator.iam import allows, role_exists
from nestling.local.messages import Document, unsupported
from nestling.local.sagemaker.tasks import StateMachineTasks


def _validate(tasks: StateMachineTasks, data: Document) -> Any:
    try:
        diagnostics = [
            {"severity": "ERROR", "code": "SCHEMA_VALIDATION_FAILED", "message": fault, "location": location}
            for location, fault in _faults(tasks, json.loads(data["definition"]))
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        refusal = unsupported("validating anything but SageMaker tasks whose Arguments are written out")
        return error_response_json(refusal.code, refusal.message, 400)
    return json_response({"result": "FAIL" if diagnostics else "OK", "diagnostics": diagnostics})


def _faults(tasks: StateMachineTasks, definition: Document) -> Iterator[tuple[str, str]]:
    for name, state in definition["States"].items():
        _, task = state["Resource"].split(":sagemaker:")
        for fault in tasks.faults(task, {**state["Arguments"]}):
            yield f"/States/{name}/Arguments", fault


def _simulate(form: Document) -> Any:
    def listed(pattern: str) -> list[str]:
        return list(takewhile(bool, (iam._p(form, pattern.format(number)) for number in count(1))))

    if not role_exists(role := iam._p(form, "PolicySourceArn")):
        return iam._error(404, "NoSuchEntity", "The laptop simulates only roles, and has no such role.")
    names = listed("ContextEntries.member.{}.ContextKeyName")
    context = dict(zip(names, listed("ContextEntries.member.{}.ContextKeyValues.member.1"), strict=True))
    questions = product(listed("ActionNames.member.{}"), listed("ResourceArns.member.{}") or ["*"])
    members = "".join(
        f"<member><EvalActionName>{escape(action)}</EvalActionName>"
        f"<EvalResourceName>{escape(resource)}</EvalResourceName>"
        f"<EvalDecision>{'allowed' if allows(role, action, resource, context) else 'implicitDeny'}"
        "</EvalDecision></member>"
        for action, resource in questions
    )
    result = f"<EvaluationResults>{members}</EvaluationResults><IsTruncated>false</IsTruncated>"
    tag = "SimulatePrincipalPolicy"
    return iam._xml(200, f"{tag}Response", f"<{tag}Result>{result}</{tag}Result>")


def install(tasks: StateMachineTasks) -> None:
    stepfunctions._validate_state_machine_definition = partial(_validate, tasks)
    iam._IAM_HANDLERS["SimulatePrincipalPolicy"] = _simulate
