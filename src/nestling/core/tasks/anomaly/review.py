"""A detector's results for a reviewer: its false alarms, and the share of each defect that it catches."""

from nestling.core.tasks.anomaly.metrics import AnomalyEvaluation, false_alarm_rate, share_caught
from nestling.core.tasks.review import Json, with_interval
from nestling.core.tasks.single_label.review import SingleLabelReview


class AnomalyReview(SingleLabelReview):
    overall = ("balanced_accuracy",)

    def figures(self, evaluation: AnomalyEvaluation) -> Json:
        """`overall` has only the figures that the images allow, as they may lack good parts or defects."""
        view, live = super().figures(evaluation), evaluation.comparison
        for side in ("candidate", "live"):
            if live and (scores := getattr(live, side)):
                rates = {
                    "false_alarm_rate": false_alarm_rate(scores, evaluation.normal),
                    "share_caught": share_caught(scores),
                }
                view["comparison"][side] |= {name: with_interval(r) for name, r in rates.items() if r}
        defects = sorted(evaluation.defects.items(), key=lambda item: item[1].recall.value)
        return view | {
            "overall": list(evaluation.estimates),
            **{name: with_interval(each) for name, each in evaluation.estimates.items()},
            **evaluation.model_dump(include={"normal", "promised_rate"}),
            "defects": [
                {"name": name, "images": each.images, "caught": with_interval(each.recall)}
                for name, each in defects
            ],
        }


REVIEW = AnomalyReview()
