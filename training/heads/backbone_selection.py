"""Compares passes through a backbone out of fold, on one sample of train and validation, and keeps one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nestling.core.models.backbones import Recipe
from nestling.core.models.selection import BackboneSelection, BackboneTrial
from nestling.core.settings import Settings
from training.data.examples import Labels
from training.heads.data import Data
from training.heads.ensemble import Blend
from training.heads.probe import Probe
from training.heads.selection import CLEAR, NOISE, choose, other_heads


def choose_pass(
    recipes: Sequence[Recipe],
    sample: Callable[[Recipe], Data],
    settings: Settings,
    live: Recipe | None = None,
) -> BackboneSelection:
    """`recipes` start with the cheapest. `sample` gives the same images for each, and is asked once."""
    prefer, usual, training = settings.model.prefer, settings.model.recipe, settings.training
    blends: dict[Recipe, Blend] = {}
    rows: dict[Recipe, dict[str, Any]] = {}
    for recipe in recipes:
        print(f"Trying {recipe}", flush=True)
        data = sample(recipe)
        plain = _asks_for_the_probe(settings) or (prefer == "speed" and recipe == usual)
        others = {} if plain else other_heads(data, training.seed)
        chosen = choose(data, {"probe": Probe(data, None, training.label_smoothing, None), **others})
        blends[recipe], heads = chosen.blend, list(chosen.candidates)
        rows[recipe] = next(each for each in chosen.tried if each.heads == heads).model_dump()
    kept, why = (_for_speed if prefer == "speed" else _for_accuracy)(blends, data.families, live)
    tried = [
        BackboneTrial(**row, **recipe.model_dump(), cost=recipe.gflop / usual.gflop, kept=recipe == kept)
        for recipe, row in rows.items()
    ]
    why = f"For {prefer}, {len(tried)} passes were tried on {len(data.labels):,} images. {why}"
    return BackboneSelection(prefer=prefer, why=why, tried=tried, images=len(data.labels))


def _asks_for_the_probe(settings: Settings) -> bool:
    training, tuning = settings.training, settings.tuning
    return "l2" in training.hyperparameters or (tuning.trials > 1 and "l2" in tuning.space(training))


def _for_speed(blends: Mapping[Recipe, Blend], families: Labels, live: Recipe | None) -> tuple[Recipe, str]:
    cheap, usual = blends
    gap, probe = blends[cheap].worse_than(blends[usual], families), f"the plain probe at {usual.size} px"
    if live == usual and 0 < gap < NOISE:
        return usual, f"The live version has {usual.size} px, and {cheap.size} px did a little worse."
    if gap < NOISE:
        return cheap, f"At {cheap.size} px the model was no worse than {probe}, allowing for noise."
    if live == cheap and gap < CLEAR:
        return cheap, f"The live version has {cheap.size} px, and {probe} was not clearly better."
    return usual, f"At {cheap.size} px the model was worse than {probe}."


def _for_accuracy(
    blends: Mapping[Recipe, Blend], families: Labels, live: Recipe | None
) -> tuple[Recipe, str]:
    best = min(blends, key=lambda recipe: blends[recipe].loss)
    gaps = {recipe: each.worse_than(blends[best], families) for recipe, each in blends.items()}
    cheapest = next(recipe for recipe, gap in gaps.items() if gap < NOISE)
    if live and live != cheapest and gaps[live] < CLEAR:
        return live, f"The live version has {live}, and no other was clearly better."
    if cheapest == best:
        return best, f"The best was {best}."
    return cheapest, f"The best was {best}, but {cheapest} is cheaper, and the difference was within noise."
