"""The contract with ministack's private names. The other tests here show each of them at work.

import-linter keeps ministack out of every package but local/emulator/.
"""

import ast
import inspect
import pkgutil
from pathlib import Path

import pytest

import nestling.local

PACKAGE = Path(nestling.local.__file__).parent
# What the adapter replaces, and the parameters that ministack passes to it.
REPLACED = {
    "services.apigateway_v1._iam_caller_identity": "headers query_params",
    "services.cloudformation.provisioners._sfn_definition": "props",
    "services.cloudformation.provisioners.s3_bucket_name_conflict": "name",
    "services.cloudwatch._evaluate_alarm": "alarm",
    "services.cloudwatch._evict_old_metrics": "",
    "services.cloudwatch_logs._delete_log_group": "data",
    "services.cloudwatch_logs._delete_log_stream": "data",
    "services.cloudwatch_logs._filter_log_events": "data",
    "services.cloudwatch_logs._get_log_events": "data",
    "services.eventbridge._dispatch_to_lambda": "arn payload",
    "services.lambda_svc._emit_lambda_metrics": "function_name duration_ms error throttle",
    "services.lambda_svc._execute_function_dispatch": "func config event request_id started",
    "services.s3._get_object_data": "bucket_name key version_id",
    "services.stepfunctions._add_event": "execution event_type details",
    "services.stepfunctions._apply_output_path": "state_def data ctx",
    "services.stepfunctions._error_matches": "error_equals error",
    "services.stepfunctions._execute_task": "state_def raw_input execution ctx",
    "services.stepfunctions._fail_execution": "execution error cause",
    "services.stepfunctions._invoke_resource": "resource input_data",
    "services.stepfunctions._start_execution": "data",
    "services.stepfunctions._validate_state_machine_definition": "data",
}


def ministack_imports(tree):
    return {
        alias.asname or alias.name: f"{node.module}.{alias.name}".removeprefix("ministack.")
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ministack")
        for alias in node.names
    }


def seams():
    """Each name of ministack's that the adapter's source mentions, and whether it is assigned to."""
    for path in (PACKAGE / "emulator").glob("*.py"):
        tree = ast.parse(path.read_text())
        imported = ministack_imports(tree)
        yield from ((name, False) for name in imported.values())
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                first, _, rest = ast.unparse(node).partition(".")
                if first in imported and rest.replace(".", "_").isidentifier():
                    yield f"{imported[first]}.{rest}", isinstance(node.ctx, ast.Store)


def resolve(name):
    return pkgutil.resolve_name(f"ministack.{name}")


def exists(name):
    if name.startswith("app._MAIN_LOOP."):
        return True  # Ours to set, and None until then.
    try:
        resolve(name)
    except (ImportError, AttributeError):
        return False
    return True


def test_every_name_that_the_adapter_uses_exists():
    names = {name for name, _ in seams()}
    assert {"services.cloudwatch_logs._metric_filters._data", "core.responses.json_response"} <= names
    assert sorted(name for name in names if not exists(name)) == []


def test_every_replacement_is_listed():
    assert {name for name, assigned in seams() if assigned} == {*REPLACED, "app._MAIN_LOOP"}


@pytest.mark.parametrize(("name", "parameters"), REPLACED.items())
def test_a_replaced_function_is_called_as_before(name, parameters):
    assert list(inspect.signature(resolve(name)).parameters) == parameters.split()


@pytest.mark.parametrize(
    ("resource", "action", "position", "parameter"),
    [
        ("AWS::S3::Bucket", "create", 1, "props"),
        ("AWS::Lambda::Function", "create", 1, "props"),
        ("AWS::Lambda::Function", "update", 2, "new_props"),
    ],
)
def test_a_wrapped_provisioner_takes_its_properties_where_expected(resource, action, position, parameter):
    handler = resolve("services.cloudformation.provisioners._RESOURCE_HANDLERS")[resource][action]
    assert list(inspect.signature(handler).parameters)[position] == parameter


def test_lambdas_tables_are_saved_under_the_expected_key():
    assert resolve("app._state_map")["lambda"] == "lambda_svc"
