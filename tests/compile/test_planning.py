"""What is settled on this machine, before any job."""

import onnx
import pytest

from nestling.client.compile_inputs import StaticGraph
from nestling.core.errors import InputError
from nestling.core.models.neo import Target
from nestling.core.settings import parse_assignments
from nestling.pipeline.compile import plan
from tests.serving.models import colour_graph

OURS = ["model.onnx", "model.json"]


@pytest.fixture
def graph(tmp_path):
    onnx.save(colour_graph(outputs=("embedding", "logits")), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("given", "batch"), [({}, 1), ({"": [4, 3, 32, 32]}, 4), ({"image": [2, 3, 32, 32]}, 2)]
)
def test_a_graph_is_fixed_at_the_given_shape_with_logits_first(graph, given, batch):
    static = StaticGraph(graph, given)
    static.save(graph)
    saved = onnx.load(graph).graph
    assert (static.shapes, static.too_new) == ({"image": [batch, 3, 32, 32]}, None)
    ends = [(end.name, end.type.tensor_type.shape.dim[0].dim_value) for end in (*saved.input, *saved.output)]
    assert ends == [("image", batch), ("logits", batch), ("embedding", batch)]


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"x": [1]}, "inputs of model.onnx: image"),
        ({"image": [1, 32, 32, 3]}, "image=N,3,32,32"),
        ({"": [1]}, "image=N"),
    ],
)
def test_a_shape_that_the_graph_cannot_take_is_refused(graph, given, advice):
    with pytest.raises(InputError, match=advice):
        StaticGraph(graph, given)


@pytest.mark.parametrize("content", [b"", b"not a model at all"])
def test_a_file_that_is_not_onnx_is_refused(graph, content):
    graph.write_bytes(content)
    with pytest.raises(InputError, match="not an ONNX model"):
        StaticGraph(graph, {})


@pytest.mark.parametrize(
    ("framework", "files", "target", "advice"),
    [
        ("onnx", ["model.onnx"], "ml_c5", "model.json"),
        ("onnx", OURS, "ml_g4dn", "Use --target ml_c5"),
        ("onnx", OURS, "rasp4b", "hosts nothing"),
        ("pytorch", ["model.pt"], None, "--image"),
    ],
)
def test_what_cannot_be_hosted_is_refused(framework, files, target, advice):
    with pytest.raises(InputError, match=advice):
        plan.hosting_for(framework, files, target and Target.named(target), None)


def test_other_frameworks_are_hosted_in_neos_image_or_the_users():
    neos = plan.hosting_for("pytorch", ["model.pt"], Target.named("ml_inf1"), None)
    assert neos.container("s3://b/m.tar.gz", "neo")["Image"] == "neo"
    assert plan.hosting_for("onnx", OURS, None, "mine").container("s3://b/m.tar.gz", None)["Image"] == "mine"
    with pytest.raises(InputError, match="named no image"):
        neos.container("s3://b/m.tar.gz", None)


def test_the_endpoint_runs_on_the_processor_that_was_compiled_for():
    target = Target.named("ml_m5")
    assert plan.settings_for(target, {}).endpoint.instance_type == "ml.m5.large"
    refusals = {
        "endpoint.instance_type=ml.c6g.large": "another processor",
        "gate.min_accuracy=1": "does nothing",
    }
    for assignment, words in refusals.items():
        with pytest.raises(InputError, match=words):
            plan.settings_for(target, parse_assignments([assignment]))
