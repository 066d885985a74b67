"""Multi-label results for a reviewer: each tag's F1, misses and false alarms."""

from nestling.core.tasks.multi_label.metrics import TagEvaluation
from nestling.core.tasks.review import Json, TaskReview, with_interval


class MultiLabelReview(TaskReview):
    overall = ("mean_average_precision", "macro_f1", "micro_f1", "exact_match")

    def details(self, evaluation: TagEvaluation) -> Json:
        scores, live = evaluation.scores, evaluation.comparison and evaluation.comparison.live
        theirs = live.per_class if live else {}
        tags = [
            {
                "name": name,
                "images": ours.support,
                **ours.model_dump(include={"threshold", "missed", "false_alarms", "precision"}),
                "recall": with_interval(ours.recall),
                "f1": with_interval(ours.f1),
                "average_precision": with_interval(ours.average_precision),
                "live_recall": with_interval(theirs[name].recall) if name in theirs else None,
                "live_f1": with_interval(theirs[name].f1) if name in theirs else None,
            }
            for name, ours in sorted(scores.per_class.items(), key=lambda item: item[1].f1.value)
        ]
        return {"mistakes": round((1 - scores.exact_match.value) * evaluation.test_images), "classes": tags}

    def linked_images(self, figures: Json) -> list[dict[str, str]]:
        """Each tag's misses and false alarms, the weakest tag first."""
        return [
            {"set": "mistakes", side: tag["name"]}
            for tag in figures["classes"]
            for kind, side in (("missed", "label"), ("false_alarms", "predicted"))
            if tag[kind]
        ]

    def correction(self, labels: list[str]) -> Json:
        return {"labels": labels}


REVIEW = MultiLabelReview()
