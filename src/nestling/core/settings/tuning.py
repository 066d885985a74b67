"""The `tuning` section, and the space that it asks to have searched."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError
from pydantic_core import PydanticCustomError

from nestling.core.models.backbones import Preference
from nestling.core.settings.sections import Section
from nestling.core.settings.training import TrainingSettings

MAX_TRIALS = 750
MAX_PARENTS = 5
_MAX_GRID = 500
_MAX_RANGES = _MAX_CHOICES = 30
_NAME = re.compile(r"(?!sagemaker_|model_dir$)[A-Za-z][A-Za-z0-9_-]{0,255}")
_FORMS = "Write a list of values, such as [16, 32], or bounds, such as {min = 0.001, max = 0.1}"


class Interval(Section):
    """Any part may be missing here, as another layer or the default range can supply it."""

    min: int | float | None = None
    max: int | float | None = None
    scale: Literal["linear", "log"] | None = None

    @property
    def bounds(self) -> list[int | float]:
        return [bound for bound in (self.min, self.max) if bound is not None]

    @property
    def whole(self) -> bool:
        return all(isinstance(bound, int) for bound in self.bounds)


Objective = Literal[
    "validation:loss",
    "validation:accuracy",
    "validation:balanced_accuracy",
    "validation:mean_average_precision",
]
Choices = list[bool | int | float | str]
Space = dict[str, Interval | Choices]

# What each mode's script takes. A bound's type says whether the hyperparameter is whole.
_RANGES: dict[str, dict[str, Interval]] = {
    "head": {"l2": Interval(min=1e-4, max=1.0, scale="log"), "label_smoothing": Interval(min=0.0, max=0.2)},
    "finetune": {
        "learning_rate": Interval(min=5e-6, max=5e-4, scale="log"),
        "dropout": Interval(min=0.0, max=0.5),
        "batch_size": Interval(min=8, max=64, scale="log"),
        "epochs": Interval(min=3, max=20),
        "unfreeze_blocks": Interval(min=1, max=6),
    },
    "student": {
        "learning_rate": Interval(min=5e-5, max=1e-3, scale="log"),
        "dropout": Interval(min=0.0, max=0.5),
        "batch_size": Interval(min=8, max=64, scale="log"),
        "epochs": Interval(min=5, max=40),
        "unfreeze_blocks": Interval(min=5, max=16),
    },
}
# These mostly trade time for accuracy, so they are searched only when named.
_ON_REQUEST = ("batch_size", "epochs")


def _read_range(given: Any) -> Any:
    """Tells the forms apart first, so that a mistake gets one message and not one for each form."""
    if isinstance(given, dict):
        if unknown := sorted(given.keys() - Interval.model_fields.keys()):
            raise PydanticCustomError(
                "range", "Bounds have min, max and scale, but no {key}", {"key": unknown[0]}
            )
        if not all(given.get(bound) is None or _is_number(given[bound]) for bound in ("min", "max")):
            raise PydanticCustomError("range", "min and max must be finite numbers")
        return Interval.model_validate(given)
    if isinstance(given, list) and all(isinstance(each, bool | str) or _is_number(each) for each in given):
        if not 1 <= len({str(value) for value in given}) == len(given) <= _MAX_CHOICES:
            raise PydanticCustomError("range", "List 1 to {most} values, each once", {"most": _MAX_CHOICES})
        return given
    if isinstance(given, bool | Interval):
        return given
    raise PydanticCustomError("range", "{forms}", {"forms": _FORMS})


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e100


def _read_names(given: Any) -> Any:
    return given.replace(",", " ").split() if isinstance(given, str) else given


class TuningSettings(Section):
    trials: int = Field(
        1, ge=1, le=MAX_TRIALS, description="Above 1, a tuning job takes the training job's place."
    )
    parallel: int = Field(2, ge=1, le=10, description="Trials that run at once.")
    strategy: Literal["bayesian", "random", "grid"] = Field(
        "bayesian", description="How each trial's values are chosen."
    )
    objective: Objective = Field(
        "validation:loss", description="What ranks the trials. Loss is minimised; the others are maximised."
    )
    ranges: dict[str, Annotated[Interval | Choices | bool, BeforeValidator(_read_range)]] = Field(
        default={}, description="The hyperparameters to search: a list of values, bounds, true or false."
    )
    early_stopping: bool = Field(False, description="Stop a trial that falls behind the earlier ones.")
    warm_start: Annotated[list[str], BeforeValidator(_read_names)] = Field(
        default=[], max_length=MAX_PARENTS, description="Earlier runs, or tuning jobs, to learn from."
    )
    seed: int = Field(0, ge=0, le=2**31 - 1, description="Seeds the search.")

    @property
    def minimises(self) -> bool:
        return self.objective == "validation:loss"

    def check(self, training: TrainingSettings, prefer: Preference) -> None:
        """Raises ValueError if a search is asked for and cannot be run."""
        if self.trials > 1:
            self.size(self.space(training, prefer))

    def space(self, training: TrainingSettings, prefer: Preference = "balanced") -> Space:
        """The ranges that are named, or with none named, the mode's usual ones."""
        known = default_ranges(training, prefer)
        named = [name for name, given in self.ranges.items() if given is not False]
        usual = [name for name in known if name not in _ON_REQUEST and name not in self.ranges]
        if not 1 <= len(names := named or usual) <= _MAX_RANGES:
            raise ValueError(f"tuning.ranges must name 1 to {_MAX_RANGES} hyperparameters. {_FORMS}")
        space = {}
        for name in names:
            try:
                space[name] = _completed(name, self.ranges.get(name, True), training, prefer)
            except ValueError as error:
                raise ValueError(f"tuning.ranges.{name}: {error}") from error
        return space

    def size(self, space: Space) -> int:
        """How many trials run."""
        if self.strategy != "grid":
            return self.trials
        if self.warm_start:
            raise ValueError(
                "a grid cannot learn from tuning.warm_start. Unset it, or change tuning.strategy"
            )
        if unlisted := [name for name, each in space.items() if not isinstance(each, list)]:
            raise ValueError(f"a grid needs a list of values in tuning.ranges.{unlisted[0]}")
        points = math.prod(len(each) for each in space.values() if isinstance(each, list))
        if points > min(self.trials, _MAX_GRID):
            raise ValueError(
                f"the grid has {points} points, and tuning.trials is {self.trials}. "
                f"List fewer values, or allow more trials; a grid has at most {_MAX_GRID}"
            )
        return points


def default_ranges(training: TrainingSettings, prefer: Preference) -> dict[str, Interval]:
    """Empty for a user's own script, whose hyperparameters are its own affair."""
    return {} if training.entry_point else _RANGES["student" if prefer == "size" else training.mode]


def _completed(
    name: str, given: Interval | Choices | bool, training: TrainingSettings, prefer: Preference
) -> Interval | Choices:
    known = default_ranges(training, prefer)
    if known and name not in known:
        what = "a student" if prefer == "size" else f"{training.mode} mode"
        raise ValueError(f"{what} tunes only {', '.join(known)}. Remove it, or set it to false")
    if not _NAME.fullmatch(name):
        raise ValueError("use letters, digits, _ and -; model_dir and sagemaker_* are SageMaker's")
    usual = known.get(name)
    if isinstance(given, list):
        complete: Interval | Choices = given
    else:
        complete = _interval(given if isinstance(given, Interval) else Interval(), usual)
    if usual:
        _check_values(name, complete if isinstance(complete, list) else complete.bounds, usual, training)
    return complete


def _interval(given: Interval, usual: Interval | None) -> Interval:
    merged = (usual or Interval()).model_copy(update=given.model_dump(exclude_none=True))
    if len(merged.bounds) < 2:
        raise ValueError(f"it needs both min and max. {_FORMS}")
    low, high = merged.bounds
    if low >= high:
        raise ValueError(f"min ({low}) must be under max ({high})")
    if merged.scale == "log" and low <= 0:
        raise ValueError('a log scale needs a min above 0. Raise it, or set scale = "linear"')
    if not usual and merged.whole and (low, high) == (0, 1):
        raise ValueError("write min = 0.0 for any number up to 1, or [0, 1] for just those two")
    if not (usual or merged).whole:
        low, high = float(low), float(high)
    return Interval(min=low, max=high, scale=merged.scale or "linear")


def _check_values(name: str, values: Iterable[Any], usual: Interval, training: TrainingSettings) -> None:
    """A value that training would refuse must not be found out by a paid trial."""
    for value in values:
        if type(value) not in ((int,) if usual.whole else (int, float)) or value < 0:
            raise ValueError(f"{value!r} is not a {'whole ' if usual.whole else ''}number of 0 or more")
        if name in TrainingSettings.model_fields:
            try:
                TrainingSettings.model_validate(training.model_dump() | {name: value})
            except ValidationError as error:
                raise ValueError(f"it cannot be {value}. {error.errors()[0]['msg']}") from error
