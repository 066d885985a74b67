"""A multi-label evaluation, arranged for reading, with the weakest tag first."""

from nestling.core.tasks.multi_label.metrics import TagComparison, TagEvaluation, TagScores
from nestling.pipeline.review.views import View, estimate_view

_OVERALL = ("mean_average_precision", "macro_f1", "micro_f1", "exact_match")


def tag_figures(evaluation: TagEvaluation) -> View:
    scores, comparison = evaluation.scores, evaluation.comparison
    return {
        "overall": list(_OVERALL),
        **_overall(scores),
        "mistakes": round((1 - scores.exact_match.value) * evaluation.test_images),
        "comparison": comparison and _comparison(comparison),
        "classes": _tags(scores, comparison.live if comparison else None),
        "matrix": None,
        "confusions": [],
    }


def _overall(scores: TagScores) -> View:
    return {name: estimate_view(getattr(scores, name)) for name in _OVERALL}


def _comparison(comparison: TagComparison) -> View:
    return comparison.model_dump(exclude={"candidate", "live"}) | {
        "candidate": comparison.candidate and _overall(comparison.candidate),
        "live": comparison.live and _overall(comparison.live),
    }


def _tags(scores: TagScores, live: TagScores | None) -> list[View]:
    theirs = live.per_class if live else {}
    return [
        {
            "name": name,
            "images": ours.support,
            **ours.model_dump(include={"threshold", "missed", "false_alarms", "precision"}),
            "recall": estimate_view(ours.recall),
            "f1": estimate_view(ours.f1),
            "average_precision": estimate_view(ours.average_precision),
            "live_recall": estimate_view(theirs[name].recall) if name in theirs else None,
            "live_f1": estimate_view(theirs[name].f1) if name in theirs else None,
        }
        for name, ours in sorted(scores.per_class.items(), key=lambda item: item[1].f1.value)
    ]
