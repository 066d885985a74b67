"""A supplier withdraws its photos from a project that has a live version, captures and MLflow."""

import csv
import io
import json

import numpy as np
import pytest

from nestling.core.models.backbones import BackboneConfig
from nestling.core.storage.layout import RunKeys
from tests.e2e.laptop import Laptop
from tests.remains import files_under, remains
from tests.upgrade.homes import PROJECT, api_of, send_traffic
from tests.upgrade.planted import COLOURS, convolutional_network, plant, write_colours

NAME = "withdrawn"


@pytest.fixture
def own_laptop(tmp_path):
    laptop = Laptop(tmp_path / "home")
    laptop("up")
    yield laptop
    laptop("down")


def write_labels(folder, name="labels.csv"):
    with (folder / name).open("w", encoding="utf-8", newline="") as file:
        rows = (
            [path.relative_to(folder), path.parent.name, "acme" if NAME in path.name else "birch"]
            for path in sorted(folder.glob("*/*.png"))
        )
        csv.writer(file).writerows([["file", "label", "supplier"], *rows])
    return folder / name


def derived(bucket, run):
    """The cached pixels, the thumbnail and the embedding of each of the supplier's images."""
    keys, found = RunKeys(run), {}
    for split in ("train", "validation", "test"):
        rows = map(json.loads, bucket.get(keys.split(split, ".jsonl")).splitlines())
        for row, vector in zip(rows, np.load(io.BytesIO(bucket.get(keys.split(split, ".npy")))), strict=True):
            if NAME in row["uri"]:
                for part in ("pixels", "thumbnail"):
                    shard, offset, length = row[part].values()
                    found[f"{part} {row['sha256']}"] = bucket.get(shard)[offset : offset + length]
                found[f"embedding {row['sha256']}"] = vector.tobytes()
                found[f"bank {row['sha256']}"] = (
                    (vector / np.linalg.norm(vector)).astype(np.float16).tobytes()
                )
    return found


@pytest.mark.long
@pytest.mark.ci
def test_no_file_of_the_home_keeps_an_erased_supplier_and_the_project_goes_on(own_laptop, tmp_path):
    laptop, photos = own_laptop, write_colours(tmp_path / "photos", range(16))

    def nestling(*arguments, **options):
        return laptop(*arguments, "--project", PROJECT, **options)

    plant(laptop, {BackboneConfig(backbone="resnet18").backbone_key(""): convolutional_network(224)})
    theirs = write_colours(tmp_path / "theirs", [f"{NAME}-{number}" for number in range(7)])
    needles = {path.name + path.parent.name: path.read_bytes() for path in theirs.glob("*/*")}
    for path in theirs.glob("*/*"):
        (photos / path.parent.name / path.name).write_bytes(path.read_bytes())
    (photos / "red" / f"{NAME}-broken.png").write_bytes(b"no image, so a warning names it")
    nestling("settings", "set", "model.backbone=resnet18", "monitor.capture=1")
    first = nestling("run", write_labels(photos))["id"]
    nestling("approve", 1)
    send_traffic(laptop, photos / "green")
    nestling("label", theirs / "red", "-o", tmp_path / "labelled")
    nestling("evaluate", 1, theirs)
    nestling("suggest", "--count", 3, "-o", tmp_path / "next", status=None)
    laptop.idle()
    needles |= derived(laptop.services.bucket, first) | {"name": NAME.encode() + b"-"}
    before = remains(files_under(laptop.home), needles)
    assert {place.split("/")[0] for place in before} >= {"data", "work"}
    assert any("mlflow" in place for place in before)

    count = 7 * len(COLOURS) + 1
    assert nestling("erase", "--where", "supplier=acme")["images"] == count
    erased = nestling("erase", "--where", "supplier=acme", "--yes")
    assert (erased["images"], erased["versions"], erased["warnings"]) == (count, [1], [])
    assert remains(files_under(laptop.home), needles) == {}
    assert nestling("erase", "--where", "supplier=acme", "--yes")["images"] == 0

    def live():
        return nestling("predict", photos / "red" / "0.png")["version"]

    assert live() == 1
    assert NAME not in json.dumps(api_of(laptop).get("runs", first, "images"))
    assert "erased" in nestling("export", 1, "-o", tmp_path / "export", status=2)["error"]
    second = nestling("run", photos / "labels.csv")
    assert sum(second["splits"].values()) == 16 * len(COLOURS)
    assert f"Erased ({count} in the data report)" in " ".join(second["warnings"])
    nestling("approve", 2)
    assert live() == 2
    nestling("export", 2, "-o", tmp_path / "export")
    nestling("reject", 2)
    assert live() == 1
    laptop.idle()
    assert remains(files_under(laptop.home), needles) == {}
    assert laptop.denied() == []

    needles = {"another image": (photos / "red" / "0.png").read_bytes()}
    assert nestling("erase", "--all", "--yes")["versions"] == [1, 2]
    assert remains(files_under(laptop.home), needles) == {}
    assert laptop.services.projects.names() == []
    assert not list(laptop.home.glob("data/mlflow/artifacts/**/*.*"))
