"""What the command line prints of classes."""

from nestling.core.dataset.rows import Suspect
from nestling.core.labels.reading import Reading
from nestling.core.models.selection import HeadTrial
from nestling.core.tasks.text import Json, TaskText, TextTable, interval, percent


class ClassText(TaskText):
    label_noun = "class"
    label_count = "in {}"
    answer_columns: tuple[str, ...] = ("label", "confidence")

    def describe_labels(self, reading: Reading) -> str:
        return "each image has one class"

    def score_lines(self, headline: str, scores: Json | None) -> list[str]:
        return [f"Accuracy  {headline}"]

    def score_tables(self, scores: Json, images: str) -> list[TextTable]:
        columns = ["class", images, "precision", "recall", "recall's 95% interval"]
        rows = [
            (
                c["name"],
                c["images"],
                percent(c["precision"]),
                percent(c["recall"]["value"]),
                interval(c["recall"]),
            )
            for c in scores["classes"]
        ]
        tables = [TextTable("Classes, weakest first", columns, rows)]
        if confusions := [(c["label"], c["predicted"], c["images"]) for c in scores["confusions"][:10]]:
            tables.append(TextTable("Worst confusions", ["class", "taken for", "images"], confusions))
        return tables

    def trial_metrics(self, trial: HeadTrial) -> dict[str, float | None]:
        return {"accuracy": trial.accuracy, "balanced": trial.balanced_accuracy}

    def suspect_cells(self, suspect: Suspect) -> dict[str, str | None]:
        return {"label": suspect.label, "looks like": suspect.suggested}

    def answer_cells(self, answer: Json) -> list[str]:
        return [answer["label"], percent(answer["confidence"])]


TEXT = ClassText()
