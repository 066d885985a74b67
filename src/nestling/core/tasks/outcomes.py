"""An answer for a labelled image, in terms that hold for every task."""

from collections.abc import Set
from typing import NamedTuple

from nestling.core.tasks.documents import BasePrediction
from nestling.core.tasks.multi_label.metrics import TagPrediction
from nestling.core.tasks.single_label.metrics import Prediction


class PredictionOutcome(NamedTuple):
    truth: set[str]
    given: set[str]
    sureness: float
    """How sure the model was of its answer or, where it has some tags wrong, of the worst of those."""
    gain: int
    """1 if only the candidate has it right, -1 if only the live version does, and otherwise 0."""

    @property
    def wrong(self) -> bool:
        return self.truth != self.given


def outcome(prediction: BasePrediction, unshared: Set[str] = frozenset()) -> PredictionOutcome:
    """`unshared` are the classes that only one of the two versions has, which a comparison leaves out."""
    if isinstance(prediction, TagPrediction):
        return _of_tags(prediction, unshared)
    assert isinstance(prediction, Prediction)
    label, given, live = prediction.label, prediction.predicted, prediction.live_predicted
    gain = 0 if live is None or label in unshared else (given == label) - (live == label)
    return PredictionOutcome({label}, {given}, prediction.confidence, gain)


def is_notable(prediction: BasePrediction) -> bool:
    """It is wrong, or the live version's answer was. These are the images that a reviewer opens."""
    found = outcome(prediction)
    return found.wrong or found.gain != 0


def _of_tags(prediction: TagPrediction, unshared: Set[str]) -> PredictionOutcome:
    truth, given, chances = set(prediction.labels), set(prediction.predicted), prediction.probabilities
    beliefs = {tag: chances[tag] if tag in given else 1 - chances.get(tag, 0) for tag in truth | given}
    sureness = max((beliefs[tag] for tag in truth ^ given), default=min(beliefs.values(), default=0))
    live = prediction.live_predicted
    gain = 0 if live is None else (truth ^ given <= unshared) - (truth ^ set(live) <= unshared)
    return PredictionOutcome(truth, given, sureness, gain)
