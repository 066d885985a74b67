"""A run's interval holds on objects that it never saw, though nobody said which photos show one object."""

import csv
import shutil

import pytest

pytestmark = [pytest.mark.long, pytest.mark.timeout(3000)]


@pytest.fixture(scope="module")
def halves(shared_data, tmp_path_factory):
    """Label files of the odd and the even tiles, with no column that names them, and each photo's tile."""
    with (shared_data / "tiles" / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    folder, tiles = tmp_path_factory.mktemp("tiles"), sorted({row["tile"] for row in rows})
    shutil.copytree(shared_data / "tiles" / "images", folder / "images")
    for half in (0, 1):
        lines = [f"{row['image']},{row['label']}\n" for row in rows if row["tile"] in tiles[half::2]]
        (folder / f"{half}.csv").write_text("image,label\n" + "".join(lines))
    return folder, {row["image"].rpartition("/")[2]: row["tile"] for row in rows}


@pytest.mark.parametrize("half", [0, 1])
def test_the_interval_of_half_of_the_tiles_holds_the_other_half(laptop, halves, half):
    (folder, tile_of), project = halves, f"tiles-{half}"
    run = laptop("run", folder / f"{half}.csv", "-p", project, "--set", "gate.min_accuracy=0")
    other = laptop("evaluate", run["version"], folder / f"{1 - half}.csv", "-p", project)
    print(f"\n{run['accuracy']:.1%} {run['interval']} on {run['families']}; then {other['accuracy']:.1%}")
    low, high = run["interval"]
    assert low <= other["accuracy"] <= high

    tiles = [(tile_of[uri.rpartition("/")[2]], split) for uri, split in laptop.splits(run["id"]).items()]
    trained = {tile for tile, split in tiles if split != "test"}
    assert sum(split == "test" and tile in trained for tile, split in tiles) < 0.15 * run["splits"]["test"]
    assert sum(run["families"].values()) == pytest.approx(len(dict(tiles)), rel=0.2)
