"""A whole training job on a made-up backbone, whose patches are the colours of an image's squares."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

from nestling.core.dataset.patches import PatchIndex
from nestling.core.dataset.splits import DatasetRow, DatasetSummary, Span
from nestling.core.errors import InputError
from nestling.core.models.selection import ModelSelection
from nestling.core.settings import Settings
from nestling.core.storage.archives import as_tar_gz
from nestling.reports.explanations import Explainer, as_jpeg
from nestling.serving.card import ModelError
from nestling.serving.classifier import Classifier
from nestling.serving.heatmaps import Heatmaps
from nestling.serving.inference import WITH_HEATMAPS, model_fn, transform_fn
from nestling.serving.postprocessing import Postprocessor
from training.backbones.prepared import BackboneRecord, Embedder
from training.heads.detector import upsampling
from training.train_job.main import main

SQUARES = """
<ir_version: 7, opset_import: ["": 12]>
squares (float[batch, 3, 224, 224] image)
=> (float[batch, 3] embedding, float[batch, 6] features, float[batch, 64, 3] patches) {
    pooled = AveragePool<kernel_shape = [28, 28], strides = [28, 28]>(image)
    shape = Constant<value = int64[3] {-1, 3, 64}>()
    flat = Reshape(pooled, shape)
    patches = Transpose<perm = [0, 2, 1]>(flat)
    embedding = ReduceMean<axes = [1], keepdims = 0>(patches)
    mean = ReduceMean<axes = [1]>(patches)
    centred = Sub(patches, mean)
    squared = Mul(centred, centred)
    variance = ReduceMean<axes = [1], keepdims = 0>(squared)
    deviation = Sqrt(variance)
    features = Concat<axis = 1>(embedding, deviation)
}
"""


def tile(seed, spot=None):
    squares = np.random.default_rng(seed).normal(100, 14, (8, 8, 3))
    if spot:
        squares[spot] += (75, -50, 0)
    return squares.clip(0, 255).astype(np.uint8).repeat(28, 0).repeat(28, 1)


def train(folder, monkeypatch, with_patches):
    for name in ("plan", "dataset", "backbone", *(["patches"] if with_patches else [])):
        (folder / name).mkdir()
        monkeypatch.setenv(f"SM_CHANNEL_{name.upper()}", str(folder / name))
    for name in ("MODEL", "OUTPUT", "OUTPUT_DATA"):
        monkeypatch.setenv(f"SM_{name}_DIR", str(folder / name.lower()))
    plan = {"run": "r1", "project": "p", "manifest": {}, "settings": Settings().model_dump()}
    (folder / "plan/plan.json").write_text(json.dumps(plan))
    onnx.save(onnx.parser.parse_model(SQUARES), folder / "backbone/backbone.onnx")
    record = BackboneRecord(name="squares", origin="test", sha256="abc", embedding_size=3)
    (folder / "backbone/backbone.json").write_text(record.model_dump_json())
    embedder, spans, patches = Embedder(folder / "backbone"), {}, []
    for split, numbers in {"train": range(120), "validation": range(120, 150)}.items():
        seen, rows = [], []
        for n in numbers:
            spot = None if n % 3 else (n % 8, n % 7)
            seen.append(embedder.extract(tile(n, spot), ["embedding", "features", "patches"]))
            spans[str(n)] = span = Span(shard="cache/one.f16", offset=n * 64 * 3 * 2, length=64 * 3 * 2)
            rows.append(
                DatasetRow(sha256=str(n), uri=f"u{n}", label=int(bool(spot)), pixels=span, thumbnail=span)
            )
        (folder / f"dataset/{split}.jsonl").write_text("".join(f"{row.model_dump_json()}\n" for row in rows))
        np.save(folder / f"dataset/{split}.npy", [each["embedding"] for each in seen])
        np.save(folder / f"dataset/{split}.features.npy", np.float16([each["features"] for each in seen]))
        patches += [each["patches"] for each in seen]
    if with_patches:
        np.float16(patches).tofile(folder / "patches/one.f16")
        (folder / "dataset/patches.json").write_text(PatchIndex(images=spans).model_dump_json())
    summary = DatasetSummary(
        digest="d",
        classes=["sound", "spot"],
        splits={"train": 120, "validation": 30},
        class_counts={},
        backbone_key="k",
    )
    (folder / "dataset/dataset.json").write_text(summary.model_dump_json())
    main([])
    return folder


@pytest.fixture(scope="module", params=[True, False], ids=["a head on patches", "linear heads"])
def trained(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        folder = train(tmp_path_factory.mktemp("job"), monkeypatch, request.param)
    choice = ModelSelection.model_validate_json((folder / "output_data/recipe.json").read_bytes())
    assert ("patches" in choice.heads) == request.param
    return folder / "model"


def test_the_hottest_place_is_on_the_spot_and_a_sound_tile_is_colder(trained):
    classifier = Classifier.load(trained)
    spotted, sound = (classifier.explain(tile(999, spot), 1).heatmap for spot in ((2, 5), None))
    assert np.unravel_index(spotted.argmax(), (8, 8)) == (2, 5)
    assert sound.max() < spotted.max() / 2
    assert spotted.max() > classifier.heatmaps.scale / 2


def test_an_unfamiliar_detail_is_unknown_where_the_classes_differ_in_details(trained):
    classifier = Classifier.load(trained)
    choice = ModelSelection.model_validate_json((trained.parent / "output_data/recipe.json").read_bytes())
    assert bool(classifier.card.detector) == bool(choice.detector) == ("patches" in choice.heads)
    assert "anomaly_score" not in classifier.predict([tile(999)]).predictions()[0]
    if detector := classifier.card.detector:
        scores = np.float32([[0.9], [1.1]]) * detector.threshold
        outputs = {"logits": np.zeros((2, 2), np.float32), "anomaly_score": scores}
        answers = Postprocessor(classifier.card, bank=None).postprocess(outputs)
        assert (answers.unknown.tolist(), detector.rate) == ([False, True], 0.01)


def test_the_endpoint_gives_a_heatmap_only_on_request_and_the_same_answer(trained):
    body = as_jpeg(Image.fromarray(tile(999, (2, 5))))
    plain, rich = (
        json.loads(transform_fn(model_fn(trained), body, "image/jpeg", accept).get_data())["predictions"][0]
        for accept in ("*/*", WITH_HEATMAPS)
    )
    assert np.shape(rich.pop("heatmap")) == (8, 8)
    assert (rich["label"], rich["probabilities"], rich.keys()) == (
        plain["label"],
        plain["probabilities"],
        plain.keys(),
    )


def test_an_explanation_covers_the_whole_photo_and_names_the_likest_training_images(trained, services):
    services.bucket.put(
        "model.tar.gz", as_tar_gz({file.name: file.read_bytes() for file in trained.iterdir()})
    )
    explainer = Explainer(services.bucket, services.bucket.uri("model.tar.gz"))
    wide = as_jpeg(Image.fromarray(tile(3, (3, 3))).resize((448, 224), Image.Resampling.NEAREST))
    seen = explainer.explain(wide, "spot")
    assert seen.picture.size == (640, 320)
    red, _, blue = seen.picture.getpixel((280, 140))
    assert (red > 190, blue < 90) == (True, True)
    assert len(seen.similar) == 4
    assert all(other.labels == ["sound" if int(other.uri[1:]) % 3 else "spot"] for other, _ in seen.similar)
    first = seen.similar[0][0].uri
    assert first not in [other.uri for other, _ in explainer.explain(wide, own_uri=first).similar]
    with pytest.raises(InputError, match="Did you mean 'spot'"):
        explainer.explain(wide, "spots")


@pytest.mark.parametrize("fine", [7, 8, 14])
def test_blocks_are_laid_over_each_other_whether_or_not_their_grids_divide(fine):
    """A ResNet at 112 px has grids of 14, 7 and 4."""
    earlier = np.zeros((1, fine * fine, 1), np.float32)
    earlier[0, fine - 1] = 1
    heatmaps = Heatmaps({"earlier": np.ones((1, 1), np.float32)}, {}, np.zeros(1), 1.0)
    heat = heatmaps.of({"patches": np.zeros((1, 16, 1)), "earlier": earlier}, 0, (112, 112))
    assert np.argwhere(heat).tolist() == [[0, 3]]
    covering = upsampling(16, fine * fine, (112, 112))
    assert (covering[fine - 1], set(covering.tolist())) == (3, set(range(16)))


def test_a_file_of_the_first_format_covers_the_whole_image_and_a_later_one_is_refused(tmp_path):
    arrays = {"offsets": np.zeros(1), "scale": 1.0, "mean-patches": np.ones((1, 1))}
    np.savez(tmp_path / "heatmap.npz", format=1, **arrays)
    heat = Heatmaps.read(tmp_path).of({"patches": np.ones((1, 4, 1))}, 0, (64, 64))
    assert heat.tolist() == [[1, 1], [1, 1]]
    np.savez(tmp_path / "heatmap.npz", format=3, **arrays)
    with pytest.raises(ModelError, match="needs a newer nestling"):
        Heatmaps.read(tmp_path)
