"""An evaluation, as MLflow's metrics and files."""

from pathlib import Path

import numpy as np

from nestling.core.evaluation import Evaluation, Scores
from training.tracking.journal import Entry

MAX_PLOTTED_CLASSES = 50


def entry(evaluation: Evaluation, milliseconds: int) -> Entry:
    scores = evaluation.scores
    metrics = {
        "test:accuracy": scores.accuracy.value,
        "test:accuracy_low": scores.accuracy.low,
        "test:accuracy_high": scores.accuracy.high,
        "test:balanced_accuracy": scores.balanced_accuracy.value,
        "test:weighted_precision": scores.weighted_precision.value,
        "test:weighted_f1": scores.weighted_f1.value,
        "test:lowest_recall": min(each.recall.value for each in scores.per_class.values()),
        "test:unknown_rate": evaluation.unknown_rate,
        "test:images": evaluation.test_images,
    }
    if (comparison := evaluation.comparison) and comparison.live:
        metrics |= {
            "live:accuracy": comparison.live.accuracy.value,
            "live:fixed": comparison.fixed,
            "live:broken": comparison.broken,
        }
    return Entry(milliseconds=milliseconds, metrics=metrics)


def write_files(evaluation: Evaluation, folder: Path) -> None:
    folder.mkdir()
    (folder / "evaluation.json").write_text(evaluation.model_dump_json(indent=2), encoding="utf-8")
    if len(evaluation.scores.confusion_matrix) <= MAX_PLOTTED_CLASSES:
        _plot_confusion(evaluation.scores, folder / "confusion.png")


def _plot_confusion(scores: Scores, path: Path) -> None:
    from matplotlib.figure import Figure

    classes = list(scores.confusion_matrix)
    counts = np.array([[row.get(name, 0) for name in classes] for row in scores.confusion_matrix.values()])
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
