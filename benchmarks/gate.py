"""How often the gate's rules on single classes decline an honest model, and catch a class that collapses.

    python -m benchmarks.gate

The scores are made up. Each class has its own recall, around 90%. The two versions are equally good, and
answer an image independently half of the time, which is more disagreement than retraining brings.
"""

import numpy as np

from nestling.core.dataset.splits import Span
from nestling.core.gate.evidence import ClassRecall
from nestling.core.gate.evidence_rules import check_class_changes, check_found
from nestling.core.gate.statistics import Estimate
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.single_label.metrics import MulticlassPrediction, compare

SPAN = Span(shard="", offset=0, length=0)
COMMON = {"uri": "", "confidence": 1, "unknown": False, "pixels": SPAN, "thumbnail": SPAN}


def is_declined(chance: np.random.Generator, classes: int, tested: int, collapsed_to: float | None) -> bool:
    """`tested` is each class's number of test images, which are 15% of its images."""
    settings, images, predictions, test, pooled = GateSettings(), round(tested / 0.15), [], {}, {}
    for number, recall in enumerate(chance.beta(6.3, 0.7, classes)):
        name, theirs = str(number), chance.random(images) < recall
        ours = np.where(chance.random(images) < 0.5, theirs, chance.random(images) < recall)
        if number == 0 and collapsed_to is not None:
            ours = chance.random(images) < collapsed_to
        for new, old in zip(ours[:tested], theirs[:tested], strict=True):
            answers = {"predicted": name if new else "other", "live_predicted": name if old else "other"}
            predictions.append(MulticlassPrediction(label=name, **answers, **COMMON))
        for recalls, count in ((test, tested), (pooled, images)):
            recalls[name] = ClassRecall(images=count, recall=Estimate.of(ours[:count].mean(), count))
    live = compare(predictions, version=1, live_classes=list(test), live_size=1)
    worse = check_class_changes(live.class_changes, live.class_measure, 1, settings)
    return bool([*worse, *check_found(test, pooled, settings.min_accuracy)])


def share_declined(classes: int, tested: int, trials: int, collapsed_to: float | None = None) -> float:
    chance = np.random.default_rng(0)
    return sum(is_declined(chance, classes, tested, collapsed_to) for _ in range(trials)) / trials


if __name__ == "__main__":
    print("classes  test images each  honest  a class falls to 0%  to 30%")
    for classes, tested in ((3, 20), (6, 20), (20, 1), (20, 3), (20, 9), (20, 30)):
        honest = share_declined(classes, tested, 1000)
        caught = [share_declined(classes, tested, 200, recall) for recall in (0, 0.3)]
        print(f"{classes:7}  {tested:16}  {honest:6.1%}  {caught[0]:19.1%}  {caught[1]:6.1%}")
