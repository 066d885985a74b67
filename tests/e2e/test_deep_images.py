"""Ten bits in a 16-bit file, from upload to endpoint."""

import json
import random

import numpy as np
import pytest
from PIL import Image

from nestling.core.storage.layout import RunKeys
from tests.e2e.laptop import FAST

pytestmark = pytest.mark.long


def write_deep(shapes, folder, top):
    for file in shapes.glob("*/*"):
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        values = np.rint(np.asarray(Image.open(file).convert("L")) * (top / 255)).astype(np.uint16)
        Image.fromarray(values).save(folder / file.parent.name / f"{file.stem}.png")
    return folder


def test_one_range_serves_from_training_to_the_endpoint_until_the_camera_changes(laptop, shapes, tmp_path):
    project = ("--project", "deep")
    ten = write_deep(shapes, tmp_path / "ten", 1023)
    first = laptop("run", ten, *project, *FAST)
    assert (first["status"], first["pixel_range"]) == ("registered", [0, 1023])

    laptop("approve", first["version"], *project)
    laptop("export", first["version"], *project, "--output", tmp_path / "model")
    card = json.loads((tmp_path / "model/model.json").read_text())
    assert card["preprocessing"]["pixel_range"] == [0, 1023]
    photos = [min(folder.iterdir()) for folder in sorted(ten.iterdir())]
    answers = laptop("predict", *photos, *project)["predictions"]
    assert [answer["label"] for answer in answers] == [photo.parent.name for photo in photos]

    second = laptop("run", write_deep(shapes, tmp_path / "all", 65535), *project, *FAST, status=None)
    assert second["pixel_range"] == [0, 65535]
    assert any("no longer fit the project's range of 0 (black) to 1023" in w for w in second["warnings"])
    # The live model is asked as its endpoint would be, where these files come out white.
    evaluation = json.loads(laptop.services.bucket.get(RunKeys(second["id"]).evaluation))
    assert evaluation["comparison"]["fixed"] > evaluation["comparison"]["broken"]


@pytest.mark.timeout(3000)
def test_the_same_grey_photos_train_alike_at_any_depth(laptop, shared_data, tmp_path):
    """With 300 test images, three points are nine images, and one that changes sides decides nothing."""
    photos = random.Random(0).sample(sorted((shared_data / "beans").glob("*/*")), 600)
    forms = {
        "eight": (".png", lambda grey: grey),
        "ten": (".png", lambda grey: np.rint(grey * (1023 / 255)).astype(np.uint16)),
        "float": (".tiff", lambda grey: (12.5 + grey * (30 / 255)).astype(np.float32)),
    }
    accuracies = {}
    for name, (suffix, deepen) in forms.items():
        for number, photo in enumerate(photos):
            split = "test" if number < 300 else "val" if number < 350 else "train"
            (folder := tmp_path / name / split / photo.parent.name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(deepen(np.asarray(Image.open(photo).convert("L")))).save(
                folder / f"{number}{suffix}"
            )
        run = laptop("run", tmp_path / name, "-p", f"depth-{name}", *FAST, "--set", "gate.min_accuracy=0.5")
        print(f"\n{name}: {run['accuracy']:.1%} {run['interval']} on {run['splits']}, {run['pixel_range']}")
        accuracies[name] = run["accuracy"]
    assert max(accuracies.values()) - min(accuracies.values()) <= 0.03
