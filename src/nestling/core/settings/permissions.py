"""Which overrides any uploader may give, and which server a token belongs to."""

from collections.abc import Mapping
from typing import Any

from nestling.core.settings.layers import Layer, flatten, merge

# Settings, or whole sections. A new setting is the owner's until it is listed here.
FOR_UPLOADERS = (
    "format",
    "labels",
    "dataset",
    "split.seed",
    "split.validation",
    "model.backbone",
    "model.prefer",
    "model.unknown_rate",
    "training.mode",
    "training.seed",
    "training.label_smoothing",
    "training.unfreeze_blocks",
    "training.epochs",
    "training.patience",
    "training.batch_size",
    "training.learning_rate",
    "training.dropout",
    "training.augment",
    "training.hyperparameters.l2",
    "training.input_mode",
    "training.checkpoint_seconds",
    "training.diagnostics",
    "tracking.run_name",
    "tracking.tags",
)
_SERVER = ("uri", "databricks_host")


def is_for_uploaders(key: str, value: Any) -> bool:
    """Anyone may send less: turning tracking off is allowed, and turning it on is not."""
    is_listed = f"{key}.".startswith(tuple(f"{name}." for name in FOR_UPLOADERS))
    return is_listed or (key == "tracking.enabled" and value is False)


def uploaders_part(layer: Mapping[str, Any], prefix: str = "") -> Layer:
    """The layer without the settings that only an owner may override."""
    kept = {}
    for name, value in layer.items():
        if is_for_uploaders(prefix + name, value):
            kept[name] = value
        elif isinstance(value, dict) and (inner := uploaders_part(value, f"{prefix}{name}.")):
            kept[name] = inner
    return kept


def owners_changes(own: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """The keys that only an owner may change, and that differ between two whole sets of settings."""
    before, after = flatten(own), flatten(asked)
    changed = (key for key in sorted({*before, *after}) if before.get(key) != after.get(key))
    return [key for key in changed if not is_for_uploaders(key, after.get(key))]


def overlay(under: Layer, over: Layer) -> Layer:
    """As `merge`, but a layer that names another MLflow server does not inherit the token."""
    merged = merge(under, over)
    before, given = flatten(under), flatten(over)
    keys = (f"tracking.{name}" for name in _SERVER)
    moved = any(key in given and given[key] != before.get(key, "") for key in keys)
    if moved and "tracking.token_secret" not in given:
        merged["tracking"].pop("token_secret", None)
    return merged
