"""Neo's requests, against botocore's service model and the developer guide's tables."""

import json
import re

import botocore.session
import pytest
from botocore.validate import validate_parameters

from nestling.core.errors import InputError
from nestling.core.models import neo

SERVICE = botocore.session.get_session().get_service_model("sagemaker")
NCHW = {"input": [1, 3, 224, 224]}


def request(framework, version, target, shapes=NCHW, options=None):
    named = neo.Target.named(target)
    return neo.input_config(framework, version, shapes, named) | named.output_config(options)


def accepted(shape, value):
    """botocore itself checks neither enumerations nor patterns."""
    if shape.type_name == "structure":
        validate_parameters(value, shape)
        return all(accepted(shape.members[name], each) for name, each in value.items())
    return value in (shape.enum or [value]) and re.fullmatch(shape.metadata.get("pattern", ".*"), value)


def test_every_device_in_the_api_has_a_family_but_the_retired_accelerator():
    assert set(SERVICE.shape_for("TargetDevice").enum) - {"ml_eia2"} == set(neo.FAMILIES)


@pytest.mark.parametrize("device", [*neo.FAMILIES, "linux-arm_eabihf", "android-arm64-mali"])
def test_every_supported_pair_makes_a_request_that_the_service_model_takes(device):
    target = neo.Target.named(device)
    assert accepted(
        SERVICE.shape_for("OutputConfig"), {"S3OutputLocation": "s3://b/o", **target.output_config(None)}
    )
    assert target.instance_type in (None, *SERVICE.shape_for("ProductionVariantInstanceType").enum)
    for framework, support in neo.SUPPORT[target.family].items():
        for version in support.versions or ["1.13"]:
            config = neo.input_config(framework, version, NCHW, target)
            assert accepted(SERVICE.shape_for("InputConfig"), {"S3Uri": "s3://b/model.tar.gz", **config})


@pytest.mark.parametrize(
    ("framework", "version", "target", "sent"),
    [
        ("tensorflow", "2.9.2", "ml_c5", "2.9"),
        ("tensorflow", "2.3", "ml_inf1", "2.5"),
        ("tensorflow", "1.12", "rasp4b", "1.15"),
        ("pytorch", "1.13.1+cpu", "ml_g4dn", "1.13"),
        ("pytorch", "1.13", "ml_inf2", "1.13"),
        ("mxnet", "1.6", "ml_inf1", "1.8"),
        ("mxnet", "1.8", "ml_c6g", None),
        ("keras", "2.2.4", "ml_m5", None),
        ("onnx", None, "jetson_nano", None),
        ("onnx", "1.7", "ml_p3", None),
    ],
)
def test_the_version_that_is_sent_is_one_that_neo_has(framework, version, target, sent):
    made = request(framework, version, target)
    assert (made["Framework"], made["TargetDevice"], made.get("FrameworkVersion")) == (
        framework.upper(),
        target,
        sent,
    )


@pytest.mark.parametrize(
    ("framework", "version", "target", "advice"),
    [
        ("onnx", None, "ml_inf1", "takes: tensorflow 1.15, 2.5 or earlier;.* It compiles for ml_c5, ml_g4dn"),
        ("tensorflow", "2.21", "ml_c5", "tensorflow 1.15, 2.9;.* Export it as ONNX"),
        ("tensorflow", "2.9", "ml_inf1", "It compiles for ml_c5"),
        ("keras", "3.15", "ml_c5", "Export it as ONNX"),
        ("tflite", "1.15", "ml_c5", "It compiles for rasp4b"),
        ("pytorch", "1.10", "ml_c5", "1.8, 1.12"),
        ("pytorch", None, "ml_c5", "Add --framework-version"),
        ("pytorch", "latest", "ml_c5", "Write it like 2.9"),
        ("onnx", None, "ml.c5", "Did you mean ml_c5"),
        ("onnx", None, "linux-arm64-nvidia", "gpu-code"),
    ],
)
def test_a_refusal_says_what_would_work(framework, version, target, advice):
    with pytest.raises(InputError, match=advice):
        request(framework, version, target)


def test_platforms_and_options_take_their_documented_forms():
    made = request("onnx", None, "linux-x86_64", options='{"mcpu": "skylake"}')
    assert made["TargetPlatform"] == {"Os": "LINUX", "Arch": "X86_64"}
    assert ("TargetDevice" in made, json.loads(made["CompilerOptions"])) == (False, {"mcpu": "skylake"})
    assert request("pytorch", "1.9", "ml_inf1", options="-O2")["CompilerOptions"] == '"-O2"'
    with pytest.raises(InputError, match="JSON object"):
        request("onnx", None, "ml_c5", options="-O2")
    with pytest.raises(InputError, match="only in us-east-2"):
        neo.Target.named("ml_inf2").require_region("us-east-1")


def test_shapes_follow_each_frameworks_rule():
    unnamed = neo.parse_shapes(["1,3,8,8"])
    assert request("pytorch", "2.0", "ml_c5", unnamed)["DataInputConfig"] == "[[1, 3, 8, 8]]"
    assert neo.parse_shapes(["a:0=[1, 2]", '{"b": [3]}']) == {"a:0": [1, 2], "b": [3]}
    with pytest.raises(InputError, match="input=1,224,224,3"):
        request("tensorflow", "2.9", "ml_c5", unnamed)
    with pytest.raises(InputError, match="channels first: --input-shape x=1,3,224,200"):
        request("keras", "2.2", "ml_c5", {"x": [1, 224, 200, 3]})


@pytest.mark.parametrize(
    "texts", [["x="], ["x=1,-1"], ["x=1.5"], ["x=N,3"], ['{"x": 3}'], ["{}"], ["1,2", "3,4"]]
)
def test_bad_shapes_are_refused(texts):
    with pytest.raises(InputError, match="shape"):
        neo.parse_shapes(texts)


def test_files_tell_the_framework():
    saved = ["1/saved_model.pb", "1/fingerprint.pb", "1/._saved_model.pb", "1/variables/variables.index"]
    assert neo.model_file(saved, None) == ("tensorflow", "1/saved_model.pb")
    assert neo.model_file(["a.onnx", "a.pt"], "pytorch") == ("pytorch", "a.pt")
    refusals = {"--framework": ["a.onnx", "a.pt"], "all but one": ["a.h5", "b.h5"], "Keras 3": ["a.keras"]}
    for advice, files in refusals.items():
        with pytest.raises(InputError, match=advice):
            neo.model_file(files, None)
