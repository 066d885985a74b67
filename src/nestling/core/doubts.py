"""Says when the test is too small to answer the gate's questions, and how many more objects would."""

import math
from collections.abc import Callable

from nestling.core.estimates import Estimate
from nestling.core.settings.schema import Gate
from nestling.core.statistics import rounded_up, wilson_interval
from nestling.core.tasks.documents import BaseComparison, BaseEvaluation

# How many times as large the dataset might grow, in steps of 2%.
_GROWTHS = [100 ** (step / 233) for step in range(234)]

Question = tuple[float, str]
"""The growth that would answer it, which is 1 if it is answered, and its words."""


def too_small_to_tell(evaluation: BaseEvaluation, policy: Gate) -> str | None:
    if not evaluation.families:
        return None
    judged = evaluation.priced.plain if evaluation.priced else evaluation.judged
    # A pass is settled when every figure is clear of the floor, and a failure when one is.
    floors = {name: _of_the_floor(name, estimate, policy.min_accuracy) for name, estimate in judged.items()}
    failing = [floors[name] for name in judged if round(judged[name].value, 9) < policy.min_accuracy]
    questions = [min(failing) if failing else max(floors.values())]
    if evaluation.comparison and not (failing or evaluation.priced):
        questions.append(_of_the_loss(evaluation.comparison, policy.max_loss))
    growth = max(growth for growth, _ in questions)
    if growth == 1:
        return None
    families, images = evaluation.families, evaluation.test_images
    size = f"it has only {images:,} images"
    if families < images:
        size = f"its {images:,} images show only {families:,} object{'s' if families > 1 else ''}"
    if math.isinf(growth):
        advice = "The call is so close that a hundred times as many labelled objects would not settle it."
    else:
        more = rounded_up((growth - 1) * families * evaluation.dataset_size / images)
        advice = f"If the figures hold, about {more:,} more labelled objects in the dataset would settle it."
    asked = ", or ".join(words for growth, words in questions if growth > 1)
    return f"The test is too small to tell {asked}: {size}. {advice}"


def _of_the_floor(name: str, estimate: Estimate, floor: float) -> Question:
    def is_clear(times: float) -> bool:
        low, high = wilson_interval(estimate.value, estimate.trials * times)
        return low >= floor or high < floor

    return _least_growth(is_clear), f"whether the true {name} meets gate.min_accuracy"


def _of_the_loss(live: BaseComparison, max_loss: float) -> Question:
    """A loss that is already seen to be too large is held for a person, and needs no more images."""
    words = f"whether the model is within gate.max_loss of live version {live.version}"
    figures = live.headlines
    if not figures or round(figures[1] - figures[0], 9) > max_loss:
        return 1, words
    return _least_growth(lambda times: live.plausible_loss(times) <= max_loss), words


def _least_growth(settles: Callable[[float], bool]) -> float:
    return next(filter(settles, _GROWTHS), math.inf)
