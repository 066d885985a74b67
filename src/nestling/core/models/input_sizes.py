"""The input sizes that a run may try, when its images are much larger than the usual input."""

import math
from collections.abc import Sequence
from statistics import median

from nestling.core.models.backbones import SIZE, BackboneConfig, backbone_named

# Sides, as multiples of the usual. An answer takes about 5 times as long at 2, and 16 times at 3.
_SCALES, _LEAST_SCALE = (2, 3), 1.5
# A classifier's images are large from this multiple, and a detector's from the least, as defects are small.
_LARGE = 2.25
# Longer side over shorter. There are few, since each is exported once, and a camera must keep to one.
_RATIOS = (1, 4 / 3, 3 / 2, 16 / 9, 2.25, 3, 4, 6, 8)
_ELONGATED = 2
# A convolutional network's grids fit inside each other only if its input's sides are multiples of this.
_STRIDE = 32


def larger_inputs(
    usual: BackboneConfig, images: Sequence[tuple[int, int]], for_detector: bool
) -> list[BackboneConfig]:
    """From the cheapest, each in the typical image's proportions. `images` are heights and widths."""
    if not images:
        return []
    native = median(math.sqrt(height * width) for height, width in images) / SIZE
    # Where images differ in shape, or stand both ways up, the median is near a square.
    tilt = median(math.log(width / height) for height, width in images)
    ratio = min(_RATIOS, key=lambda each: abs(math.log(each) - abs(tilt)))
    if native * math.sqrt(ratio if ratio >= _ELONGATED else 1) < (_LEAST_SCALE if for_detector else _LARGE):
        return []
    scales: Sequence[float] = [scale for scale in _SCALES if scale <= native] or [_LEAST_SCALE] * (
        native >= _LEAST_SCALE
    )
    patch = backbone_named(usual.backbone).patch
    step = patch if patch > 1 else _STRIDE

    def config(scale: float) -> BackboneConfig:
        short, long = (step * round(SIZE * scale * ratio**power / step) for power in (-0.5, 0.5))
        return BackboneConfig.of(usual.backbone, (short, long) if tilt > 0 else (long, short))

    return [config(scale) for scale in (*[1] * (ratio >= _ELONGATED), *scales)]
