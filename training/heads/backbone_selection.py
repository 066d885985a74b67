"""Backbone selection: cross-validates each backbone configuration on one sample of images, and keeps one."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.stats import rankdata

from nestling.core.models.backbones import BackboneConfig
from nestling.core.models.selection import BackboneSelection, BackboneTrial, HeadTrial
from nestling.core.settings import Settings
from training.heads.data import FeatureSet
from training.heads.detector import fit_detector
from training.heads.ensemble import Ensemble, fit_ensemble
from training.heads.probe import LinearProbe
from training.heads.selection import CLEAR, NOISE, cross_validate, other_trainers
from training.tasks.task import Labels

Ensembles = Mapping[BackboneConfig, Ensemble]
Sampler = Callable[[BackboneConfig], FeatureSet]

# A balanced run tries a larger input only if its held-out score is under these.
_GOOD_ACCURACY, _GOOD_AUROC = 0.9, 0.98
# Under this share of the way from chance to perfect, what tells the images apart may not be visible yet.
_NEAR_CHANCE = 0.4


class _Trials:
    """The configurations that have been cross-validated on one sample."""

    data: FeatureSet
    """The sample, as the latest of them saw it."""

    def __init__(self, sample: Sampler, settings: Settings, for_detector: bool) -> None:
        self.sample, self._settings, self._for_detector = sample, settings, for_detector
        self.ensembles: dict[BackboneConfig, Ensemble] = {}
        self.scores: dict[BackboneConfig, HeadTrial] = {}

    @property
    def families(self) -> Labels:
        """Of the images that are scored. A detector's synthetic defects are among them."""
        return self.data.families if self._for_detector else self.data.families[self.data.train]

    def run(self, config: BackboneConfig) -> Ensemble:
        print(f"Trying {config}", flush=True)
        self.data, settings = self.sample(config), self._settings
        if self._for_detector:
            result = _try_detector(self.data, config, settings)
        else:
            is_yardstick = settings.model.prefer == "speed" and config == settings.model.backbone_config
            result = _try_heads(self.data, settings, probe_only=is_yardstick or _fixes_l2(settings))
        self.ensembles[config], self.scores[config] = result
        return self.ensembles[config]


def select_backbone(
    configs: Sequence[BackboneConfig],
    sample: Sampler,
    settings: Settings,
    live: BackboneConfig | None = None,
    for_detector: bool = False,
    first_look: Sampler | None = None,
) -> BackboneSelection:
    """`configs` start with the cheapest. `sample` is called at most once for each, and gives the same images.

    So does `first_look`, with fewer images, which settle a preference for speed if the answer is clear.
    For a detector, the labels are 0 for a good part and 1 for a defect.
    """
    prefer, usual = settings.model.prefer, settings.model.backbone_config
    trials = _Trials(first_look if first_look and prefer == "speed" else sample, settings, for_detector)
    if prefer == "speed":
        while not (choice := _for_speed(configs, trials, live, can_wait=trials.sample is not sample)):
            trials = _Trials(sample, settings, for_detector)
    else:
        for config in configs:
            trials.run(config)
            may_stop = prefer == "balanced" and live in (None, *trials.scores)
            if may_stop and not _wants_more_pixels(trials.scores, trials.data.classes):
                break
        choice = _for_accuracy(trials.ensembles, trials.families, live)
    (kept, why), scores, count = choice, trials.scores, len(trials.families)
    tried = [
        BackboneTrial(**dict(scored), **dict(config), cost=config.gflop / usual.gflop, kept=config == kept)
        for config in configs
        if (scored := scores.get(config))
    ]
    images = f"{count:,} images"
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
    return BackboneSelection(prefer=prefer, why=why, tried=tried, images=count)


def _try_heads(data: FeatureSet, settings: Settings, probe_only: bool) -> tuple[Ensemble, HeadTrial]:
    others = {} if probe_only else other_trainers(data, settings.training.seed)
    selected = cross_validate(
        data, {"probe": LinearProbe(data, None, settings.training.label_smoothing), **others}
    )
    ensemble, labels = selected.ensemble, data.labels[data.train]
    if len(data.validation):  # Those images were only to learn from.
        ensemble = fit_ensemble([ensemble.logits[data.train]], labels, data.task)
    scores = data.task.score(ensemble.logits, labels).model_dump()
    return ensemble, HeadTrial(heads=list(selected.trainers), **scores)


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
    configs: Sequence[BackboneConfig], trials: _Trials, live: BackboneConfig | None, can_wait: bool
) -> tuple[BackboneConfig, str] | None:
    """The cheapest configuration that is no worse than a plain probe on the last one, which is the usual.

    If it `can_wait` for a larger sample, it gives None where that might well change the answer.
    """
    *cheaper, usual = configs
    probe, worse = f"the plain probe on {usual}", list[str]()
    reference, families = trials.run(usual), trials.families
    for place, config in enumerate(cheaper):
        gap = trials.run(config).worse_than(reference, families)
        if can_wait and 0 < gap < CLEAR:
            return None
        if live == config and NOISE <= gap < CLEAR:
            return config, f"The live version has {config}, and {probe} was not clearly better."
        # A live configuration stays if the cheaper one does even a little worse.
        if gap <= 0 or (gap < NOISE and live not in configs[place + 1 :]):
            count = len(trials.data.labels)
            more = f", which learnt from {count:,} images," if count > len(families) else ""
            return config, f"With {config} the model{more} was no worse than {probe}, allowing for noise."
        worse.append(str(config))
    return usual, f"With {' and with '.join(worse)} the model was worse than {probe}."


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
