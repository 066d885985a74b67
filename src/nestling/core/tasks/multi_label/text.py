"""What the command line prints of tags."""

from nestling.core.dataset.rows import Suspect
from nestling.core.labels.reading import Reading
from nestling.core.models.selection import HeadTrial
from nestling.core.tasks.text import Json, TaskText, TextTable, interval, other_metrics, percent


class TagText(TaskText):
    label_noun = "tag"
    label_count = "with {}"
    answer_keys = frozenset({"labels"})
    answer_columns = ("tags",)

    def describe_labels(self, reading: Reading) -> str:
        untagged = sum(not example.labels for example in reading.examples)
        return "an image has any number of tags" + (f" ({untagged:,} with none)" if untagged else "")

    def score_lines(self, headline: str, scores: Json | None) -> list[str]:
        others = [f"          {other_metrics(scores)}"] if scores else []
        return [f"Scores    mean average precision {headline}", *others]

    def score_tables(self, scores: Json, images: str) -> list[TextTable]:
        rows = [
            (
                *(tag["name"], tag["images"], percent(tag["precision"])),
                *(percent(tag[key]["value"]) for key in ("recall", "f1")),
                *(interval(tag["f1"]), percent(tag["average_precision"]["value"])),
            )
            for tag in scores["classes"]
        ]
        columns = ["tag", images.replace(" ", "\n"), "precision", "recall", "F1", "F1's 95%\ninterval"]
        return [TextTable("Tags, weakest first", [*columns, "average\nprecision"], rows)]

    def trial_metrics(self, trial: HeadTrial) -> dict[str, float | None]:
        return {"mean average precision": trial.mean_average_precision}

    def suspect_cells(self, suspect: Suspect) -> dict[str, str | None]:
        tags = suspect.tags or []
        verb = "remove" if suspect.suggested in tags else "add"
        return {"tags": ", ".join(tags), "perhaps": f"{verb} {suspect.suggested}"}

    def answer_cells(self, answer: Json) -> list[str]:
        tags = (f"{tag} {percent(answer['probabilities'][tag])}" for tag in answer["labels"])
        return [", ".join(tags) or "(no tag)"]


TEXT = TagText()
