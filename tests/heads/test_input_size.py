"""A balanced run's choice of input size, with the real jobs, and backbones that see stripes or do not."""

import io
import sys
from types import SimpleNamespace

import onnx
import pytest
from PIL import Image

from nestling.aws.image_sizes import sample_sizes
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.models.backbones import BackboneConfig
from nestling.core.models.input_sizes import larger_inputs
from nestling.core.models.selection import BackboneSelection
from nestling.core.storage import layout
from nestling.core.storage.layout import RunKeys
from tests.heads import workshop as cloths

USUAL = BackboneConfig()


@pytest.fixture
def workshop(services, monkeypatch, tmp_path):
    def prepare_backbone(name, weights, out, size):
        workshop.exported.append(size)
        out.mkdir()
        onnx.save(
            onnx.parser.parse_model(cloths.GRAPH.format(size=size, cell=size // 8)), out / "backbone.onnx"
        )
        (out / "model.safetensors").touch()

    monkeypatch.setitem(
        sys.modules, "training.backbones.export", SimpleNamespace(prepare_backbone=prepare_backbone)
    )
    monkeypatch.setattr(cloths, "SIDE", 896)
    services.bucket.put(layout.backbone(USUAL.backbone_key()) + "model.safetensors", b"")
    workshop = cloths.Workshop(services, monkeypatch, tmp_path)
    workshop.exported = []
    return workshop


def chosen(workshop, run):
    bucket, keys = workshop.services.bucket, RunKeys(workshop.make_dataset(run).id)
    selection = bucket.read(keys.backbone_selection, BackboneSelection)
    assert bucket.read(keys.summary, DatasetSummary).backbone_key == selection.kept.backbone_key()
    return selection


@pytest.mark.parametrize(
    ("images", "for_detector", "shapes"),
    [
        ([(300, 300)], True, []),
        ([(400, 400)], False, []),
        ([(400, 400)], True, [(336, 336)]),
        ([(768, 576)], True, [(518, 392)]),
        ([(3000, 4000)], False, [(392, 518), (588, 770)]),
        ([(3000, 4000), (4000, 3000)], False, [(448, 448), (672, 672)]),
        ([(128, 1000)], True, [(84, 630), (112, 952)]),
        ([], True, []),
    ],
)
def test_larger_inputs_keep_the_images_proportions_and_stay_within_their_pixels(images, for_detector, shapes):
    assert [each.shape for each in larger_inputs(USUAL, images, for_detector)] == shapes


def test_sizes_are_upright_and_unreadable_files_are_passed_over(services):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 30)).save(file := io.BytesIO(), "JPEG", exif=exif)
    services.bucket.put("turned.jpg", file.getvalue())
    services.bucket.put("text.jpg", b"no image")
    uris = map(services.bucket.uri, ["turned.jpg", "text.jpg", "missing.jpg"])
    assert sample_sizes(services.clients, uris) == [(40, 30)]


@pytest.mark.ci
@pytest.mark.parametrize("settings", [{}, {"labels": {"normal": "plain"}}])
def test_a_detail_that_the_usual_input_misses_gets_more_pixels_and_no_more_than_it_needs(workshop, settings):
    selection = chosen(workshop, workshop.plan(settings, stripe=2, count=40))
    assert (selection.kept.size, workshop.exported) == (448, [448])
    assert (selection.tried[0].heads == ["memory"]) == bool(settings)


@pytest.mark.ci
def test_large_images_that_score_well_cost_no_export(workshop):
    selection = chosen(workshop, workshop.plan({}, stripe=4, count=30))
    assert (selection.kept, workshop.exported, set(workshop.looked)) == (USUAL, [], {224})


@pytest.mark.ci
def test_good_parts_alone_are_judged_on_synthetic_defects(workshop):
    run = workshop.plan({"labels": {"normal": "plain"}}, stripe=0, count=20, labels=["plain"])
    selection, splits = chosen(workshop, run), workshop.services.runs.get(run.id).splits
    assert selection.images == splits["train"] + splits["validation"] + 60
    assert "The AUROC was 0." in selection.why
