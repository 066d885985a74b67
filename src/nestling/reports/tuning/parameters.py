"""The hyperparameters of one or more tuning jobs, and how each is to be scaled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nestling.aws.tuning.jobs import Range, Trial, plain

Scale = Literal["linear", "log", "reverse log", "categorical"]
FEW_VALUES = 8
_LOG_RATIO = 100


@dataclass(frozen=True)
class Parameter:
    name: str
    scale: Scale
    bounds: tuple[float, float] = (0, 1)
    levels: tuple[float | str, ...] = ()
    """Every value that it can take, if it is categorical or has few."""

    def value(self, trial: Trial) -> float | str | None:
        """A hyperparameter that one job tunes may be static in another."""
        text = _text(self.name, trial)
        worded = any(isinstance(level, str) for level in self.levels)
        return text if text is None or worded else _number(text)


def parameters_of(ranges: Sequence[Range], trials: Sequence[Trial]) -> list[Parameter]:
    # With Autotune, trials have hyperparameters that no range declares.
    names = dict.fromkeys([each.name for each in ranges] + [name for t in trials for name in t.values])
    return [_parameter(name, [each for each in ranges if each.name == name], trials) for name in names]


def shown(value: float | str | None) -> str:
    if value is None:
        return "none"
    if isinstance(value, str):
        return value
    return str(int(value)) if value == int(value) and abs(value) < 1e9 else f"{value:.4g}"


def _parameter(name: str, ranges: list[Range], trials: Sequence[Trial]) -> Parameter:
    seen = [text for trial in trials if (text := _text(name, trial)) is not None]
    texts = list(dict.fromkeys([choice for each in ranges for choice in each.choices] + seen))
    numbers = [number for text in texts if (number := _number(text)) is not None]
    if len(numbers) < len(texts):
        return Parameter(name, "categorical", levels=tuple(texts))
    declared = [each for each in ranges if each.kind != "Categorical"]
    if ranges and not declared:
        return Parameter(name, "categorical", levels=tuple(sorted(set(numbers))))
    numbers += [bound for each in declared for bound in each.bounds]
    low, high = min(numbers), max(numbers)
    whole = {each.kind for each in declared} == {"Integer"} and all(n == int(n) for n in numbers)
    levels = tuple(range(int(low), int(high) + 1)) if whole and high - low < FEW_VALUES else ()
    return Parameter(
        name, _scale(declared[-1].scaling if declared else "Auto", low, high), (low, high), levels
    )


def _scale(scaling: str, low: float, high: float) -> Scale:
    if scaling == "ReverseLogarithmic" and high < 1:
        return "reverse log"
    wide = scaling == "Auto" and high >= low * _LOG_RATIO
    return "log" if low > 0 and (scaling == "Logarithmic" or wide) else "linear"


def _text(name: str, trial: Trial) -> str | None:
    return trial.values[name] if name in trial.values else trial.static.get(name)


def _number(text: str) -> float | None:
    """Reads `3`, `0.1` and `[0.1]`. A longer list stays text."""
    bare = plain(text.strip().removeprefix("[").removesuffix("]"))
    try:
        number = float(bare)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(bare) if bare.removeprefix("-").isdecimal() else number
