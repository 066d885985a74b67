"""The few statistics that the gate needs, without SciPy, which is too large for a Lambda bundle."""

import math
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """The 95% interval for a proportion."""
    spread = Z_95**2 / count
    centre = (share + spread / 2) / (1 + spread)
    half = Z_95 * math.sqrt(share * (1 - share) / count + spread / (4 * count)) / (1 + spread)
    return max(centre - half, 0), min(centre + half, 1)


def mcnemar_worse(broken: int, fixed: int) -> float:
    """One-sided exact p-value: the chance of so many broken answers if both models were equally good."""
    changed = broken + fixed
    ways, tail = 1, 0
    for count in range(fixed + 1):
        tail += ways
        ways = ways * (changed - count) // (count + 1)
    return tail / (1 << changed)


def largest_plausible_loss(broken: int, fixed: int, images: int) -> float:
    """The one-sided 95% bound on the accuracy lost, by Bonett and Price's interval for paired proportions."""
    worse, better = (broken + 1) / (images + 2), (fixed + 1) / (images + 2)
    error = math.sqrt((worse + better - (worse - better) ** 2) / (images + 2))
    return min(max(worse - better + NormalDist().inv_cdf(0.95) * error, 0), 1)
