"""Finds the class of good parts, and chooses between a detector alone and a classifier that keeps one."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from nestling.core.dataset.examples import Example
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.splits import MIN_IMAGES, too_small
from nestling.core.errors import InputError
from nestling.core.labels.reading import Reading, listed, quoted
from nestling.core.settings import Settings
from nestling.core.settings.decision import nearest
from nestling.core.tasks import ANOMALY, TaskName
from nestling.core.tasks.project import NormalClass
from nestling.core.wording import counted

# A class of fewer has two test images at most, and one mistake on those would decline the whole classifier.
MIN_DEFECTS = 20
NEEDS_DEFECTS = (
    "The decision settings are fitted on defects outside the test split, and there are none. Label some, or "
    "move the threshold with model.unknown_rate."
)

_GOOD_NAMES = ("good", "ok", "normal")
_LOOKOUT_ATTRIBUTES = ("anomaly-label", "auto-label")


def implied_normal(reading: Reading) -> str | None:
    """The good class of a Lookout for Vision manifest, or of a source that is laid out as MVTec AD is."""
    if reading.task != "single-label":
        return None
    classes = reading.classes.keys()
    if reading.attribute in _LOOKOUT_ATTRIBUTES and classes - {ANOMALY} == {"normal"}:
        return "normal"
    trained = {example.label for example in reading.examples if example.split in (None, "train")}
    if len(trained) == 1 and "test" in reading.splits and (name := trained.pop()).casefold() in _GOOD_NAMES:
        return name
    return None


def task_with(defects: Collection[str]) -> TaskName:
    """The task of a model that has a class of good parts, and learns these others."""
    return "single-label" if defects else "anomaly"


@dataclass(frozen=True)
class TaskChoice:
    task: TaskName
    normal: NormalClass | None = None
    defects: list[str] = field(default_factory=list)
    """The other classes that the model is to learn, if it has `normal`."""
    note: str | None = None


def choose_task(
    task: TaskName,
    examples: Sequence[Example],
    settings: Settings,
    standing: NormalClass | None,
    learnt: Collection[str] = (),
) -> TaskChoice:
    """What a run makes of labels that were read as `task`. Raises InputError for what it cannot combine.

    `standing` is the project's class of good parts, or else the source's. `learnt` are the live version's
    classes, which stay learnt with fewer images than a new one needs.
    """
    labels = settings.labels
    normal = NormalClass(name=labels.normal) if labels.normal else standing
    if not normal and labels.task == "anomaly":
        raise InputError("labels.task is anomaly, which needs the class of good parts. Set labels.normal.")
    if not normal or (labels.task == "single-label" and not labels.normal):
        return TaskChoice(task)
    if task != "single-label":
        raise InputError(
            "labels.normal needs one class for each image, and these labels are tags. Unset labels.normal."
        )
    name, counts = renamed(normal.name, labels.rename), Counter(example.label for example in examples)
    untested = Counter(each.label for each in examples if each.split != "test" and each.label != name)
    possible = sorted(label for label, count in untested.items() if count and counts[label] >= MIN_IMAGES)
    if normal.inferred and name not in counts:
        return TaskChoice(task)
    unsupported = _unsupported(settings)
    if normal.inferred and unsupported and possible and labels.task == "auto":
        return TaskChoice(task, note=f"The model has no detector of good parts, as it has {unsupported}.")
    if unsupported:
        remedy = "unset labels.normal and " if labels.normal else ""
        raise InputError(
            f"A detector of good parts (labels.normal) cannot be combined with {unsupported}. Change that "
            f"or, for a classifier with no detector, {remedy}set labels.task to single-label."
        )
    _require_good_parts(name, counts)
    defects = [label for label in possible if untested[label] >= MIN_DEFECTS or label in learnt]
    defects = {"auto": defects, "anomaly": []}.get(labels.task, possible)
    if labels.task == "single-label" and not defects:
        raise InputError(
            f"labels.task is single-label, and no class beside {quoted(name)} has images to learn from. "
            "Unset labels.task."
        )
    if settings.decision.is_set and not untested:
        raise InputError(NEEDS_DEFECTS)
    note = _describe(name, defects, sorted(counts.keys() - {name, *defects}), forced=labels.task != "auto")
    return TaskChoice(task_with(defects), normal.model_copy(update={"name": name}), defects, note)


def _unsupported(settings: Settings) -> str | None:
    """The first setting that leaves a detector no frozen backbone, or no threshold."""
    training, prefer = settings.training, str(settings.model.prefer)
    combinations = {
        "your own script (training.entry_point)": bool(training.entry_point),
        "fine-tuning (training.mode=finetune)": training.mode == "finetune",
        "a student (model.prefer=size)": prefer == "size",
        "tuning (tuning.trials)": settings.tuning.trials > 1,
        "no false alarms at all (model.unknown_rate=0)": not settings.model.unknown_rate,
    }
    return next((words for words, is_set in combinations.items() if is_set), None)


def _require_good_parts(name: str, counts: Counter[str]) -> None:
    if name == ANOMALY:
        raise InputError(f"labels.normal cannot be {ANOMALY!r}, which is the answer for a defect.")
    if name not in counts:
        guess = f" Did you mean {quoted(nearest(name, counts))}?" if counts else ""
        raise InputError(
            f"The class of good parts (labels.normal) is {quoted(name)}, and no image has it.{guess} If "
            "these images add to earlier ones, set dataset.mode=cumulative."
        )
    if small := too_small({name: counts[name]}):
        raise InputError(f"There are too few good parts. {small[0]}")


def _describe(normal: str, defects: list[str], others: list[str], *, forced: bool) -> str:
    enough = "" if forced else f" A defect class is learnt from {counted(MIN_DEFECTS, 'image')} outside test."
    if not defects:
        tested = f" The images of {listed(others)} only choose and test it." if others else ""
        return (
            f"The model learns {quoted(normal)} alone, and answers {ANOMALY!r} for the rest.{tested}{enough}"
        )
    rest = f" It leaves {listed(others)} to the detector.{enough}" if others else ""
    return (
        f"The classifier keeps a detector, which answers {ANOMALY!r} for an unusual {quoted(normal)}.{rest}"
    )
