"""Model selection: cross-validates the heads and their ensembles, and keeps one.

It follows the one-standard-error rule, and reads the train and validation splits alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from nestling.analysis.arrays import Floats, Indices
from nestling.core.models.selection import HeadName, HeadTrial, ModelSelection, describe_heads
from nestling.core.tasks.task import TASKS
from nestling.serving.outputs import FEATURES
from training.diagnostics.history import TrainingHistory
from training.heads.data import FeatureSet
from training.heads.ensemble import Ensemble, fit_ensemble
from training.heads.lda import ShrinkageLDA
from training.heads.linear import LinearHead
from training.heads.patch import MIN_STEPS, PatchClassifier, steps_for
from training.heads.probe import CURVE_ROWS, LinearProbe
from training.heads.ridge import MultiLayerRidge
from training.heads.trainer import HeadTrainer
from training.tasks.task import Labels

# Heads are compared on this many images at most, or on those that have patches.
MAX_IMAGES = 6000
# In standard errors. A smaller difference in loss is noise, and a larger one is clear.
NOISE, CLEAR = 1.0, 2.0
# A short trial understates what a head can do, so it need gain only this much.
_PROMISING = NOISE / 4
# In images times classes.
_SMALL = 100_000
# A model has one head at most on each of the backbone's outputs.
_ON_THE_EMBEDDING = {"probe", "means"}

HeadNames = tuple[HeadName, ...]


@dataclass(frozen=True)
class SelectedHeads:
    trainers: Mapping[HeadName, HeadTrainer]
    ensemble: Ensemble
    rows: Indices
    """Those that the ensemble's held-out logits are for."""
    why: str
    tried: list[HeadTrial]

    @property
    def strengths(self) -> dict[HeadName, float]:
        return {name: each.strength for name, each in self.trainers.items() if each.strength is not None}

    def fit(self, rows: Indices) -> list[LinearHead]:
        """The heads, with the ensemble's weights and bias folded in."""
        pairs = zip(self.trainers.values(), self.ensemble.weights, strict=True)
        first, *others = (trainer.fit(rows).scaled(weight) for trainer, weight in pairs)
        return [first.scaled(1, self.ensemble.bias), *others]

    def reweighted(self, data: FeatureSet) -> Self:
        """With the ensemble fitted on the validation split, if the heads were compared on only a sample.

        Heads that were fitted on a sample say little of how confident the whole split makes them.
        """
        if len(self.rows) == len(data.all):
            return self
        rows = (data.with_patches(data.validation) if "patches" in self.trainers else data.validation)[
            :CURVE_ROWS
        ]
        if len(data.task.classes_present(data.labels[rows])) < data.classes:
            return self
        logits = [data.logits([trainer.fit(data.train)], rows) for trainer in self.trainers.values()]
        return replace(self, rows=rows, ensemble=fit_ensemble(logits, data.labels[rows], data.task))


def select_heads(
    data: FeatureSet, probe: LinearProbe, seed: int = 0, live: HeadNames = ()
) -> tuple[SelectedHeads, TrainingHistory]:
    """The heads to keep, and the probe's learning curves. A probe with a fixed `l2` is the only one tried."""
    searching = probe.l2 is None
    selected = cross_validate(
        data, {"probe": probe, **(other_trainers(data, seed) if searching else {})}, live
    )
    if searching and len(selected.rows) < len(data.all):
        # More images want less regularisation than a sample does, and their validation split can choose it.
        probe.l2 = None
    return selected, probe.learning_curves()


def keep_heads(
    data: FeatureSet, probe: LinearProbe, seed: int, kept: ModelSelection
) -> tuple[SelectedHeads, TrainingHistory] | None:
    """As `select_heads`, with an earlier recipe's heads and strengths. None if the data rules one out."""
    strengths = kept.strengths or {}
    offered = {"probe": probe, **other_trainers(data, seed, strengths)}
    if not (kept.heads and offered.keys() >= set(kept.heads)):
        return None
    probe.l2 = strengths.get("probe")
    trainers = {name: offered[name] for name in kept.heads}
    selected = cross_validate(data, trainers, only=tuple(trainers))
    return replace(selected, why=kept.why), probe.learning_curves()


def other_trainers(
    data: FeatureSet, seed: int, strengths: Mapping[HeadName, float] = {}
) -> dict[HeadName, HeadTrainer]:
    """Those beside the probe that the task and the backbone's outputs allow, under their stored names."""
    trainers: dict[HeadName, HeadTrainer] = {}
    # On a sample of a larger set, LDA would win by an advantage that the whole set does not give it.
    if TASKS[data.task.name].exclusive_classes and len(data.all) <= MAX_IMAGES:
        trainers["means"] = ShrinkageLDA(data, strengths.get("means"))
    if FEATURES in data.vectors:
        trainers["blocks"] = MultiLayerRidge(data, strengths.get("blocks"))
    if len(np.unique(data.families[data.with_patches(data.train)])) > 1:
        trainers["patches"] = PatchClassifier(data, seed)
    return trainers


def cross_validate(
    data: FeatureSet, trainers: Mapping[HeadName, HeadTrainer], live: HeadNames = (), only: HeadNames = ()
) -> SelectedHeads:
    """Scores every ensemble of `trainers`, which start with the simplest, or `only` one.

    `live` are the live version's heads.
    """
    rows = (
        data.with_patches(data.all) if "patches" in trainers else data.stratified_sample(data.all, MAX_IMAGES)
    )
    labels, families, logits = data.labels[rows], data.families[rows], dict[HeadName, Floats]()
    # The patch head costs more than all the others together, so it must first show promise in a short trial.
    on_trial = "patches" in trainers and "patches" not in (*live, *only) and steps_for(len(rows)) > MIN_STEPS

    def fit_ensembles() -> dict[HeadNames, Ensemble]:
        return {
            names: fit_ensemble([logits[name] for name in names], labels, data.task)
            for count in range(1, len(trainers) + 1)
            for names in combinations(trainers, count)
            if not _ON_THE_EMBEDDING.issubset(names) and only in ((), names)
        }

    # NumPy and SciPy each have threads for BLAS, which spin on each other's cores between small products.
    with threadpool_limits(1 if len(rows) * data.classes < _SMALL else None, "blas"):
        for name, trainer in trainers.items():
            print(f"Trying {describe_heads([name])}", flush=True)
            if on_trial and isinstance(trainer, PatchClassifier):
                logits[name] = trainer.out_of_fold(rows, rough=True)
            else:
                logits[name] = trainer.out_of_fold(rows)
        eligible = ensembles = fit_ensembles()
        if on_trial:
            eligible = {names: each for names, each in ensembles.items() if "patches" not in names}
            without, best = (
                min(among.values(), key=lambda each: each.loss) for among in (eligible, ensembles)
            )
            if without.worse_than(best, families) > _PROMISING:
                logits["patches"] = trainers["patches"].out_of_fold(rows)
                eligible = ensembles = fit_ensembles()
    tried = [
        HeadTrial(heads=list(names), **data.task.score(each.logits, labels).model_dump())
        for names, each in ensembles.items()
    ]
    kept, why = _simplest_within_noise(eligible, families, live)
    if eligible is not ensembles:
        why += " The head on each patch added nothing in a short trial, which its scores are from."
    return SelectedHeads({name: trainers[name] for name in kept}, ensembles[kept], rows, why, tried)


def _simplest_within_noise(
    ensembles: Mapping[HeadNames, Ensemble], families: Labels, live: HeadNames
) -> tuple[HeadNames, str]:
    """By loss, since accuracy on a few hundred images moves in steps too coarse to choose by."""
    best, first = min(ensembles, key=lambda names: ensembles[names].loss), next(iter(ensembles))
    if len(ensembles) == 1:
        return best, "Nothing else was tried."
    gaps = {names: each.worse_than(ensembles[best], families) for names, each in ensembles.items()}
    close = [names for names, gap in gaps.items() if gap < NOISE]
    simplest = min(close, key=lambda names: (len(names), names != first, ensembles[names].loss))
    if live in ensembles and live != simplest and gaps[live] < CLEAR:
        return live, "The live version has the same heads, and no others were clearly better."
    if simplest == best:
        return best, f"It did best of the {len(ensembles)} that were tried on held-out images."
    beaten = describe_heads(list(best))
    return simplest, f"It is simpler than the best, {beaten}, and the difference was within noise."
