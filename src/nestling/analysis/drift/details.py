"""Finding a small thing, such as a new defect, that many of a window's images show and known ones do not.

It hardly moves an image's embedding, but it is often the image's oddest patch. So each image's oddest patches
are looked for in all the others, and the search that most favours the window is held against chance.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import connected_components

from nestling.analysis.drift.chance import favour, is_beyond_chance, one_of_each, shuffled_sides
from nestling.analysis.drift.images import Directions, Floats, Images, Indices, Patches

# The oddest quarter of an image's patches is searched, up to so many, and an eighth of those are its oddity.
_MOST_PATCHES = 64
# An oddity is redrawn from its best matches in this many images, which leaves what they have in common.
_MATCHES = 6
# Variation is taken to be at least this many times the average in every direction, or noise would be odd.
_FLOOR = 2
# Where objects come in several shots, a detail may show in only some, so samples are drawn this often.
_DRAWS = 4
_FITTED_ON, _CHUNK = 200, 64


def new_detail(window: Images, known: Images, rng: np.random.Generator) -> Callable[[Patches], float] | None:
    """How clearly an image shows the detail, if one favours the window more than chance would."""
    if window.patches is None or known.patches is None:
        return None
    families = _wider_families(window, known)
    ours, theirs = len(np.unique(families)), len(np.unique(known.families))
    samples = [
        [window.patches[row] for row in one_of_each(families, rng)]
        + [known.patches[row] for row in one_of_each(known.families, rng)]
        for _ in range(_DRAWS if ours + theirs < 0.9 * (len(window) + len(known)) else 1)
    ]
    fitted_on = rng.permutation(ours + theirs)[:_FITTED_ON]
    odd = _Oddness(np.array([samples[0][at] for at in fitted_on], np.float32))
    sides, found, details = shuffled_sides(ours, ours + theirs, rng), [], []
    for sample in samples:
        oddities, matches = _search(np.array(list(map(odd.patches, sample))))
        favours = favour(sides, matches, 1)
        found.append(favours.max(axis=1))
        details.append(oddities[favours[0].argmax()])
    if not is_beyond_chance(np.mean(found, axis=0)):
        return None
    return lambda image: float((odd.patches(image) @ np.transpose(details)).max(axis=0).mean())


def _wider_families(window: Images, known: Images) -> Indices:
    """The window's, joined wherever two images are closer to each other than either is to any known one.

    Shots of one object all show its own blemishes, so this search must miss fewer relatives than any other.
    It can afford to, since a detail does not make images that close.
    """
    directions = Directions(np.r_[window.features, known.features])
    ours = directions(window.features)
    nearest = (ours @ directions(known.features).T).max(axis=1)
    linked = ours @ ours.T > np.maximum(nearest[:, None], nearest)
    linked |= window.families[:, None] == window.families
    return np.asarray(connected_components(linked)[1], np.intp)


class _Oddness:
    """How patches stray from what is usual at their place, with the commonest ways turned down."""

    def __init__(self, sample: Floats) -> None:
        self._usual = sample.mean(axis=0)
        strays = (sample - self._usual).reshape(-1, sample.shape[-1])
        variances, axes = np.linalg.eigh(strays.T @ strays / len(strays))
        self._whitening = axes / np.sqrt(variances + _FLOOR * variances.mean() + 1e-9)

    def patches(self, image: Patches) -> Floats:
        """The oddest first."""
        strays = (image - self._usual) @ self._whitening
        kept = min(math.ceil(len(strays) / 4), _MOST_PATCHES)
        return np.asarray(strays[np.argsort(-np.square(strays).sum(axis=1))[:kept]])


def _search(patches: Floats) -> tuple[Floats, Floats]:
    """Each image's oddity, and a row for each of how well every image's best patch matches it."""
    count, places, width = patches.shape
    oddities, matches = patches[:, : math.ceil(places / 8)].mean(axis=1), np.empty((count, count), np.float32)

    def scores(chunk: slice) -> Floats:
        return np.asarray((oddities[chunk] @ patches.reshape(-1, width).T).reshape(-1, count, places))

    for chunk in (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)):
        first = scores(chunk)
        images = np.argsort(-first.max(axis=2), axis=1)[:, :_MATCHES]
        best = patches[images, np.take_along_axis(first, images[..., None], 1).argmax(axis=2)]
        oddities[chunk] = (best / (np.linalg.norm(best, axis=2, keepdims=True) + 1e-9)).mean(axis=1)
        matches[chunk] = scores(chunk).max(axis=2)
    return oddities, matches
