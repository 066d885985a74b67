"""An evaluation on a labelled set, arranged for reading."""

from nestling.aws.bucket import Bucket
from nestling.core.errors import NotFoundError
from nestling.core.history import Version
from nestling.core.models.evaluations import Part, SetDetails, SetKeys, SetResult
from nestling.core.tasks import TASKS
from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.single_label.metrics import Evaluation
from nestling.pipeline.review.scores import figures_view
from nestling.pipeline.review.views import View, set_summary_view

LISTED_PROBLEMS = 100


class SetEvidence:
    def __init__(self, bucket: Bucket, version: Version, id: str) -> None:
        keys = SetKeys(version.require_run(), id)
        if not (result := bucket.find(keys.result, SetResult)):
            raise NotFoundError(
                f"Version {version.number} has no evaluation {id}. Its page lists those it has."
            )
        self._version, self._result = version, result
        self._details = bucket.read(keys.details, SetDetails)
        self._evaluation: BaseEvaluation = bucket.read(keys.scores, TASKS[result.task].evaluation)
        self.scores = figures_view(self._evaluation)

    def view(self) -> View:
        """What `nestling evaluate --json` prints."""
        result, evaluation, details = self._result, self._evaluation, self._details
        return set_summary_view(result) | {
            "version": self._version.number,
            "task": result.task,
            "measure": evaluation.measure,
            "figures": {name: self.scores[name]["value"] for name in self.scores["overall"]},
            "unknown_rate": evaluation.unknown_rate,
            "policy": self.scores.get("policy"),
            "classes": {each["name"]: _plain(each) for each in self.scores["classes"]},
            "confusion": evaluation.scores.confusion_matrix if isinstance(evaluation, Evaluation) else None,
            "lacked_classes": result.lacked_classes,
            "known": _part(result.known),
            "unseen": _part(result.unseen),
            "wrong": result.mistakes,
            "mistakes": [{"line": mistake.line, **mistake.prediction} for mistake in details.mistakes],
            "problems": [problem.model_dump() for problem in details.report.problems[:LISTED_PROBLEMS]],
        }

    def page(self) -> View:
        """With what the console draws besides."""
        pictured = [m.prediction | {"thumbnail": m.thumbnail} for m in self._details.mistakes if m.thumbnail]
        return self.view() | {"scores": self.scores, "pictured": pictured}


def _plain(figures: View) -> View:
    """A class's figures as plain numbers, with the recall's interval."""
    own = {key: value for key, value in figures.items() if key != "name" and not key.startswith("live_")}
    values = {key: value["value"] if isinstance(value, dict) else value for key, value in own.items()}
    return values | {"interval": [own["recall"]["low"], own["recall"]["high"]]}


def _part(part: Part | None) -> View | None:
    if not part:
        return None
    figure = part.headline
    return {"images": part.images, "accuracy": figure.value, "interval": [figure.low, figure.high]}
