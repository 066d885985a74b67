"""The SageMaker SDK, as an outside client that checks each answer against its own classes."""

import json
import os
import subprocess
import sys

from tests.local.stack import unique
from tests.local.test_compilation import compiled
from tests.local.test_tuning import grid, tune

CLIENT = """
import json, sys
from sagemaker.core import resources

for kind, name in json.loads(sys.argv[1]).items():
    resource = getattr(resources, kind).get(name)
    resource.refresh()
    print("described", kind)
print("answered", json.load(resource.invoke(body=b"wren", content_type="text/csv").body)["text"])
"""


def test_the_sdk_describes_every_kind_and_invokes_an_endpoint(stack, sagemaker):
    sagemaker.create_model_package_group(ModelPackageGroupName=(group := unique("group")))
    tuning, endpoint = tune(stack, grid(1)), stack.endpoint("blue")
    config = stack.describe("Endpoint", endpoint)["EndpointConfigName"]
    names = {
        "ProcessingJob": stack.process("pass")["ProcessingJobName"],
        "TrainingJob": tuning["BestTrainingJob"]["TrainingJobName"],
        "HyperParameterTuningJob": tuning["HyperParameterTuningJobName"],
        "CompilationJob": compiled(stack, CompilerOptions='{"precision": "fp32"}')["CompilationJobName"],
        "ModelPackageGroup": group,
        "ModelPackage": sagemaker.create_model_package(ModelPackageGroupName=group)["ModelPackageArn"],
        "Model": config,
        "EndpointConfig": config,
        "Endpoint": endpoint,
    }
    environment = {**os.environ, **stack.connection.environment()}
    output = subprocess.check_output(
        [sys.executable, "-c", CLIENT, json.dumps(names)], env=environment, text=True
    )
    assert {f"described {kind}" for kind in names} | {"answered wren"} <= set(output.splitlines())
    sagemaker.delete_endpoint(EndpointName=endpoint)
