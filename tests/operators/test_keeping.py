"""When a run keeps the recipe of the run before it, and when a change of code trains again."""

import pytest

from nestling import bundles
from nestling.aws.plans import read_plan
from nestling.core.dataset.churn import Churn
from nestling.core.dataset.erasures import ErasedImages
from nestling.core.dataset.rows import Changes
from nestling.core.models.selection import SELECTION_FILE, ModelSelection
from nestling.pipeline.train import training
from tests.operators.conftest import KEYS

RECIPE = ModelSelection(
    backbone="dinov2-small", size=224, heads=["blocks"], why="", tried=[], images=0, strengths={"blocks": 0.3}
)


@pytest.fixture
def chosen(operator, monkeypatch):
    """A run of 40 images that chose `RECIPE`, and that is not live."""
    monkeypatch.setattr(training, "training_outputs", lambda *_: {SELECTION_FILE: RECIPE.model_dump_json()})
    return operator.run(photos=20)


def kept_by(operator, **options):
    return read_plan(operator.services.bucket, operator.run(**options).id).keep


def test_small_changes_keep_the_recipe_until_they_add_up(operator, chosen):
    first, second, third, fourth = (kept_by(operator, photos=count) for count in (21, 22, 23, 24))
    assert (first.heads, first.strengths) == (RECIPE.heads, RECIPE.strengths)
    assert f"kept from run {chosen.id}, since which only 4 images have changed" in second.why
    assert third is None
    assert chosen.id not in fourth.why


def test_force_another_setting_and_an_erasure_each_choose_afresh(operator, chosen):
    smoothed = {"training": {"label_smoothing": 0.1}}
    assert kept_by(operator, photos=20, force=True) is None
    assert kept_by(operator, photos=21, **smoothed) is None
    operator.services.bucket.write(KEYS.erased, ErasedImages(hashes={"0" * 64}))
    assert kept_by(operator, photos=22, **smoothed) is None


@pytest.mark.parametrize(
    ("classes", "is_small"),
    [({"ok": 1000, "crack": 24}, True), ({"ok": 980, "crack": 44}, False), ({"ok": 1000, "dent": 24}, False)],
)
def test_a_small_change_is_large_if_it_is_so_for_one_class(classes, is_small):
    churn = Churn(run="r", conditions="", images=1020, classes={"ok": 1000, "crack": 20})
    assert churn.after(Changes(added=4, relabelled=20)).is_small(classes) == is_small


def test_only_code_that_shapes_a_model_trains_it_again(operator, monkeypatch):
    files = {
        "training/heads/probe.py": b"def fit():\n    return 1",
        "nestling/core/gate/rules.py": b"LIMIT = 1",
    }
    monkeypatch.setattr(bundles, "job_files", lambda: files)
    first = operator.run()
    files["training/heads/probe.py"] = b'# Why.\ndef fit():\n    """What."""\n\n    return (1)'
    assert operator.run().reused == first.id
    files["nestling/core/gate/rules.py"] = b"LIMIT = 2"
    judged = operator.run()
    assert (judged.reused, judged.trained_by) == (None, first.id)
    files["training/heads/probe.py"] = b"def fit():\n    return 2"
    assert operator.run().step("train").jobs
