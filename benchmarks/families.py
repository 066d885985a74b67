"""Measures how well relatives are found, and whether a run's interval holds on objects that it never saw.

python -m benchmarks.families DATASET... [--halvings N]

DATASET says which object each image truly shows. It is a copy of the `dataset` and `test` folders of a run
with `labels.group` set (train.jsonl, train.features.npy and so on), or an .npz file with the arrays
`features`, `labels` and `objects`. A ridge classifier stands in for training, so that many splits are cheap.
"""

import argparse
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nestling.analysis.arrays import Indices
from nestling.analysis.splits import duplicates
from nestling.analysis.splits.assignment import Assignment, assign
from nestling.analysis.splits.constraints import HashedExample, HashEdge, similarity_edges
from nestling.analysis.splits.ledger import Ledger
from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import SPLITS
from nestling.core.gate.statistics import Estimate, effective_sample_size
from nestling.core.settings.schema import SplitSettings
from nestling.core.tasks.split_rules import SPLIT_RULES

SEEDS = 5


class Photos:
    def __init__(self, path: Path) -> None:
        if path.is_file():
            with np.load(path) as arrays:
                self.features, labels, objects = arrays["features"], arrays["labels"], arrays["objects"]
        else:
            lines = [line for split in SPLITS for line in (path / f"{split}.jsonl").read_bytes().splitlines()]
            self.features = np.concatenate([np.load(path / f"{split}.features.npy") for split in SPLITS])
            labels, objects = ([json.loads(line)[key] for line in lines] for key in ("label", "family"))
        self.labels, self.objects = (np.unique(each, return_inverse=True)[1] for each in (labels, objects))
        blank = bytes(duplicates.SIZE)
        self.examples = [
            HashedExample(Example("", str(label), row), hashlib.sha256(b"%d" % row).hexdigest(), blank)
            for row, label in enumerate(self.labels)
        ]
        standard = (self.features - self.features.mean(axis=0)) / (self.features.std(axis=0) + 1e-6)
        self._kernel = standard @ standard.T / standard.shape[1] + 1

    def edges(self, rows: Indices) -> list[HashEdge]:
        places = {self.examples[row].sha256: row for row in rows}
        return similarity_edges(
            [self.examples[row] for row in rows], lambda hashes: self.features[[*map(places.get, hashes)]]
        )

    def split(
        self, rows: Indices, edges: Sequence[HashEdge], seed: int, ledger: Ledger | None = None
    ) -> Assignment:
        examples, rules = [self.examples[row] for row in rows], SPLIT_RULES["single-label"]
        return assign(examples, ledger or Ledger.empty(), SplitSettings(seed=seed), rules, edges)

    def run(self, rows: Indices, edges: Sequence[HashEdge], seed: int) -> tuple[Estimate, NDArray[np.bool_]]:
        """The test's figure, and whether the model is right on each of all the photos."""
        result = self.split(rows, edges, seed)
        train, test = (np.array(result.splits) == name for name in ("train", "test"))
        known, targets = rows[train], np.eye(self.labels.max() + 1)[self.labels[rows[train]]]
        weights = np.linalg.solve(self._kernel[np.ix_(known, known)] + 0.1 * np.eye(len(known)), targets)
        right = (self._kernel[:, known] @ weights).argmax(axis=1) == self.labels
        trials = effective_sample_size(np.array(result.families)[test].tolist())
        return Estimate.of(right[rows[test]].mean(), trials), right

    def halves(self, halvings: int) -> Iterator[NDArray[np.bool_]]:
        """Both halves of the objects: odd and even, early and late, and then at random."""
        numbers = np.arange(self.objects.max() + 1)
        ways = [numbers % 2 == 0, numbers < len(numbers) // 2]
        ways += [np.random.default_rng(seed).permutation(ways[0]) for seed in range(halvings - 2)]
        return (half[self.objects] for way in ways for half in (way, ~way))


def whole(photos: Photos) -> None:
    rows = np.arange(len(photos.examples))
    edges = photos.edges(rows)
    families = np.array([family or -1 for family in photos.split(rows, edges, 0).families])
    sizes = np.unique(families, return_counts=True)[1]
    print(f"  {photos.objects.max() + 1} objects: {len(sizes)} families, up to {sizes.max()}")
    if (related := np.triu(photos.objects[:, None] == photos.objects, 1)).any():
        print(f"  {(families[:, None] == families)[related].mean():.1%} of true pairs share a family")
    for name, used in (("by family", edges), ("by image", [])):
        values = [photos.run(rows, used, seed)[0].value for seed in range(4 * SEEDS)]
        print(f"  split {name}: accuracy {np.mean(values):.1%}, deviation {np.std(values):.1%}")
    half = np.flatnonzero(next(photos.halves(2)))
    first = photos.split(half, photos.edges(half), 0)
    lost = sum(f.kind == "left_out_of_test" for f in photos.split(rows, edges, 0, first.ledger).findings)
    print(f"  doubling the objects leaves out {lost} of {first.splits.count('test')} test images")


def halved(photos: Photos, halvings: int) -> None:
    results: dict[str, list[tuple[float, ...]]] = {"by family": [], "by image": []}
    for half in photos.halves(halvings):
        rows = np.flatnonzero(half)
        for name, used in (("by family", photos.edges(rows)), ("by image", [])):
            for seed in range(SEEDS):
                said, right = photos.run(rows, used, seed)
                other = right[~half].mean()
                results[name].append(
                    (said.low <= other <= said.high, said.value, said.high - said.low, other)
                )
    for name, each in results.items():
        held, value, width, other = np.mean(each, axis=0)
        print(
            f"  a half, split {name}: says {value:.1%} in an interval {width * 100:.0f} points wide, gets "
            f"{other:.1%} on the other half, which {held:.1%} of {len(each)} intervals hold"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--halvings", type=int, default=20, help="0 to skip them")
    arguments = parser.parse_args()
    for path in arguments.datasets:
        print(path.name)
        whole(each := Photos(path))
        if arguments.halvings:
            halved(each, arguments.halvings)
