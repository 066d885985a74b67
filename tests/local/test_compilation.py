import json

import numpy as np
import onnxruntime
import pytest
from botocore.exceptions import ClientError
from onnx import TensorProto, helper, numpy_helper

from tests.local.stack import ROLE, tarred, unique, uri

WEIGHTS = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)


def tiny_model():
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["pixels", "weights"], ["product"]),
            helper.make_node("Add", ["product", "bias"], ["logits"]),
        ],
        "tiny",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 16])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 16])],
        [numpy_helper.from_array(WEIGHTS, "weights"), numpy_helper.from_array(WEIGHTS[0], "bias")],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6
    ).SerializeToString()


def compiled(stack, files=None, given=None, tags=(), **output):
    name = unique()
    source = stack.put(uri(name, "model.tar.gz"), tarred(files or {"model.onnx": tiny_model()}))
    stack["sagemaker"].create_compilation_job(
        CompilationJobName=name,
        RoleArn=ROLE,
        InputConfig={
            "S3Uri": source,
            "Framework": "ONNX",
            "DataInputConfig": '{"pixels": [1, 16]}',
            **(given or {}),
        },
        OutputConfig={"S3OutputLocation": uri(name), "TargetDevice": "ml_c5", **output},
        StoppingCondition={"MaxRuntimeInSeconds": 600},
        Tags=list(tags),
    )
    return stack.settled("CompilationJob", name)


@pytest.mark.parametrize(
    ("options", "steps", "tolerance"),
    [
        ({"CompilerOptions": '{"precision": "int8"}'}, "graph optimisation, dynamic int8", 0.1),
        ({"tags": [{"Key": "precision", "Value": "int8"}]}, "graph optimisation, dynamic int8", 0.1),
        ({}, "graph optimisation", 1e-5),
        ({"CompilerOptions": '{"precision": "fp32"}'}, "graph optimisation", 1e-5),
    ],
)
def test_the_compiled_model_agrees_and_names_its_compiler(stack, options, steps, tolerance):
    job = compiled(stack, **options)
    artifact = job["ModelArtifacts"]["S3ModelArtifacts"]
    assert (job["CompilationJobStatus"], artifact) == (
        "COMPLETED",
        uri(job["CompilationJobName"], "model-ml_c5.tar.gz"),
    )

    files, pixels = stack.untar(artifact), np.linspace(0, 1, 16, dtype=np.float32)[None]
    assert (
        json.loads(files["compiler.json"])["compiler"] == f"onnxruntime {onnxruntime.__version__} ({steps})"
    )
    assert (b"MatMulInteger" in files["compiled.onnx"]) == ("int8" in steps)
    (logits,) = onnxruntime.InferenceSession(files["compiled.onnx"]).run(None, {"pixels": pixels})
    np.testing.assert_allclose(logits, pixels @ WEIGHTS + WEIGHTS[0], atol=tolerance)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"given": {"DataInputConfig": '{"pixels": [1, 17]}'}}, "the model's inputs are {'pixels': [1, 16]}"),
        ({"files": {"a.onnx": b"", "b.onnx": b""}}, "exactly one .onnx file"),
        ({"files": {"../../escaped.onnx": b""}}, "unpacked safely"),
    ],
)
def test_a_wrong_archive_fails_with_the_reason(stack, options, reason):
    job = compiled(stack, **options)
    assert job["CompilationJobStatus"] == "FAILED"
    assert reason in job["FailureReason"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"given": {"Framework": "KERAS"}}, "Framework KERAS"),
        ({"TargetDevice": "ml_inf1"}, "TargetDevice ml_inf1"),
        ({"CompilerOptions": '{"mcpu": "skylake"}'}, "CompilerOptions.mcpu"),
    ],
)
def test_other_frameworks_targets_and_options_are_refused(stack, options, named):
    with pytest.raises(ClientError, match=named):
        compiled(stack, **options)
