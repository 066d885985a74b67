"""A model that is cut at its backbone's outputs answers as the whole does."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from nestling.core.models.backbones import BackboneConfig
from nestling.serving.engines import load_engine
from nestling.serving.sessions import open_session
from tests.heads.test_detector import TWO_GRIDS, dataset
from training.export.compiler_input import cut_off_head
from training.export.graph import attach_detector, attach_heads, static_copy
from training.heads.detector import fit_detector
from training.heads.linear import LinearHead

IMAGES = np.random.default_rng(0).normal(1, 0.2, (20, 3, 8, 16)).astype(np.float32)


def trained(seed, with_detector=False):
    model, chance = onnx.parser.parse_model(TWO_GRIDS), np.random.default_rng(seed)
    _, earlier, last = open_session(model.SerializeToString()).run(None, {"image": IMAGES})
    widths = {"embedding": 24, "patches": 3}
    attach_heads(model, [LinearHead(n, chance.normal(size=(w, 3)), np.zeros(3)) for n, w in widths.items()])
    if with_detector:
        data = replace(dataset(last), earlier_patches=dict(enumerate(earlier)))
        attach_detector(model, fit_detector(data, data.all, BackboneConfig(size=16, rectangle=(8, 16)), 0.02))
    return static_copy(model)


def test_what_is_left_for_the_compiler_is_the_same_under_any_heads():
    models = [trained(1), trained(2, with_detector=True)]
    for model in models:
        onnx.checker.check_model(cut_off_head(model), full_check=True)
        onnx.checker.check_model(model, full_check=True)
    assert models[0].SerializeToString() == models[1].SerializeToString()


@pytest.mark.parametrize("by_position", [False, True])
def test_the_heads_run_after_the_compiled_backbone(tmp_path, monkeypatch, by_position):
    model, more = trained(1, with_detector=True), ["patches_1", "anomaly_map"]
    onnx.save(model, tmp_path / "model.onnx")
    whole = load_engine(tmp_path).run(IMAGES[:1], False, more)
    onnx.save(cut_off_head(model), tmp_path / "head.onnx")
    if by_position:  # As Neo's runtime is documented to answer.
        session = open_session(model.SerializeToString())
        runtime = SimpleNamespace(run=lambda feed: session.run(None, feed))
        monkeypatch.setitem(sys.modules, "dlr", SimpleNamespace(DLRModel=lambda *_: runtime))
        monkeypatch.setattr(sys, "path", list(sys.path))
        for name in ("compiled.so", "compiled.params", "neo-runtime"):
            (tmp_path / name).mkdir()
    else:
        onnx.save(model, tmp_path / "compiled.onnx")
        (tmp_path / "compiler.json").write_text('{"compiler": "a copy"}')
    (tmp_path / "model.onnx").unlink()
    cut = load_engine(tmp_path).run(IMAGES[:1], False, more)
    assert cut == {name: pytest.approx(values, abs=1e-6) for name, values in whole.items()}


def test_a_head_that_reads_inside_the_backbone_is_left_on():
    model = trained(1)
    next(node for node in model.graph.node if node.name.startswith("head")).input[0] = "coarse"
    before = model.SerializeToString()
    assert (cut_off_head(model), model.SerializeToString()) == (None, before)
