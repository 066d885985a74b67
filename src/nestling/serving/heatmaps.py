"""Where in an image a model found a class or an anomaly, from the patches that its graph computes anyway."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from .calibration import DetectorCard
from .card import ModelError
from .images import Floats
from .outputs import PATCHES, VARIANCE_FLOOR

HEATMAP_FILE = "heatmap.npz"
_FORMAT = 2


@dataclass(frozen=True)
class Heatmaps:
    """Each kernel has a column for each class, and is under the name of the patches that it reads."""

    means: Mapping[str, Floats]
    deviations: Mapping[str, Floats]
    offsets: Floats
    scale: float
    """The heat that is drawn in full colour, in every image and for every class."""
    margin: int = 0
    """What a centre crop leaves out at each edge, in patches. It has no heat."""

    @property
    def outputs(self) -> list[str]:
        return sorted({PATCHES, *self.means, *self.deviations})

    def of(self, outputs: Mapping[str, Floats], column: int, shape: tuple[int, int]) -> Floats:
        """Rows of heat over an input of this shape, from a batch of one. Above 0 speaks for the class."""
        grid = patch_grid(outputs[PATCHES].shape[1], shape)
        heat = np.full(grid, self.offsets[column], np.float32)
        for name, kernel in self.means.items():
            heat += _on_grid(outputs[name][0] @ kernel[:, column], shape, grid)
        for name, kernel in self.deviations.items():
            # A deviation is the mean of these shares, so each place has its exact part in it.
            squares = np.square(outputs[name][0] - outputs[name][0].mean(axis=0)) + VARIANCE_FLOOR
            heat += _on_grid(squares / np.sqrt(squares.mean(axis=0)) @ kernel[:, column], shape, grid)
        return np.pad(heat, self.margin)

    def write(self, folder: Path) -> None:
        arrays = {"format": _FORMAT, "offsets": self.offsets, "scale": self.scale, "margin": self.margin}
        for kind, kernels in (("mean", self.means), ("deviation", self.deviations)):
            arrays |= {f"{kind}-{name}": kernel for name, kernel in kernels.items()}
        np.savez(folder / HEATMAP_FILE, **arrays)  # type: ignore[arg-type]

    @classmethod
    def read(cls, folder: Path) -> "Heatmaps | None":
        if not (folder / HEATMAP_FILE).is_file():
            return None
        with np.load(folder / HEATMAP_FILE, allow_pickle=False) as file:
            if file["format"] > _FORMAT:
                raise ModelError(f"{HEATMAP_FILE} has format {file['format']}, which needs a newer nestling.")
            means, deviations = (
                {key.removeprefix(kind): file[key] for key in file.files if key.startswith(kind)}
                for kind in ("mean-", "deviation-")
            )
            return cls(means, deviations, file["offsets"], float(file["scale"]), int(file.get("margin", 0)))


def anomaly_heat(anomaly_map: Floats, detector: DetectorCard) -> Floats:
    """0 at the score of a typical good image, and one half at the threshold, in every image alike."""
    return (anomaly_map - 1) / np.float32(2 * detector.margin)


def patch_grid(patches: int, shape: tuple[int, int]) -> tuple[int, int]:
    """The rows and columns of so many square patches, on an input of this height and width."""
    rows = min(max(round(math.sqrt(patches * shape[0] / shape[1])), 1), patches)
    return rows, patches // rows


def _on_grid(places: Floats, shape: tuple[int, int], grid: tuple[int, int]) -> Floats:
    """Average pooling onto `grid`, as a convolutional network's earlier blocks have finer grids."""
    fine = Image.fromarray(places.astype(np.float32).reshape(patch_grid(len(places), shape)))
    return np.asarray(fine.resize(grid[::-1], Image.Resampling.BOX))
