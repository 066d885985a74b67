"""What a person is looking for, which makes every mistake a miss, a false alarm, or neither."""

from typing import NamedTuple, Self

import numpy as np

from nestling.core.policies.sample import Doubles, Marks, Sample
from nestling.core.settings.decision import ANY, Decision


class Focus(NamedTuple):
    name: str
    others: bool = False
    """Whether that class is the normal one, and all the others are looked for."""

    def __str__(self) -> str:
        return f"anything but {self.name}" if self.others else self.name

    @classmethod
    def likely(cls, sample: Sample, decision: Decision) -> Self:
        """What the dearest mistake misses. Failing that, all but a prevailing class, or else the rarest."""
        named = [(cost, t, a) for t, row in decision.costs.items() for a, cost in row.items() if t != a]
        if named:
            _, truth, answer = max(named)
            if sample.tags or answer == ANY:
                return cls(answer if truth == ANY else truth)
            return cls(answer, others=True)
        shares = np.average(sample.truth, axis=0, weights=sample.weights)
        if not sample.tags and shares.max() > 0.5:
            return cls(sample.classes[shares.argmax()], others=True)
        return cls(sample.classes[shares.argmin()])

    def mistakes(self, sample: Sample, chosen: Marks) -> tuple[Marks, Marks]:
        """The misses, and the false alarms."""
        has, flagged = (marks[:, self._sought(sample)].any(axis=1) for marks in (sample.truth, chosen))
        return np.asarray(has & ~flagged), np.asarray(flagged & ~has)

    def prices(self, sample: Sample, prices: Doubles) -> tuple[float, float]:
        """The most that a miss costs, and that a false alarm does."""
        sought = self._sought(sample)
        if sample.tags:
            return float(prices[0, sought].max()), float(prices[1, sought].max())
        return float(prices[sought][:, ~sought].max()), float(prices[~sought][:, sought].max())

    def repriced(self, decision: Decision, cost: float, *, miss: bool, tags: bool) -> Decision:
        """With every miss, or every false alarm, at this cost, and the other mistakes as they were."""
        costs = {(t, a): each for t, row in decision.costs.items() for a, each in row.items()}
        side = int(miss == self.others)  # Whether the class is the truth or the answer in those mistakes.

        def pair(other: str) -> tuple[str, str]:
            return (other, self.name) if side else (self.name, other)

        # Another class's wildcard would outbid ours, so the pair that they share is named.
        rivals = [] if tags else [key[1 - side] for key in costs if key[side] == ANY]
        costs = {key: each for key, each in costs.items() if key[side] != self.name}
        costs |= {pair(other): cost for other in (ANY, *rivals) if other != self.name}
        table: dict[str, dict[str, float]] = {}
        for (truth, answer), each in costs.items():
            table.setdefault(truth, {})[answer] = each
        return decision.model_copy(update={"costs": table})

    def _sought(self, sample: Sample) -> Marks:
        return np.array([(name == self.name) != self.others for name in sample.classes])
