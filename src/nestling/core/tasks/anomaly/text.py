"""What the command line prints of a detector."""

from nestling.core.labels.reading import Reading
from nestling.core.tasks.single_label.text import ClassText
from nestling.core.tasks.text import Json, TextTable, interval, percent


class AnomalyText(ClassText):
    """A classifier that keeps a detector has the same keys in its answers, so those are printed alike."""

    answer_keys = frozenset({"anomaly_score"})
    answer_columns = (*ClassText.answer_columns, "anomaly score")

    def describe_labels(self, reading: Reading) -> str:
        return "a model learns the good parts, and flags whatever differs"

    def score_lines(self, headline: str, scores: Json | None) -> list[str]:
        if not scores:
            return [f"Scores    balanced accuracy {headline}"]

        def share(key: str) -> str:
            return f"{percent(scores[key]['value'])} (95% interval {interval(scores[key])})"

        lines = (
            [f"Flagged   {share('false_alarm_rate')} of good parts"] if "false_alarm_rate" in scores else []
        )
        caught = f"{share('share_caught')} of defects" if "share_caught" in scores else "no defect to test on"
        return [
            *lines,
            f"Caught    {caught}",
            *([f"AUROC     {share('auroc')}"] if "auroc" in scores else []),
        ]

    def score_tables(self, scores: Json, images: str) -> list[TextTable]:
        rows = [
            (d["name"], d["images"], percent(d["caught"]["value"]), interval(d["caught"]))
            for d in scores["defects"]
        ]
        return (
            [TextTable("Defects, weakest first", ["defect", images, "caught", "95% interval"], rows)]
            if rows
            else []
        )

    def answer_cells(self, answer: Json) -> list[str]:
        return [*super().answer_cells(answer), f"{answer['anomaly_score']:.2f}"]


TEXT = AnomalyText()
