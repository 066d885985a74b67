"""An evaluation, arranged for reading: the worst comes first, and no part grows with the classes squared."""

from collections import Counter

from nestling.core.gate.statistics import Estimate
from nestling.core.gate.verdict import judge
from nestling.core.settings.schema import Gate
from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.multi_label.metrics import TagEvaluation
from nestling.core.tasks.single_label.metrics import Comparison, Evaluation, Scores
from nestling.pipeline.review.tag_scores import tag_figures
from nestling.pipeline.review.views import View, estimate_view

MATRIX_CLASSES = 16
CONFUSIONS = 30


def scores_view(evaluation: BaseEvaluation, gate: Gate) -> View:
    verdict = judge(evaluation, gate)
    return {
        "passed": verdict.passed,
        "checks": [check._asdict() for check in sorted(verdict.checks, key=lambda check: check.passed)],
        "holds": list(verdict.holds),
        "doubt": verdict.doubt,
        "best": evaluation.best and evaluation.best.model_dump(),
        "relabelled": evaluation.relabelled and evaluation.relabelled.model_dump(),
        **figures_view(evaluation),
    }


def figures_view(evaluation: BaseEvaluation) -> View:
    """The scores without a verdict. `overall` names the keys of the overall figures, the headline first."""
    counts = evaluation.model_dump(include={"test_images", "families", "unknown_rate"})
    common = {"task": evaluation.task, **counts, **evaluation.model_dump(mode="json", include={"policy"})}
    if isinstance(evaluation, TagEvaluation):
        return common | tag_figures(evaluation)
    assert isinstance(evaluation, Evaluation)
    return common | _class_figures(evaluation.scores, evaluation.comparison)


def _class_figures(scores: Scores, comparison: Comparison | None) -> View:
    confusions, overall = _confusions(scores), _overall(scores)
    return {
        "overall": list(overall),
        **overall,
        "mistakes": confusions.total(),
        "comparison": comparison and _comparison(comparison),
        "classes": _classes(scores, comparison.live if comparison else None),
        "matrix": _matrix(scores, confusions),
        "confusions": [
            {"label": label, "predicted": predicted, "images": count}
            for (label, predicted), count in confusions.most_common(CONFUSIONS)
        ],
    }


def _overall(scores: Scores) -> View:
    return {
        "accuracy": estimate_view(scores.accuracy),
        "balanced_accuracy": estimate_view(scores.balanced_accuracy),
    }


def _comparison(comparison: Comparison) -> View:
    return comparison.model_dump(exclude={"candidate", "live"}) | {
        "candidate": comparison.candidate and _overall(comparison.candidate),
        "live": comparison.live and _overall(comparison.live),
    }


def _classes(scores: Scores, live: Scores | None) -> list[View]:
    theirs: dict[str, Estimate] = {name: s.recall for name, s in live.per_class.items()} if live else {}
    return [
        {
            "name": name,
            "images": ours.support,
            "precision": ours.precision,
            "recall": estimate_view(ours.recall),
            "f1": ours.f1,
            "live_recall": estimate_view(theirs[name]) if name in theirs else None,
        }
        for name, ours in sorted(scores.per_class.items(), key=lambda item: item[1].recall.value)
    ]


def _confusions(scores: Scores) -> Counter[tuple[str, str]]:
    return Counter(
        {
            (label, predicted): count
            for label, row in scores.confusion_matrix.items()
            for predicted, count in row.items()
            if count and label != predicted
        }
    )


def _matrix(scores: Scores, confusions: Counter[tuple[str, str]]) -> View:
    """Every class, or with too many to read, those in the largest confusions."""
    matrix = scores.confusion_matrix
    ranked = dict.fromkeys([*(name for pair, _ in confusions.most_common() for name in pair), *matrix])
    shown = sorted(list(ranked)[:MATRIX_CLASSES])
    return {
        "classes": shown,
        "counts": [[matrix[label].get(predicted, 0) for predicted in shown] for label in shown],
        "totals": [sum(matrix[label].values()) for label in shown],
        "left_out": len(matrix) - len(shown),
    }
