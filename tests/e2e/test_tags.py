"""Images with any number of tags, from a table to an endpoint. With -s it prints the scenes' figures."""

import csv
import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from sklearn.metrics import average_precision_score, f1_score

from nestling.core.storage.layout import RunKeys
from tests.e2e.laptop import eventually
from tests.e2e.test_training_modes import example, settings
from training.tracking.server import mlflow

pytestmark = [pytest.mark.long, pytest.mark.timeout(3000)]
TAGS = ("disc", "grid é", "stripes")


def draw(tags, seed):
    chance = random.Random(seed)
    image = Image.frombytes("RGB", (12, 12), bytes(chance.randint(170, 255) for _ in range(432)))
    image = image.resize((96, 96), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    for tag, left in zip(tags, chance.sample([0, 32, 64], len(tags)), strict=True):
        top = chance.randint(0, 30)
        if tag == "disc":
            pen.ellipse((left, top + 10, left + 31, top + 50), fill="red")
        for y in range(top, top + 66, 8) if tag != "disc" else ():
            if tag == "stripes":
                pen.line((left, y, left + 31, y - 6), fill="blue", width=3)
            for x in range(left + y % 16 // 2, left + 28, 8) if tag == "grid é" else ():
                pen.rectangle((x, y, x + 4, y + 4), fill="black")
    return image


def write_table(folder, seeds):
    """Every set of tags, the empty one included, comes round once in eight images."""
    truth = {f"{seed}.png": [tag for bit, tag in enumerate(TAGS) if seed >> bit & 1] for seed in seeds}
    for name, tags in truth.items():
        draw(tags, name).save(folder / name)
    with (folder / "tags.csv").open("w", encoding="utf-8", newline="") as file:
        rows = ([name, *(int(tag in tags) for tag in TAGS)] for name, tags in truth.items())
        csv.writer(file).writerows([["file", *TAGS], *rows])
    return folder / "tags.csv", truth


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("tagged"), range(120))[0]


@pytest.fixture(scope="module")
def first(laptop, table):
    return laptop("run", table, "-p", "tags", "--set", "model.backbone=resnet18")


@pytest.fixture(scope="module")
def release(laptop, first):
    yield laptop("approve", first["version"], "-p", "tags")
    laptop("endpoint", "--stop", "-p", "tags")


def test_the_endpoint_an_export_and_mlflow_give_new_images_their_tags(
    laptop, first, release, tmp_path, monkeypatch
):
    assert (first["task"], release["live"]) == ("multi-label", first["version"])
    assert "as multi-label" in first["notes"][0]
    assert first["reasons"][0].startswith("It passed the gate. Mean average precision")
    _, truth = write_table(tmp_path, range(800, 816))
    photos = [tmp_path / name for name in truth]
    served = [laptop.services.endpoints.predict("tags", p.read_bytes())["predictions"][0] for p in photos]

    laptop("export", first["version"], "-p", "tags", "-o", tmp_path / "out")
    lines = subprocess.check_output([sys.executable, tmp_path / "out/predict.py", "--json", *photos])
    exported = [json.loads(line)["labels"] for line in lines.splitlines()]
    for answers in ([each["labels"] for each in served], exported):
        assert sum(sorted(a) == tags for a, tags in zip(answers, truth.values(), strict=True)) >= 14

    link = eventually(
        lambda: not (r := laptop.services.runs.get(first["id"])).tracking.is_due(r.finished) and r
    ).tracking.mlflow
    metrics = mlflow.MlflowClient(link.uri).get_run(link.run_id).data.metrics
    assert metrics["test:mean_average_precision"] == first["accuracy"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", link.uri)
    model = mlflow.pyfunc.load_model(f"runs:/{link.run_id}/model", dst_path=str(tmp_path))
    assert (
        model.predict(pd.DataFrame({"image": [p.read_bytes() for p in photos]}))["labels"].tolist()
        == exported
    )
    assert laptop.denied() == []


def test_a_tuned_model_with_a_renamed_tag_is_compared_with_the_live_one(laptop, table, release):
    chosen = settings(
        "tuning.trials=2", "tuning.objective=validation:mean_average_precision", "labels.rename.disc=dot"
    )
    run = laptop("run", table, "-p", "tags", *chosen)
    assert (run["status"], run["held"], run["notes"]) == ("registered", [], [])
    assert "paired randomisation test" in run["reasons"][-1]
    evaluation = json.loads(laptop.services.bucket.get(RunKeys(run["id"]).evaluation))
    assert list(evaluation["comparison"]["live"]["per_class"]) == ["dot", "grid é", "stripes"]


@pytest.mark.parametrize("script", ["keras_fit", "custom_loop"])
def test_the_example_scripts_learn_tags(laptop, table, script):
    chosen = settings(*example(script), "gate.min_accuracy=0.7")
    assert laptop("run", table, "-p", f"tags-{script[:5]}", *chosen)["status"] == "registered"


def test_real_scenes_are_tagged_with_no_settings(laptop, shared_data):
    source = shared_data / "scenes/one-hot.csv"
    run = laptop("run", source, "-p", "scenes")
    print(f"\n{run['reasons']}\n{laptop('approve', run['version'], '-p', 'scenes')}")
    read, keys = laptop.services.bucket.get, RunKeys(run["id"])
    tags = json.loads(read(keys.summary))["classes"]
    rows = [json.loads(line) for line in read(keys.split("test", ".jsonl")).splitlines()]
    photos = (read(row["uri"].split("/", 3)[3]) for row in rows)
    answers = [laptop.services.endpoints.predict("scenes", photo)["predictions"][0] for photo in photos]
    laptop("endpoint", "--stop", "-p", "scenes")
    truth = np.array([[number in row["tags"] for number in range(len(tags))] for row in rows])
    precision = average_precision_score(truth, [[a["probabilities"][tag] for tag in tags] for a in answers])
    f1 = f1_score(truth, [[tag in a["labels"] for tag in tags] for a in answers], average="macro")
    print(
        f"through the endpoint, {len(rows)} scenes: mean average precision {precision:.1%}, macro F1 {f1:.1%}"
    )
    assert precision >= 0.95
    assert f1 >= 0.88
