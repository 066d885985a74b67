"""A backbone with its last blocks thawed, under the head that was trained on it."""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from nestling.serving.images import Floats
from nestling.serving.outputs import EMBEDDING, PATCHES
from training.backbones.network import Backbone, Pretrained, Tensor
from training.heads.linear import Part
from training.heads.trainer import Head


class Network(Pretrained):
    """The head works on standardised embeddings, so that one learning rate suits it and the backbone.

    The recipe's `others` add their logits. Their weights stay fixed, and the backbone learns under them.
    """

    def __init__(
        self,
        backbone: Backbone,
        blocks: int,
        head: Head,
        centre: Floats,
        spread: Floats,
        others: Sequence[Part] = (),
    ) -> None:
        super().__init__()
        self._others = tuple(others)
        self.backbone = backbone
        self._centre, self._spread = centre, spread
        self.kernel = self.variable(head.kernel * spread[:, None])
        self.bias = self.variable(head.bias + centre @ head.kernel)
        self._thawed = backbone.thaw(blocks)

    def parts(self) -> dict[str, list[Tensor]]:
        """The variables that training changes, from the input to the output."""
        parts = {name: layer.trainable_weights for name, layer in self._thawed}
        return {name: found for name, found in parts.items() if found} | {"head": [self.kernel, self.bias]}

    def tuned(self) -> list[Tensor]:
        return [variable for variables in self.parts().values() for variable in variables]

    def call(self, images: Tensor, dropout: Tensor = 1.0) -> Tensor:
        """The logits. `dropout` multiplies the embedding."""
        outputs = self.backbone.look(images)
        features = (outputs[EMBEDDING] - self._centre) / self._spread
        logits = ops.matmul(features * dropout, self.kernel) + self.bias
        for part in self._others:
            scores = ops.matmul(outputs[part.reads], part.kernel)
            if part.reads == PATCHES:
                scores = part.gain * (ops.logsumexp(scores, axis=1) - math.log(scores.shape[1]))
            logits += scores + part.bias
        return logits

    def snapshot(self) -> list[Floats]:
        return [variable.numpy() for variable in self.tuned()]

    def restore(self, values: list[Floats]) -> None:
        for variable, value in zip(self.tuned(), values, strict=True):
            variable.assign(value)

    def head(self) -> Head:
        kernel = self.kernel.numpy() / self._spread[:, None]
        return Head(kernel, np.asarray(self.bias.numpy() - self._centre @ kernel))
