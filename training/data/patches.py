"""Reads an image's cached patches, which are those of one or two of a backbone's blocks."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx

from nestling.analysis.arrays import Patches
from nestling.core.dataset.splits import Span
from training.backbones.prepared import patch_outputs


@dataclass(frozen=True)
class PatchLayout:
    shapes: Mapping[str, tuple[int, int]]
    """By the output's name, in the order that they are stored: how many patches, and of what width."""

    @classmethod
    def of(cls, model: onnx.ModelProto, for_detector: bool) -> Self:
        """It is empty if the graph gives no patches."""
        sides = {
            end.name: [d.dim_value for d in end.type.tensor_type.shape.dim] for end in model.graph.output
        }
        names = patch_outputs(list(sides), for_detector)
        return cls({name: (math.prod(sides[name][1:-1]), sides[name][-1]) for name in names})

    @property
    def length(self) -> int:
        return 2 * sum(map(math.prod, self.shapes.values()))

    def split(self, stored: bytes) -> dict[str, Patches]:
        arrays, start = {}, 0
        for name, shape in self.shapes.items():
            arrays[name] = np.frombuffer(stored, np.float16, math.prod(shape), start).reshape(shape)
            start += arrays[name].nbytes
        return arrays


@dataclass(frozen=True, eq=False)
class BlockPatches(Mapping[int, Patches]):
    """One block's patches, by row. Each is read when it is asked for, so that few are ever in memory."""

    name: str
    layout: PatchLayout
    spans: Mapping[int, Span]
    read: Callable[[Span], bytes]

    def __getitem__(self, row: int) -> Patches:
        return self.layout.split(self.read(self.spans[row]))[self.name]

    def __iter__(self) -> Iterator[int]:
        return iter(self.spans)

    def __len__(self) -> int:
        return len(self.spans)
