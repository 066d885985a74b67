"""What serves the data, the job code and the executions of earlier releases, by the format that needs it.

A run's jobs are run by the code that its plan names, which lies in the bucket and may be of any release. That
code reads `run.json` and `plan.json` and refuses a newer format, so both may gain fields but keep format 1.
"""

import copy
from collections.abc import Mapping
from typing import Any

from nestling.core.errors import InputError
from nestling.core.runs.steps import Step

# --- Job code in the bucket: the modules and options that every release's code has. ---

PREPARE_JOB = "training.jobs.prepare"
PROCESS_JOB = "training.jobs.process"
SPLIT_JOB = "training.jobs.split"
EVALUATE_JOB = "training.jobs.evaluate"
TRACK_JOB = "training.jobs.track"
VERIFY_JOB = "training.serving.verify"
# Verify's option for release.max_probability_change.
MAX_CHANGE_OPTION = "--max-drift"

# --- run.json, format 1: records and executions from before Select and Reprocess were steps. ---

_SELECT_STEPS = ("select", "reprocess")


def with_select_steps(steps: list[Step]) -> list[Step]:
    """Add the two steps to a record that lacks them. If it has a plan, that plan's code has no Select job."""
    names = [step.name for step in steps]
    if "select" in names or "split" not in names:
        return steps
    added = [Step(name=name, status="skipped" if steps[0].settled else "pending") for name in _SELECT_STEPS]
    return steps[: names.index("split")] + added + steps[names.index("split") :]


def skips_select(asked: str, current: Step | None) -> bool:
    """Whether an execution is going from Process straight to Split, as older definitions do."""
    return asked == "split" and current is not None and current.name in _SELECT_STEPS


def plan_afresh(steps: list[Step]) -> None:
    """For a run whose older Split job chose another backbone configuration, and so wrote no dataset.

    That code can only go on with a changed plan. Planned again, the run has today's code, and keeps its
    settings, its splits, its choice and its cached images.
    """
    for step in steps:
        step.reset()


# --- The image cache, recipe 1. ---

# Stored for formats that have since become readable, so those images are tried again.
UNREADABLE_FORMAT = "not an image in JPEG, PNG, WebP, BMP, TIFF or GIF format"
# A shard whose name lacks this prefix had its TIFFs decoded by Pillow, which misreads many layouts. Such
# names are hexadecimal, so they sort first.
TIFFFILE_SHARDS = "t"

# --- Settings, format 1: in settings.toml, overrides, plans, histories and model cards. ---

# From each old name to today's.
RENAMED_SETTINGS = {
    "release.max_drift": "release.max_probability_change",
}


def with_new_names(layer: Mapping[str, Any]) -> dict[str, Any]:
    renamed = copy.deepcopy(dict(layer))
    for old, new in RENAMED_SETTINGS.items():
        table, name = _place(renamed, old)
        if name in table:
            value = table.pop(name)
            if (other := _set_default(renamed, new, value)) != value:
                raise InputError(
                    f"{old} is the old name of {new}, but they are set to {value!r} and {other!r}. "
                    "Give only one of them."
                )
    return renamed


def _place(layer: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The table that would hold a dotted key, or an empty one, and the key's last part."""
    *path, name = key.split(".")
    for part in path:
        layer = inner if isinstance(inner := layer.get(part), dict) else {}
    return layer, name


def _set_default(layer: dict[str, Any], key: str, value: Any) -> Any:
    *path, name = key.split(".")
    for part in path:
        layer = layer.setdefault(part, {})
    return layer.setdefault(name, value)
