"""The demo and the tutorial: is this solar cell defective?"""

import io
import random
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageFilter
from platformdirs import user_cache_path
from pydantic import Field

from nestling.client.arguments import PathLike, empty_folder
from nestling.client.predictions import Prediction
from nestling.client.progress import ProgressReporter, bullets
from nestling.client.project import Project
from nestling.client.session import StackClient, translate_errors
from nestling.client.versions import RolloutStatus
from nestling.core.errors import NestlingError
from nestling.core.results import Result, WorkResult
from nestling.pipeline.review.views import Run

PROJECT = "demo"
PACKAGE = "elpv-dataset==1.0.0.post1"
CREDIT = (
    "Solar cell images: the ELPV dataset by ZAE Bayern (Buerhop-Lutz, Deitsch and others), CC BY-NC-SA 4.0."
)
CLASSES = {0.0: "functional", 1.0: "defective"}
TRAINED_ON, HELD_BACK = 300, 3
# The set also has polycrystalline cells, which look quite different. A production line makes one kind.
KIND = "mono"
# At most, for each class. Together, the blurred ones are enough for a check of the traffic.
NEW, BLURRED = 2, 49
MISFILED = "functional/misfiled.png"


class Demo(WorkResult):
    """It holds as much as was reached."""

    run: Run
    release: RolloutStatus | None = None
    version: int | None = None
    compiler: str | None = None
    predictions: list[Prediction] = Field(default_factory=list)

    @property
    def failure(self) -> str | None:
        return self.release.failure if self.release else self.run.failure


class SampleImages(Result):
    labelled: Path
    """A folder for each class. One defective cell lies among the functional ones, to be corrected."""
    new: Path
    blurred: Path
    """Other cells, as a camera that has gone out of focus would see them."""
    credit: str


class DemoMethods(StackClient):
    """What a newcomer starts with."""

    @translate_errors
    def demo(self) -> Demo:
        """Take real images through the whole flow, to predictions."""
        progress = self._session.progress
        folder = self._session.home / "demo"
        project = Project(self._session, PROJECT)
        progress.note(CREDIT, "dim")
        _lay_out(download_cells(progress), folder)
        run = project.run(folder / "cells")
        if run.version is None:
            return Demo(run=run)
        for line in [
            f"Run {run.id}: registered as version {run.version}",
            *bullets(run.reasons + run.warnings),
        ]:
            progress.note(line)
        release = project.approve(run.version, comment="Approved by the demo.")
        if release.live != run.version:
            return Demo(run=run, release=release)
        return Demo(run=run, release=release, **project.predict(folder / "unseen").to_dict())

    @translate_errors
    def sample(self, output: PathLike) -> SampleImages:
        """Write the tutorial's images to a new or empty folder. No stack is needed."""
        folder, progress = empty_folder(output), self._session.progress
        made = SampleImages(
            labelled=folder / "labelled", new=folder / "new", blurred=folder / "blurred", credit=CREDIT
        )
        for label, index, name, data in sample_cells(
            download_cells(progress), TRAINED_ON + NEW + BLURRED, KIND
        ):
            if index < TRAINED_ON:
                _write(
                    made.labelled / (MISFILED if (label, index) == ("defective", 0) else f"{label}/{name}"),
                    data,
                )
            elif index < TRAINED_ON + NEW:
                _write(made.new / f"{label}-{index - TRAINED_ON + 1}.png", data)
            else:
                Image.open(io.BytesIO(data)).filter(ImageFilter.GaussianBlur(3)).save(
                    blurred := io.BytesIO(), "PNG"
                )
                _write(made.blurred / name, blurred.getvalue())
        return made


def download_cells(progress: ProgressReporter) -> Path:
    """The images are not ours to ship, so their authors' package is fetched, but never installed."""
    cache = user_cache_path("nestling") / "demo"
    if not any(cache.glob("*.whl")):
        progress.note("Downloading the images", "dim")
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        done = subprocess.run(
            [*command, "-d", str(cache), PACKAGE], capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise NestlingError(
                f"pip could not download {PACKAGE}. Check the network.\n{done.stderr.strip()}"
            )
    return next(cache.glob("*.whl"))


def _lay_out(wheel: Path, folder: Path) -> None:
    """Class folders of the cells that are clearly sound or clearly not, and a few more kept apart."""
    shutil.rmtree(folder, ignore_errors=True)  # An earlier nestling may have laid out other cells.
    for label, index, name, data in sample_cells(wheel, TRAINED_ON + HELD_BACK, KIND):
        _write(folder / ("cells" if index < TRAINED_ON else "unseen") / label / name, data)


def sample_cells(wheel: Path, count: int, kind: str = "") -> Iterator[tuple[str, int, str, bytes]]:
    """The same cells every time, up to `count` a class: the class, its number, its name and its bytes."""
    with zipfile.ZipFile(wheel) as archive:
        rows = [line.split() for line in archive.read("elpv_dataset/data/labels.csv").decode().splitlines()]
        for probability, label in CLASSES.items():
            names = [name for name, given, own in rows if float(given) == probability and kind in ("", own)]
            for index, name in enumerate(random.Random(0).sample(names, min(count, len(names)))):
                yield label, index, Path(name).name, archive.read(f"elpv_dataset/data/{name}")


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
