"""When a run fine-tunes the student's network, to compete with the frozen heads."""

from collections.abc import Mapping

from nestling.core.dataset.splits import SplitName
from nestling.core.models.selection import NetworkSelection
from nestling.core.settings import Settings

# With fewer, an accuracy near the usual floor has a standard error of over six points, and picks no winner.
MIN_VALIDATION_IMAGES = 40
# The budget of a trial that nobody asked for, which is five to ten minutes of CPU time.
MAX_TRAIN_IMAGES = 2000


def may_compete(settings: Settings, splits: Mapping[SplitName, int], normal: str | None) -> bool:
    """Whoever has said how to train, or has asked for speed, size or a detector, gets no other model."""
    training = settings.training
    is_usual = not (training.reads_pixels or training.hyperparameters or settings.tuning.trials > 1)
    is_open = settings.model.prefer in ("balanced", "accuracy") and not normal
    return is_usual and is_open and splits["validation"] >= MIN_VALIDATION_IMAGES


def is_asked_for(settings: Settings, live: NetworkSelection | None) -> bool:
    """Whether it competes however well the heads do. A network that is live must be able to stay."""
    return settings.model.prefer == "accuracy" or bool(live and live.kept in ("network", "ensemble"))


def passed_over(
    splits: Mapping[SplitName, int], asked: bool, earlier: NetworkSelection | None
) -> NetworkSelection | None:
    """The record of a trial that is not worth its time. `earlier` is that of nearly the same data."""
    if earlier and earlier.kept == "heads" and earlier.tried:
        why = (
            "A fine-tuned network lost to the heads on nearly the same data, so it was not tried again. "
            "--force tries it."
        )
        return earlier.model_copy(update={"why": why})
    if not asked and splits["train"] > MAX_TRAIN_IMAGES:
        return NetworkSelection(
            why=f"A fine-tuned network might do better. With over {MAX_TRAIN_IMAGES:,} train images, it is "
            'tried only if model.prefer is "accuracy".'
        )
    return None
