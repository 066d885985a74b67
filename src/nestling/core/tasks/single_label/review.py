"""Single-label results for a reviewer: recall by class, and the confusion matrix."""

from collections import Counter

from nestling.core.tasks.review import Json, TaskReview, with_interval
from nestling.core.tasks.single_label.metrics import MulticlassEvaluation

MATRIX_CLASSES = 16
CONFUSIONS = 30


class SingleLabelReview(TaskReview):
    overall: tuple[str, ...] = ("accuracy", "balanced_accuracy")

    def details(self, evaluation: MulticlassEvaluation) -> Json:
        matrix = evaluation.scores.confusion_matrix
        confusions = Counter(
            {
                (label, predicted): count
                for label, row in matrix.items()
                for predicted, count in row.items()
                if count and label != predicted
            }
        )
        return {
            "mistakes": confusions.total(),
            "classes": _classes(evaluation),
            "matrix": _readable_part(matrix, confusions),
            "confusions": [
                {"label": label, "predicted": predicted, "images": count}
                for (label, predicted), count in confusions.most_common(CONFUSIONS)
            ],
        }

    def confusion_matrix(self, evaluation: MulticlassEvaluation) -> dict[str, dict[str, int]]:
        return evaluation.scores.confusion_matrix

    def selects_only_mistakes(self, label: str | None, predicted: str | None) -> bool:
        return label is not None and predicted not in (None, label)

    def linked_images(self, figures: Json) -> list[dict[str, str]]:
        """The largest confusions, then the diagonal and the weakest classes."""
        matrix = figures["matrix"]
        cells = [
            (label == predicted, -images, label, predicted)
            for label, row in zip(matrix["classes"], matrix["counts"], strict=True)
            for predicted, images in zip(matrix["classes"], row, strict=True)
            if images
        ]
        pairs = [(cell["label"], cell["predicted"]) for cell in figures["confusions"]]
        pairs += [(label, predicted) for *_, label, predicted in sorted(cells)]
        queries = [{"label": label, "predicted": predicted} for label, predicted in dict.fromkeys(pairs)]
        weak = (each["name"] for each in figures["classes"] if each["recall"]["value"] < 1)
        return queries + [{"set": "mistakes", "label": name} for name in weak]

    def correction(self, labels: list[str]) -> Json:
        return {"label": labels[0] if labels else ""}


def _classes(evaluation: MulticlassEvaluation) -> list[Json]:
    live = evaluation.comparison and evaluation.comparison.live
    theirs = live.per_class if live else {}
    return [
        {
            "name": name,
            "images": ours.support,
            "precision": ours.precision,
            "recall": with_interval(ours.recall),
            "f1": ours.f1,
            "live_recall": with_interval(theirs[name].recall) if name in theirs else None,
        }
        for name, ours in sorted(evaluation.scores.per_class.items(), key=lambda item: item[1].recall.value)
    ]


def _readable_part(matrix: dict[str, dict[str, int]], confusions: Counter[tuple[str, str]]) -> Json:
    """The matrix for every class or, with too many to read, for those in the largest confusions."""
    ranked = dict.fromkeys([*(name for pair, _ in confusions.most_common() for name in pair), *matrix])
    shown = sorted(list(ranked)[:MATRIX_CLASSES])
    return {
        "classes": shown,
        "counts": [[matrix[label].get(predicted, 0) for predicted in shown] for label in shown],
        "totals": [sum(matrix[label].values()) for label in shown],
        "left_out": len(matrix) - len(shown),
    }


REVIEW = SingleLabelReview()
