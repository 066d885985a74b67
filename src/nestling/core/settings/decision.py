"""The settings that say how probabilities become an answer."""

import difflib
import unicodedata
from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator, Field

from nestling.core.errors import InputError
from nestling.core.settings.sections import Section

ANY = "*"
# An endpoint holds the cost of every pair of classes, and weighs them all for each image.
MAX_CLASSES = 2_000
Costs = dict[str, dict[str, Annotated[float, Field(ge=0, le=1e9)]]]


def _as_labels_are_read(costs: Costs) -> Costs:
    def name(text: str) -> str:
        return unicodedata.normalize("NFC", text.strip())

    return {name(t): {name(a): cost for a, cost in row.items()} for t, row in costs.items() if row}


class DecisionSettings(Section):
    costs: Annotated[Costs, AfterValidator(_as_labels_are_read)] = Field(
        {}, description="What each mistake costs, as `TRUTH.ANSWER`: 1 unless given. `*` is any class."
    )
    min_precision: float = Field(
        0, ge=0, lt=1, description="Above 0, answers that cannot be this precise are marked for review."
    )

    @property
    def is_set(self) -> bool:
        return bool(self.costs or self.min_precision)

    @property
    def assignments(self) -> list[str]:
        """As `--set` takes them."""
        costs = [
            f"decision.costs.{_quoted(truth)}.{_quoted(answer)}={cost:.12g}"
            for truth, row in self.costs.items()
            for answer, cost in row.items()
        ]
        return costs + ([f"decision.min_precision={self.min_precision:.12g}"] if self.min_precision else [])

    def check(self, classes: Collection[str], exclusive: bool) -> None:
        """Refuse a cost that names no class, prices a right answer, or does not suit the task.

        `exclusive` says that an image has exactly one of the classes.
        """
        if self.costs and exclusive and len(classes) > MAX_CLASSES:
            raise InputError(
                f"decision.costs works with up to {MAX_CLASSES:,} classes, and there are {len(classes):,}."
            )
        for truth, answer in ((truth, answer) for truth, row in self.costs.items() for answer in row):
            key = f"decision.costs.{truth}.{answer}"
            for name in (truth, answer):
                if name != ANY and name not in classes:
                    raise InputError(
                        f"{key}: there is no class {name!r}. Did you mean {nearest(name, classes)!r}?"
                    )
            if not exclusive and ANY not in (truth, answer):
                raise InputError(
                    f"{key}: each tag is decided by itself. Set decision.costs.{truth}.* for missing it, "
                    f"and decision.costs.*.{answer} for giving one falsely."
                )
            if truth == answer != ANY and self.costs[truth][answer]:
                raise InputError(f"{key} is a right answer, which costs nothing. Remove it, or make it 0.")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if set(name) & set('."') else name


def nearest(name: str, classes: Collection[str]) -> str:
    folded = {each.casefold(): each for each in classes}
    return folded[difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0)[0]]
