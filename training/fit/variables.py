"""Script mode copies hyperparameters into variables too, where no shell takes their quotes off."""

import json
import os
from typing import Any

from nestling.core.hyperparameters import unquote


def unquote_hyperparameters() -> None:
    for name, value in os.environ.items():
        if name.startswith("SM_HP_"):
            os.environ[name] = unquote(value)
        elif name in ("SM_HPS", "SM_USER_ARGS", "SM_TRAINING_ENV"):
            os.environ[name] = json.dumps(_unquoted(json.loads(value)))


def _unquoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _unquoted(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_unquoted, value))
    return unquote(value) if isinstance(value, str) else value
