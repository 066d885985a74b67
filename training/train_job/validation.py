"""The heads' answers for the validation split, against which fine-tuning is judged."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nestling.serving.images import Floats
from nestling.serving.outputs import PATCHES
from nestling.serving.sessions import cores
from training.backbones.prepared import Embedder
from training.data.channels import Channels
from training.heads.linear import LinearHead


def validation_logits(channels: Channels, heads: Sequence[LinearHead]) -> Floats:
    """Of every validation image, as fine-tuning will be scored. Some may have no patches in the cache."""
    data, inputs = channels.data, [head.input_name for head in heads]
    if PATCHES not in inputs or len(data.patches) == len(data.all):
        return data.logits(heads, data.validation)
    embedder, images = (
        Embedder(channels.backbone_graph.parent, channels.config),
        channels.images("validation"),
    )

    def predict(row: int) -> Floats:
        outputs = embedder.extract(images.pixels(row, images.preprocessing), inputs)
        return np.asarray(sum(head.logits(outputs[head.input_name][None])[0] for head in heads))

    with ThreadPoolExecutor(cores()) as pool:
        return np.array(list(pool.map(predict, range(len(images)))))
