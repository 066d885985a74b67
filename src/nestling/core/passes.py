"""The passes through a backbone that `model.prefer` has a run compare, on what, and at what cost."""

from collections.abc import Collection

from nestling.core.patches import even_sample
from nestling.core.recipes import SIZE, Recipe
from nestling.core.rows import Row
from nestling.core.settings import Settings

LARGER = "dinov2-base"
# The sample's size does not follow the dataset's, or old images would join it and a retrain pay for them.
PER_CLASS, FEWEST, MOST = 15, 240, 750


def passes_for(settings: Settings) -> list[Recipe]:
    """From the cheapest, or none if there is no choice. Only the layers know that a backbone was named."""
    model, usual = settings.model, settings.model.recipe
    if model.prefer == "balanced" or settings.training.entry_point:
        return []
    if model.prefer == "speed":
        return [Recipe(backbone=usual.backbone, size=SIZE // 2), usual]
    named = "backbone" in model.model_fields_set or model.weights
    larger = [] if named else [Recipe(backbone=LARGER)]
    return [usual, *larger, Recipe(backbone=usual.backbone, size=SIZE * 2)]


def sample_size(rows: Collection[Row]) -> int:
    classes = {label for row in rows for label in row.labels}
    return min(max(PER_CLASS * len(classes), FEWEST), MOST, len(rows))


def pass_sample(rows: Collection[Row]) -> set[str]:
    """The URIs that the passes are compared on. `rows` are those of train and validation."""
    return even_sample(rows, sample_size(rows))


def forecast(settings: Settings, passes: Collection[Recipe], first: Recipe, rows: Collection[Row]) -> str:
    """`first` is the pass that every image takes before the split."""
    others, sample = [recipe for recipe in passes if recipe != first], sample_size(rows)
    least = len(rows) * first.gflop + sample * sum(recipe.gflop for recipe in others)
    most = least + (len(rows) - sample) * max(recipe.gflop for recipe in others)
    balanced = len(rows) * settings.model.recipe.gflop
    more = f", or up to {most / balanced:.1f} times if another pass wins" if sample < len(rows) else ""
    return (
        f"As model.prefer is {settings.model.prefer}, the {len(rows):,} images go through {first}, and up to "
        f"{sample:,} of them through {' and '.join(map(str, others))} too. That takes about "
        f"{least / balanced:.1f} times as long as a balanced run's pass{more}. Cached images cost nothing."
    )
