"""Real images to follow the tutorial with."""

import io
from pathlib import Path

from PIL import Image, ImageFilter

from nestling.client.demo import CREDIT, KIND, TRAINED_ON, download_cells, sample_cells
from nestling.client.progress import Progress
from nestling.core.results import Result

# At most, for each class. Together, the blurred ones are enough for a check of the traffic.
NEW, BLURRED = 2, 49
MISFILED = "functional/misfiled.png"


class Sample(Result):
    labelled: Path
    """A folder for each class. One defective cell lies among the functional ones, to be corrected."""
    new: Path
    blurred: Path
    """Other cells, as a camera that has gone out of focus would see them."""
    credit: str


def sample(progress: Progress, folder: Path) -> Sample:
    made = Sample(labelled=folder / "labelled", new=folder / "new", blurred=folder / "blurred", credit=CREDIT)
    for label, index, name, data in sample_cells(download_cells(progress), TRAINED_ON + NEW + BLURRED, KIND):
        if index < TRAINED_ON:
            _write(
                made.labelled / (MISFILED if (label, index) == ("defective", 0) else f"{label}/{name}"), data
            )
        elif index < TRAINED_ON + NEW:
            _write(made.new / f"{label}-{index - TRAINED_ON + 1}.png", data)
        else:
            Image.open(io.BytesIO(data)).filter(ImageFilter.GaussianBlur(3)).save(
                blurred := io.BytesIO(), "PNG"
            )
            _write(made.blurred / name, blurred.getvalue())
    return made


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
