"""Backbone selection: cross-validates each backbone configuration on one sample of images, and keeps one."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.stats import rankdata

from nestling.core.models.backbones import BackboneConfig
from nestling.core.models.selection import BackboneSelection, BackboneTrial, HeadTrial
from nestling.core.settings import Settings
from training.heads.data import FeatureSet
from training.heads.detector import fit_detector
from training.heads.ensemble import Ensemble
from training.heads.probe import LinearProbe
from training.heads.selection import CLEAR, NOISE, cross_validate, other_trainers
from training.tasks.task import Labels

Ensembles = Mapping[BackboneConfig, Ensemble]

# A balanced run tries a larger input only if its held-out score is under these.
_GOOD_ACCURACY, _GOOD_AUROC = 0.9, 0.98
# Under this share of the way from chance to perfect, what tells the images apart may not be visible yet.
_NEAR_CHANCE = 0.4


def select_backbone(
    configs: Sequence[BackboneConfig],
    sample: Callable[[BackboneConfig], FeatureSet],
    settings: Settings,
    live: BackboneConfig | None = None,
    for_detector: bool = False,
) -> BackboneSelection:
    """`configs` start with the cheapest. `sample` is called at most once for each, and gives the same images.

    For a detector, its labels are 0 for a good part and 1 for a defect.
    """
    prefer, usual = settings.model.prefer, settings.model.backbone_config
    ensembles, scores = {}, {}
    for config in configs:
        print(f"Trying {config}", flush=True)
        data = sample(config)
        if for_detector:
            ensembles[config], scores[config] = _try_detector(data, config, settings)
        else:
            probe_only = _fixes_l2(settings) or (prefer == "speed" and config == usual)
            ensembles[config], scores[config] = _try_heads(data, settings, probe_only)
        if prefer == "balanced" and live in (None, *scores) and not _wants_more_pixels(scores, data.classes):
            break
    kept, why = (_for_speed if prefer == "speed" else _for_accuracy)(ensembles, data.families, live)
    tried = [
        BackboneTrial(**dict(trial), **dict(config), cost=config.gflop / usual.gflop, kept=config == kept)
        for config, trial in scores.items()
    ]
    images = f"{len(data.labels):,} images"
    if prefer != "balanced":
        why = f"For {prefer}, {len(tried)} backbone configurations were tried on {images}. {why}"
    elif len(tried) > 1:
        why = f"As the images are large, {len(tried)} input sizes were tried on {images}. {why}"
    elif len(configs) > 1:
        why = f"The images are large, but {kept} did well on {images}, so no larger input was tried."
    else:
        why = "The images are large, but the backbone's weights are gone. --force tries larger inputs."
    if for_detector:
        why += f" The AUROC was {' and '.join(f'{1 - t.loss:.3f} with {t.backbone_config}' for t in tried)}."
    return BackboneSelection(prefer=prefer, why=why, tried=tried, images=len(data.labels))


def _try_heads(data: FeatureSet, settings: Settings, probe_only: bool) -> tuple[Ensemble, HeadTrial]:
    others = {} if probe_only else other_trainers(data, settings.training.seed)
    selected = cross_validate(
        data, {"probe": LinearProbe(data, None, settings.training.label_smoothing), **others}
    )
    return selected.ensemble, next(each for each in selected.tried if each.heads == list(selected.trainers))


def _try_detector(data: FeatureSet, config: BackboneConfig, settings: Settings) -> tuple[Ensemble, HeadTrial]:
    """The loss is 1 less the AUROC. Each image's part in it gives the standard error of DeLong's test."""
    bad = data.labels > 0
    detector = fit_detector(data, data.all[~bad], config, settings.model.unknown_rate, settings.training.seed)
    ranks, losses = rankdata(detector.scores), np.zeros(len(bad), np.float32)
    for own in (bad, ~bad):
        others_below = (ranks[own] - rankdata(detector.scores[own])) / np.sum(~own)
        misordered = np.where(bad[own], 1 - others_below, others_below)
        losses[own] = (misordered - misordered.mean() / 2) / own.sum()
    logits = np.c_[np.zeros(len(bad), np.float32), detector.logits(detector.scores)]
    scores = data.task.score(logits, data.labels).model_dump() | {"loss": max(float(losses.sum()), 0)}
    return Ensemble([1], np.zeros(2, np.float32), logits, losses), HeadTrial(heads=["memory"], **scores)


def _wants_more_pixels(trials: Mapping[BackboneConfig, HeadTrial], classes: int) -> bool:
    """Whether the score is poor, and either more pixels have helped so far or too little shows to tell."""
    best, last = min(trials.values(), key=lambda trial: trial.loss), list(trials)[-1]
    if best.heads == ["memory"]:
        score, good, chance = 1 - best.loss, _GOOD_AUROC, 1 / 2
    else:
        score = best.mean_average_precision or best.balanced_accuracy
        good, chance = _GOOD_ACCURACY, 1 / classes
    # An input of the usual area in other proportions says nothing of what more pixels would do.
    has_helped = best is trials[last] or round(last.area) == 1
    return score < good and (has_helped or score < chance + _NEAR_CHANCE * (1 - chance))


def _fixes_l2(settings: Settings) -> bool:
    training, tuning = settings.training, settings.tuning
    return "l2" in training.hyperparameters or (tuning.trials > 1 and "l2" in tuning.space(training))


def _for_speed(
    ensembles: Ensembles, families: Labels, live: BackboneConfig | None
) -> tuple[BackboneConfig, str]:
    """The small image size, unless it is worse than a plain probe at the usual size."""
    cheap, usual = ensembles
    gap, probe = (
        ensembles[cheap].worse_than(ensembles[usual], families),
        f"the plain probe at {usual.size} px",
    )
    if live == usual and 0 < gap < NOISE:
        return usual, f"The live version has {usual.size} px, and {cheap.size} px did a little worse."
    if gap < NOISE:
        return cheap, f"At {cheap.size} px the model was no worse than {probe}, allowing for noise."
    if live == cheap and gap < CLEAR:
        return cheap, f"The live version has {cheap.size} px, and {probe} was not clearly better."
    return usual, f"At {cheap.size} px the model was worse than {probe}."


def _for_accuracy(
    ensembles: Ensembles, families: Labels, live: BackboneConfig | None
) -> tuple[BackboneConfig, str]:
    """The cheapest configuration within one standard error of the best."""
    best = min(ensembles, key=lambda config: ensembles[config].loss)
    gaps = {config: each.worse_than(ensembles[best], families) for config, each in ensembles.items()}
    cheapest = next(config for config, gap in gaps.items() if gap < NOISE)
    if live and live != cheapest and gaps[live] < CLEAR:
        return live, f"The live version has {live}, and no other was clearly better."
    if cheapest == best:
        return best, f"The best was {best}."
    return cheapest, f"The best was {best}, but {cheapest} is cheaper, and the difference was within noise."
