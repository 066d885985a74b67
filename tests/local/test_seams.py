"""The contract with ministack's private names. The other tests here show each of them at work."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest
from ministack import app
from ministack.services.cloudformation import provisioners

import nestling.local

PACKAGE = Path(nestling.local.__file__).parent
# What the adapter replaces, and the parameters that ministack passes to it.
REPLACED = {
    "services.cloudformation.provisioners._sfn_definition": "props",
    "services.cloudformation.provisioners.s3_bucket_name_conflict": "name",
    "services.cloudwatch._evaluate_alarm": "alarm",
    "services.cloudwatch._evict_old_metrics": "",
    "services.cloudwatch_logs._filter_log_events": "data",
    "services.eventbridge._dispatch_to_lambda": "arn payload",
    "services.lambda_svc._emit_lambda_metrics": "function_name duration_ms error throttle",
    "services.lambda_svc._execute_function_dispatch": "func config event request_id started",
    "services.s3._get_object_data": "bucket_name key version_id",
    "services.stepfunctions._add_event": "execution event_type details",
    "services.stepfunctions._apply_output_path": "state_def data ctx",
    "services.stepfunctions._execute_task": "state_def raw_input execution ctx",
    "services.stepfunctions._fail_execution": "execution error cause",
    "services.stepfunctions._invoke_resource": "resource input_data",
    "services.stepfunctions._start_execution": "data",
}


def ministack_imports(tree):
    return {
        alias.name: f"{node.module}.{alias.name}"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ministack")
        for alias in node.names
    }


def seams():
    """Each name of ministack's that the adapter's source mentions, and whether it is assigned to."""
    for path in (PACKAGE / "emulator").glob("*.py"):
        tree = ast.parse(path.read_text())
        modules = ministack_imports(tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and (module := modules.get(getattr(node.value, "id", None))):
                yield f"{module}.{node.attr}".removeprefix("ministack."), isinstance(node.ctx, ast.Store)


def resolve(name):
    module, _, attribute = name.rpartition(".")
    return importlib.import_module(f"ministack.{module}"), attribute


def test_only_the_adapter_imports_ministack():
    importers = {
        path.parent.name for path in PACKAGE.rglob("*.py") if ministack_imports(ast.parse(path.read_text()))
    }
    assert importers == {"emulator"}


def test_every_name_that_the_adapter_uses_exists():
    assert [name for name, _ in seams() if not hasattr(*resolve(name))] == []


def test_every_replacement_is_listed():
    assert {name for name, assigned in seams() if assigned} == {*REPLACED, "app._MAIN_LOOP"}


@pytest.mark.parametrize(("name", "parameters"), REPLACED.items())
def test_a_replaced_function_is_called_as_before(name, parameters):
    assert list(inspect.signature(getattr(*resolve(name))).parameters) == parameters.split()


@pytest.mark.parametrize(
    ("resource", "action", "position", "parameter"),
    [
        ("AWS::S3::Bucket", "create", 1, "props"),
        ("AWS::Lambda::Function", "create", 1, "props"),
        ("AWS::Lambda::Function", "update", 2, "new_props"),
    ],
)
def test_a_wrapped_provisioner_takes_its_properties_where_expected(resource, action, position, parameter):
    handler = provisioners._RESOURCE_HANDLERS[resource][action]
    assert list(inspect.signature(handler).parameters)[position] == parameter


def test_lambdas_tables_are_saved_under_the_expected_key():
    assert app._state_map["lambda"] == "lambda_svc"
