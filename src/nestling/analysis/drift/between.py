"""Finding a new class that lies between known ones, such as a mild disease between a grave one and health.

Its images are near known ones, so nothing sets them apart but that their class is in doubt.
"""

import numpy as np

from nestling.analysis.active_learning import margins
from nestling.analysis.drift.chance import clearest, favour, is_beyond_chance
from nestling.analysis.drift.images import Directions, Floats, Images, Indices

_RIDGE = 0.3


def in_doubt(ours: Images, theirs: Images, sides: Floats) -> Indices:
    """Of one image for each family, ours first, those most in doubt. It is empty if chance could do as well.

    A ridge regression is taught by the known images, and scores each of those without having seen it.
    """
    directions = Directions(np.r_[ours.features, theirs.features])
    new, known = directions(ours.features), directions(theirs.features)
    usual = theirs.answers.mean(axis=0, dtype=np.float32)
    inverse = np.linalg.inv(known @ known.T + _RIDGE * np.eye(len(known), dtype=np.float32))
    weights = inverse @ (theirs.answers - usual)
    scores = np.r_[usual + new @ (known.T @ weights), theirs.answers - weights / inverse.diagonal()[:, None]]
    are_tags = (theirs.answers.sum(axis=1) != 1).any() or len(usual) == 1
    doubts = -margins(scores, (0.5,) * len(usual) if are_tags else None)
    found = favour(sides, doubts[None], 0.5)[:, 0]
    return clearest(doubts, sides) if is_beyond_chance(found) else np.arange(0)
