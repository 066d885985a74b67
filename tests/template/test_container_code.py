"""Job and serving code may import only what their SageMaker image holds, and their own requirements."""

import ast
import re
import sys
from importlib.metadata import packages_distributions

import pytest

from nestling import bundles

TRAINING_IMAGE = {"boto3", "botocore", "keras", "mlflow", "numpy", "PIL", "tensorflow"}
MLFLOW_BRINGS = {"flask", "pandas", "sqlalchemy", "werkzeug"}
SERVING_IMAGE = {"flask", "numpy", "PIL", "werkzeug"}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def provided_by(requirements):
    names = set(re.findall(r"^[\w-]+", requirements.decode(), re.MULTILINE))
    names |= {"pydantic-core"} if "pydantic" in names else set()
    owners = packages_distributions()
    return {
        module for module in owners if names & {name.lower().replace("_", "-") for name in owners[module]}
    }


@pytest.mark.parametrize(
    ("files", "image"),
    [(bundles.job_files, TRAINING_IMAGE | MLFLOW_BRINGS), (bundles.serving_files, SERVING_IMAGE)],
    ids=["jobs", "serving"],
)
def test_everything_that_is_imported_will_be_there(files, image):
    bundle = files()
    modules = {
        re.sub(r"(/__init__)?\.py$", "", name).replace("/", "."): bundle[name]
        for name in bundle
        if name.endswith(".py")
    }
    reached, waiting = set(), [name for name in modules if name.startswith("training")]
    while waiting:
        if (module := waiting.pop()) not in reached:
            reached.add(module)
            waiting += imports(modules[module]) if module in modules else []
    outside = {module.split(".")[0] for module in reached - modules.keys()} - sys.stdlib_module_names
    assert "onnxruntime" in outside
    # Verify adds dlr to the artifact that needs it.
    assert outside - {"dlr"} <= image | provided_by(bundle["requirements.txt"])


def test_the_bootstrap_needs_only_the_standard_library():
    assert {module.split(".")[0] for module in imports(bundles.bootstrap())} <= sys.stdlib_module_names


def test_serving_holds_protobuf_at_its_images_release():
    assert b"\nprotobuf==3.20.2\n" in bundles.serving_files()["requirements.txt"]
