"""The loss and accuracy curves."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from training.fit.metrics import History


def draw_curves(history: History, folder: Path) -> None:
    """A plot for each measure that was reported."""
    for measure in ("loss", "accuracy"):
        figure = Figure(figsize=(6.4, 4), dpi=100)
        axes = figure.add_axes((0.12, 0.13, 0.85, 0.83), xlabel="epoch", ylabel=measure)
        for split in ("train", "validation"):
            name = f"{split}:{measure}"
            points = {epoch.epoch: epoch.metrics[name] for epoch in history.epochs if name in epoch.metrics}
            if points:
                axes.plot(list(points), list(points.values()), marker=".", label=split)
        if not axes.lines:
            continue
        if history.head:
            axes.axhline(getattr(history.head, measure), color="grey", linestyle="--", label="the head")
        if history.kept_epoch:
            axes.axvline(history.kept_epoch, color="grey", linestyle=":", label="kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
        figure.savefig(folder / f"{measure}.png")
