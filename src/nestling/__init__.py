"""Upload labelled images; get a trained, checked, approved and served classifier.

`connect()` reaches a stack, and `load()` runs an exported model in this process.
"""

# Each name is imported on first use. That keeps `import nestling` quick, and lets functions and jobs carry
# this file without the client.
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nestling.client.connection import Connection, connect
    from nestling.client.model import Model, load
    from nestling.client.predictions import Prediction, Predictions
    from nestling.client.project import Project
    from nestling.core.errors import ConflictError, InputError, NestlingError, NotFoundError, StackError
    from nestling.core.results import Result
    from nestling.pipeline.review.views import Run, Version

__all__ = [
    "ConflictError",
    "Connection",
    "InputError",
    "Model",
    "NestlingError",
    "NotFoundError",
    "Prediction",
    "Predictions",
    "Project",
    "Result",
    "Run",
    "StackError",
    "Version",
    "connect",
    "load",
]

_EXPORTS = {
    "client.connection": ("Connection", "connect"),
    "client.model": ("Model", "load"),
    "client.predictions": ("Prediction", "Predictions"),
    "client.project": ("Project",),
    "core.results": ("Result",),
    "pipeline.review.views": ("Run", "Version"),
    "core.errors": ("ConflictError", "InputError", "NestlingError", "NotFoundError", "StackError"),
}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
