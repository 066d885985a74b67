import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from nestling.core.errors import InputError
from training.backbones.export import load_backbone, prepare_backbone
from training.backbones.prepared import Embedder
from training.backbones.weights import locate
from training.export.graph import static_copy

# The legacy generator, whose stream NumPy promises never to change.
TILES = np.random.RandomState(0).randint(0, 256, (16, 16, 3)).astype(np.uint8).repeat(14, 0).repeat(14, 1)
# The length, norm and largest values of TILES' embedding in PyTorch 2.13 with transformers 5.27.
REFERENCE = {
    "dinov2-small": (768, 64.7772, {452: 13.0271, 522: 9.8046, 138: 8.7659, 208: 7.24, 39: 6.5535}),
    "dinov2-base": (1536, 62.0049, {1474: 9.7479, 275: 5.9992, 1036: 4.8436, 128: 4.783, 589: 4.7751}),
    "resnet18": (512, 4.9314, {203: 3.1832, 102: 1.6225, 92: 1.0801, 73: 0.9826, 385: 0.949}),
    "resnet50": (2048, 4.0463, {276: 1.6485, 125: 1.4752, 396: 1.4495, 769: 1.3465, 6: 1.0441}),
    # This one is from timm 1.0.32.
    "mobilenetv3-large": (960, 6.9748, {557: 2.0171, 33: 1.9907, 366: 1.9828, 669: 1.6701, 243: 1.6697}),
}


@pytest.fixture(
    scope="module",
    params=[
        "dinov2-small",
        "resnet18",
        *(
            pytest.param(name, marks=pytest.mark.long)
            for name in ("dinov2-base", "resnet50", "mobilenetv3-large")
        ),
    ],
)
def prepared(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones") / request.param
    prepare_backbone(request.param, None, folder)
    return folder


def test_the_export_gives_an_independent_implementations_embedding(prepared):
    size, norm, values = REFERENCE[prepared.name]
    embedding = Embedder(prepared).embed(TILES)
    assert (embedding.shape, embedding.dtype) == ((size,), np.float32)
    assert np.linalg.norm(embedding) == pytest.approx(norm, abs=1e-3)
    assert embedding[list(values)] == pytest.approx(list(values.values()), abs=1e-3)


def test_the_graph_is_within_neos_limits_once_made_static(prepared):
    model = static_copy(onnx.load(prepared / "backbone.onnx"))
    onnx.checker.check_model(model, full_check=True)
    (image,) = model.graph.input
    assert [dimension.dim_value for dimension in image.type.tensor_type.shape.dim] == [1, 3, 224, 224]
    assert model.ir_version <= 7
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 12)]
    assert {node.domain for node in model.graph.node} == {""}


def test_the_record_names_the_weights(prepared):
    record = json.loads((prepared / "backbone.json").read_text())
    assert record.pop("origin").startswith("hf://")
    assert record == {
        "format": 1,
        "name": prepared.name,
        "sha256": hashlib.sha256((prepared / "model.safetensors").read_bytes()).hexdigest(),
        "embedding_size": REFERENCE[prepared.name][0],
    }


def test_threads_share_an_embedder_without_changing_an_embedding(prepared):
    embedder = Embedder(prepared)
    images = [TILES, 255 - TILES, TILES[::-1]]
    with ThreadPoolExecutor(3) as pool:
        assert np.array_equal(list(pool.map(embedder.embed, images)), list(map(embedder.embed, images)))


def test_a_backbone_starts_frozen_and_thaws_by_block(prepared):
    network = load_backbone(prepared.name, prepared / "model.safetensors", 224)
    assert network.trainable_weights == []
    network.blocks[-1].trainable = True
    assert len(network.trainable_weights) == len(network.blocks[-1].trainable_weights) > 0


def test_a_folder_of_weights_is_used_in_place_of_the_download(prepared):
    assert locate(prepared.name, prepared) == (prepared / "model.safetensors", "model.weights")


def test_weights_that_cannot_be_used_are_refused_with_the_remedy(tmp_path):
    def refusal(name="resnet18"):
        with pytest.raises(InputError) as caught:
            prepare_backbone(name, tmp_path, tmp_path / "out")
        return str(caught.value)

    assert "Choose from dinov2-small" in refusal("vgg")
    assert "holds no model.safetensors" in refusal()
    (tmp_path / "model.safetensors").write_text("<html>")
    assert "cannot be read" in refusal()
    save_file({"layer1.0.conv1.weight": np.zeros((64, 64, 1, 1), np.float32)}, tmp_path / "model.safetensors")
    assert "does not fit resnet18" in refusal()
    assert not (tmp_path / "out").exists()


def test_embedding_and_graph_edits_do_not_import_tensorflow(pytestconfig):
    modules = "training.backbones.prepared, training.export.graph"
    code = f"import sys, {modules}; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=pytestconfig.rootpath) == b"False\n"
