"""`model.prefer`, through a real stack."""

import pytest
from PIL import Image

from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.single_label.metrics import MulticlassEvaluation
from tests.e2e.laptop import FAST
from tests.e2e.shapes import CLASSES, draw

pytestmark = pytest.mark.long


def test_versions_of_two_sizes_are_compared_and_served(laptop, tmp_path):
    for label in CLASSES:
        (tmp_path / label).mkdir()
        for seed in range(20):
            # Large enough for the cache to keep only the pixels of the run's own size.
            draw(label, seed).resize((300, 300), Image.Resampling.BICUBIC).save(
                tmp_path / label / f"{seed}.bmp"
            )
    automatic = ("-p", "sizes", *FAST, "--set", "approval=automatic")
    done = laptop.call("run", tmp_path, *automatic, "--set", "model.prefer=speed")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr.index("As model.prefer is speed") < done.stderr.index("  process")
    assert "The recipe is resnet18 at 112 px" in done.stdout
    (quick,) = laptop("runs", "-p", "sizes")
    assert "no matrix product" in quick["recipe"]["quantisation"]
    assert "resnet18 at 112 px (kept)" in laptop.call("show", quick["id"]).stdout
    assert laptop("predict", tmp_path / "circle/0.bmp", "-p", "sizes")["predictions"][0]["label"] == "circle"

    usual = laptop("run", tmp_path, "-p", "sizes", *FAST)
    assert (usual["recipe"]["size"], usual["recipe"]["passes"], usual["baseline"]) == (224, None, 1)
    comparison = laptop.services.bucket.read(RunKeys(usual["id"]).evaluation, MulticlassEvaluation).comparison
    assert comparison.headlines[1] == quick["accuracy"]
    assert laptop.denied() == []
