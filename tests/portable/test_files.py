"""What a portable file holds, and what `export --format` refuses."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nestling.core.errors import InputError, NestlingError
from nestling.portable import files
from nestling.serving.card import Card
from nestling.serving.classifier import Classifier
from nestling.serving.verify import RecordedImage
from tests.portable.models import noisy_colours, write_student
from tests.serving.models import CLASSES, encoded
from training.export.quantisation import quantise_if_alike

FORMATS = pytest.mark.parametrize("format", ["onnx", "tflite"])


@pytest.fixture
def student(tmp_path):
    return write_student(tmp_path / "student")


def metadata(file, format):
    if format == "onnx":
        return {each.key: each.value for each in onnx.load_from_string(file).metadata_props}
    model = schema.ModelT.InitFromPackedBuf(file)
    return {each.name.decode(): bytes(model.buffers[each.buffer].data).decode() for each in model.metadata}


def recorded(folder, images):
    predictions = Classifier.load(folder).predict(images).predictions()
    return [RecordedImage(encoded(i), p["probabilities"]) for i, p in zip(images, predictions, strict=True)]


@FORMATS
@pytest.mark.parametrize("shape", [(32, 32), (16, 48)])
def test_a_file_needs_nothing_beside_it_to_answer_as_serving_does(tmp_path, format, shape):
    folder, images = write_student(tmp_path / "student", *shape), noisy_colours(60, 1, shape)
    file, served = files.build(folder, format, version="7"), Classifier.load(folder).predict(images)
    answers, said = list(map(files.load(file, format), images)), metadata(file, format)

    assert list(answers[0]) == ["probabilities", "label", "confidence", "unknown", "review"]
    np.testing.assert_allclose([each["probabilities"] for each in answers], served.probabilities, atol=1e-5)
    assert [each["label"] for each in answers] == served.labels.tolist()
    assert [each["unknown"] for each in answers] == served.unknown.tolist()
    assert len(set(served.unknown)) == 2
    assert len(set(served.labels)) > 1
    assert json.loads(said["classes"]) == json.loads(said["label_names"]) == CLASSES
    assert [int(said[key]) for key in ("version", "size", "height", "width")] == [7, max(shape), *shape]
    assert "bicubic" in said["resize"]


def test_weights_that_float16_holds_are_stored_so_and_others_are_left_whole(student):
    def halved():
        graph = onnx.load_from_string(files.build(student, "onnx")).graph
        tensors = schema.ModelT.InitFromPackedBuf(files.build(student, "tflite")).subgraphs[0].tensors
        return (
            sum(
                np.prod(each.dims) for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT16
            ),
            sum(np.prod(each.shape) for each in tensors if each.type == schema.TensorType.FLOAT16),
        )

    kernels, bank = 32 * (27 + 25 + 32 + 9), 12 * 32
    assert halved() == (kernels + bank,) * 2
    np.save(student / "reference.npy", np.load(student / "reference.npy").astype(np.float32) / 3)
    assert halved() == (kernels,) * 2


def test_a_tflite_file_runs_by_its_signature_on_built_in_operators_alone(student):
    file, (image,) = files.build(student, "tflite"), noisy_colours(1, 1)
    codes = {each.builtinCode for each in schema.ModelT.InitFromPackedBuf(file).operatorCodes}
    assert schema.BuiltinOperator.HARD_SWISH in codes
    assert not codes & {schema.BuiltinOperator.CUSTOM, schema.BuiltinOperator.TRANSPOSE}
    plain = Interpreter(model_content=file, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    answer = plain.get_signature_runner()(image=image[None])
    np.testing.assert_allclose(
        answer["probabilities"], Classifier.load(student).predict([image]).probabilities, atol=1e-5
    )


def test_tflite_refuses_another_network_by_name(student):
    model = onnx.load(student / "model.onnx")
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Erf"
    onnx.save(model, student / "model.onnx")
    replace(Card.read(student), lineage={"weights": {"name": "dinov2-small"}}).write(student)
    with pytest.raises(InputError, match=r"dinov2-small is not one: .* Erf\. Use --format onnx"):
        files.build(student, "tflite")


def test_an_int8_model_answers_as_it_is_served(student):
    model, images = onnx.load(student / "model.onnx"), noisy_colours(40, 1)
    wide = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.eye(32, dtype=np.float32) + wide / 50, "wide")
    )
    model.graph.node[-1].input[0] = "mixed"
    model.graph.node.insert(
        len(model.graph.node) - 1, onnx.helper.make_node("MatMul", ["embedding", "wide"], ["mixed"])
    )
    onnx.save(model, student / "model.onnx")
    assert quantise_if_alike(student, images).startswith("It is quantised")
    answers = map(files.load(files.build(student, "onnx"), "onnx"), images)
    served = Classifier.load(student).predict(images)
    np.testing.assert_allclose([each["probabilities"] for each in answers], served.probabilities, atol=1e-5)


@FORMATS
def test_nothing_that_an_exporter_noted_leaves(student, format):
    model, secret = onnx.load(student / "model.onnx"), "/home/ada/patients/smith.jpg"
    model.doc_string = model.graph.doc_string = model.graph.node[0].doc_string = secret
    model.metadata_props.add(key="source", value=secret)
    onnx.save(model, student / "model.onnx")
    replace(Card.read(student), lineage={"manifest": secret}).write(student)
    assert b"smith" not in files.build(student, format)


@FORMATS
def test_a_file_that_strays_from_the_recorded_answers_or_from_serving_is_refused(student, format):
    known, card = recorded(student, noisy_colours(20, 1)), Card.read(student)
    files.check(file := files.build(student, format), format, student, known)
    swapped = [each._replace(data=other.data) for each, other in zip(known, known[::-1], strict=True)]
    with pytest.raises(NestlingError, match="decides 0 otherwise"):
        files.check(file, format, student, swapped)
    replace(card, calibration=replace(card.calibration, unknown_threshold=2)).write(student)
    with pytest.raises(NestlingError, match=r"are 0\.0000 from the recorded ones .* decides [1-9]"):
        files.check(file, format, student, known)
