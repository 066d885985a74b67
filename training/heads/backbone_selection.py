"""Backbone selection: cross-validates each backbone configuration on one sample of images, and keeps one."""

from collections.abc import Callable, Mapping, Sequence

from nestling.core.models.backbones import BackboneConfig
from nestling.core.models.selection import BackboneSelection, BackboneTrial
from nestling.core.settings import Settings
from training.heads.data import FeatureSet
from training.heads.ensemble import Ensemble
from training.heads.probe import LinearProbe
from training.heads.selection import CLEAR, NOISE, cross_validate, other_trainers
from training.tasks.task import Labels

Ensembles = Mapping[BackboneConfig, Ensemble]


def select_backbone(
    configs: Sequence[BackboneConfig],
    sample: Callable[[BackboneConfig], FeatureSet],
    settings: Settings,
    live: BackboneConfig | None = None,
) -> BackboneSelection:
    """`configs` start with the cheapest. `sample` is called once for each, and gives the same images."""
    prefer, usual, training = settings.model.prefer, settings.model.backbone_config, settings.training
    ensembles, scores = {}, {}
    for config in configs:
        print(f"Trying {config}", flush=True)
        data = sample(config)
        probe_only = _fixes_l2(settings) or (prefer == "speed" and config == usual)
        others = {} if probe_only else other_trainers(data, training.seed)
        selected = cross_validate(
            data, {"probe": LinearProbe(data, None, training.label_smoothing), **others}
        )
        ensembles[config] = selected.ensemble
        scores[config] = next(each for each in selected.tried if each.heads == list(selected.trainers))
    kept, why = (_for_speed if prefer == "speed" else _for_accuracy)(ensembles, data.families, live)
    tried = [
        BackboneTrial(**dict(trial), **dict(config), cost=config.gflop / usual.gflop, kept=config == kept)
        for config, trial in scores.items()
    ]
    why = (
        f"For {prefer}, {len(tried)} backbone configurations were tried on {len(data.labels):,} images. {why}"
    )
    return BackboneSelection(prefer=prefer, why=why, tried=tried, images=len(data.labels))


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
