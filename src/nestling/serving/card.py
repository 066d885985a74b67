"""`model.json`: what a model's graph cannot say about itself."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from .answers import Answers
from .calibration import Calibration, DetectorCard, PriorCorrection
from .images import Preprocessing
from .policies import STORED_FIELDS, Policy
from .tasks import answer_types, default_task

CARD_FILE = "model.json"
# A card has the lowest format that holds it, since an older reader would pass over what a later one adds.
_FORMATS = (
    "1, or 2 with a policy, or 3 with a prior_correction, a detector, a rectangle or keeps_thresholds; "
    "any other needs a newer nestling"
)
MAX_SIZE = 2048


class ModelError(ValueError):
    """A model's files cannot be used. The message says which file, and why."""


@dataclass(frozen=True)
class Card:
    """`backbone_key` is set only when the graph's `embedding` is exactly that prepared backbone's output."""

    classes: list[str]
    preprocessing: Preprocessing
    calibration: Calibration = field(default_factory=Calibration)
    backbone_key: str | None = None
    lineage: dict[str, Any] = field(default_factory=dict)
    task: str = field(default_factory=default_task)
    policy: Policy | None = None
    detector: DetectorCard | None = None

    @property
    def answers(self) -> type[Answers]:
        """Its task's kind of answer."""
        return answer_types()[self.task]

    @classmethod
    def read(cls, folder: Path) -> "Card":
        try:
            document = json.loads((folder / CARD_FILE).read_bytes())
        except FileNotFoundError:
            raise ModelError(f"The model has no {CARD_FILE}. Write one beside model.onnx.") from None
        except ValueError as error:
            raise ModelError(f"{CARD_FILE} is not JSON: {error}.") from error
        _check(document)
        classes, policy = document["classes"], document.get("policy")
        given: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in document["preprocessing"].items()
        }
        calibration = document.get("calibration", {})
        thresholds = tuple(calibration.get("thresholds") or ()) or None
        stored = calibration.get("prior_correction")
        correction = PriorCorrection(**stored) if stored else None
        return cls(
            classes=classes,
            preprocessing=Preprocessing(**given),
            calibration=Calibration(
                **calibration | {"thresholds": thresholds, "prior_correction": correction}
            ),
            backbone_key=document.get("backbone_key"),
            lineage=document.get("lineage", {}),
            task=document.get("task", default_task()),
            policy=None if policy is None else Policy.from_document(classes, policy),
            detector=DetectorCard(**document["detector"]) if "detector" in document else None,
        )

    def write(self, folder: Path) -> None:
        document = asdict(self)
        del document["policy"]
        if self.policy:
            document["policy"] = self.policy.document()
        if self.answers.is_default:
            del document["task"]
        # Older readers refuse a key of calibration that they do not know.
        if not self.answers.has_thresholds:
            del document["calibration"]["thresholds"]
        if not self.calibration.prior_correction:
            del document["calibration"]["prior_correction"]
        document["preprocessing"] = {key: value for key, value in document["preprocessing"].items() if value}
        if not self.detector:
            del document["detector"]
        document = {"format": _format_of(document), **document}
        text = json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False)
        (folder / CARD_FILE).write_text(text + "\n", encoding="utf-8")


def _format_of(document: dict[str, Any]) -> int:
    keys = {*document, *document["preprocessing"], *document.get("calibration", {})}
    keys |= document.get("policy", {}).keys()
    newest = {"prior_correction", "detector", "rectangle", "keeps_thresholds"}
    return 3 if keys & newest else 2 if "policy" in document else 1


def _is_number(value: Any, above: float = -math.inf) -> bool:
    return type(value) in (int, float) and above < value < math.inf


def _is_triple(value: Any, above: float = -math.inf) -> bool:
    return isinstance(value, list) and len(value) == 3 and all(_is_number(item, above) for item in value)


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2
    return value is None or (is_pair and _is_number(value[0]) and _is_number(value[1], above=value[0]))


def _is_side(value: Any) -> bool:
    return type(value) is int and 0 < value <= MAX_SIZE


def _is_detector(value: Any) -> bool:
    return (
        _is_section(value, DetectorCard)
        and isinstance(value.get("normal", 0), str | None)
        and all(_is_number(value.get(key)) for key in ("threshold", "rate", "families"))
    )


def _is_classes(value: Any) -> bool:
    is_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return is_names and len(set(value)) == len(value) >= 2


def _is_thresholds(value: Any) -> bool:
    return value is None or (
        isinstance(value, list) and all(_is_number(item, 0) and item <= 1 for item in value)
    )


def _is_correction(value: Any) -> bool:
    return (
        _is_section(value, PriorCorrection)
        and _is_number(value.get("inverse_temperature"), above=0)
        and isinstance(value.get("bias"), list)
        and all(map(_is_number, value["bias"]))
    )


def _is_costs(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(row, dict) and all(_is_number(cost) and cost >= 0 for cost in row.values())
        for row in value.values()
    )


def _is_section(value: Any, kind: type) -> bool:
    return isinstance(value, dict) and value.keys() <= {entry.name for entry in fields(kind)}


_REQUIRED = ("format", "classes", "preprocessing")
# A section's rule comes before the rules of its keys.
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "format": (lambda value: value in (1, 2, 3), _FORMATS),
    "classes": (_is_classes, "a list of two or more different names"),
    "preprocessing": (
        lambda value: _is_section(value, Preprocessing),
        "an object of size, mean and std, and perhaps pixel_range and rectangle",
    ),
    "preprocessing.size": (_is_side, f"a whole number from 1 to {MAX_SIZE}"),
    "preprocessing.rectangle": (
        lambda value: isinstance(value, list) and len(value) == 2 and all(map(_is_side, value)),
        f"a height and a width from 1 to {MAX_SIZE}",
    ),
    "preprocessing.mean": (_is_triple, "three numbers"),
    "preprocessing.std": (lambda value: _is_triple(value, above=0), "three numbers above 0"),
    "preprocessing.pixel_range": (_is_range, "two numbers, the lower first"),
    "calibration": (
        lambda value: _is_section(value, Calibration),
        "an object of temperature, unknown_threshold, thresholds and prior_correction",
    ),
    "calibration.temperature": (lambda value: _is_number(value, above=0), "a number above 0"),
    "calibration.unknown_threshold": (lambda value: value is None or _is_number(value), "a number or null"),
    "calibration.thresholds": (_is_thresholds, "a list of numbers above 0 and at most 1"),
    "calibration.prior_correction": (_is_correction, "an object of inverse_temperature and a list, bias"),
    "detector": (_is_detector, "an object of normal, a class or null, and threshold, rate and families"),
    "backbone_key": (lambda value: value is None or isinstance(value, str), "text or null"),
    "lineage": (lambda value: isinstance(value, dict), "an object"),
    "policy": (
        lambda value: isinstance(value, dict) and value.keys() <= STORED_FIELDS.keys(),
        f"an object of {', '.join(STORED_FIELDS)}",
    ),
    "policy.costs": (_is_costs, "an object of true classes, each an object of answers and their costs"),
    "policy.power": (lambda value: _is_number(value, above=0), "a number above 0"),
    "policy.offsets": (lambda value: isinstance(value, list) and all(map(_is_number, value)), "numbers"),
    "policy.min_precision": (lambda value: _is_number(value) and 0 <= value < 1, "from 0 to under 1"),
    "policy.keeps_thresholds": (lambda value: isinstance(value, bool), "true or false"),
    "policy.sure": (
        lambda value: isinstance(value, list) and all(item is None or _is_number(item) for item in value),
        "a list of numbers or nulls",
    ),
}


def _check(document: Any) -> None:
    if not isinstance(document, dict):
        raise ModelError(f"{CARD_FILE} must hold an object with {', '.join(_REQUIRED)}.")
    for path, (holds, wanted) in _RULES.items():
        section, _, key = path.rpartition(".")
        values = document.get(section, {}) if section else document
        if key not in values and path in _REQUIRED:
            raise ModelError(f"{CARD_FILE} lacks {path}, which must be {wanted}.")
        if key in values and not holds(values[key]):
            raise ModelError(f"{CARD_FILE}: {path} must be {wanted}. It is {values[key]!r:.100}.")
    if document["format"] != _format_of(document):
        raise ModelError(f"{CARD_FILE}: format must be {_FORMATS}. It is {document['format']}.")
    _check_against_task(document)


def _check_against_task(document: dict[str, Any]) -> None:
    tasks, task, classes = answer_types(), document.get("task", default_task()), document["classes"]
    if not isinstance(task, str) or task not in tasks:
        raise ModelError(f"{CARD_FILE}: task must be {' or '.join(tasks)}. It is {task!r:.100}.")
    thresholds = document.get("calibration", {}).get("thresholds")
    if thresholds is not None and not (tasks[task].has_thresholds and len(thresholds) == len(classes)):
        needed = " or ".join(name for name, answers in tasks.items() if answers.has_thresholds)
        raise ModelError(
            f"{CARD_FILE}: calibration.thresholds needs the task {needed}, and a number for each class."
        )
    correction = document.get("calibration", {}).get("prior_correction")
    if correction and (tasks[task].has_thresholds or len(correction["bias"]) != len(classes)):
        raise ModelError(
            f"{CARD_FILE}: calibration.prior_correction needs a task that chooses one class, and a bias for "
            "each class."
        )
    for key, count in (("offsets", len(classes)), ("sure", len(tasks[task].decisions(classes)))):
        if len(document.get("policy", {}).get(key, ())) not in (0, count):
            raise ModelError(f"{CARD_FILE}: policy.{key} must be empty, or of length {count}.")
