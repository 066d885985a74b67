"""An evaluation, as MLflow's metrics and files."""

from pathlib import Path

import numpy as np

from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.review import REVIEWS
from training.tracking.journal import Entry

MAX_PLOTTED_CLASSES = 50


def metrics_entry(evaluation: BaseEvaluation, milliseconds: int) -> Entry:
    name, headline = evaluation.measure.replace(" ", "_"), evaluation.headline
    test = {
        name: headline.value,
        f"{name}_low": headline.low,
        f"{name}_high": headline.high,
        **evaluation.figures,
        "unknown_rate": evaluation.unknown_rate,
        "images": evaluation.test_images,
    }
    if report := evaluation.policy:
        test |= {"cost": report.test.cost, "review_rate": report.test.review}
    metrics = {f"test:{key}": value for key, value in test.items()}
    if (comparison := evaluation.comparison) and comparison.headlines:
        metrics |= {
            f"live:{name}": comparison.headlines[1],
            "live:fixed": comparison.fixed,
            "live:broken": comparison.broken,
        }
    return Entry(milliseconds=milliseconds, metrics=metrics)


def write_files(evaluation: BaseEvaluation, folder: Path) -> None:
    folder.mkdir()
    (folder / "evaluation.json").write_text(evaluation.model_dump_json(indent=2), encoding="utf-8")
    matrix = REVIEWS[evaluation.task].confusion_matrix(evaluation)
    if matrix and len(matrix) <= MAX_PLOTTED_CLASSES:
        _plot_confusion(matrix, folder / "confusion.png")


def _plot_confusion(matrix: dict[str, dict[str, int]], path: Path) -> None:
    from matplotlib.figure import Figure

    classes = list(matrix)
    counts = np.array([[row.get(name, 0) for name in classes] for row in matrix.values()])
    side = 4 + 0.3 * len(classes)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues")
    # Without parse_math a class called $5-$10 would be typeset as a formula.
    names = [name[:30] for name in classes]
    axes.set_xticks(range(len(classes)), names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(classes)), names, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true", title="Test images")
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    figure.savefig(path)
