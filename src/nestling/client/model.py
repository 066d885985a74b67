"""An exported model, run in this process by the endpoint's own code."""

import importlib.util
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from nestling import bundles
from nestling.client.arguments import PathLike
from nestling.client.predictions import Images, Predictions, ask_each, gather
from nestling.core.errors import InputError, NotFoundError

# Under a name of our own, since the caller may well have a `training` package too.
_PACKAGE = "nestling._serving"
_TELEMETRY = "ORT_DISABLE_TELEMETRY"


class Model:
    """Any number of threads may share one."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        if not self.folder.is_dir():
            raise NotFoundError(f"{self.folder} is not a folder. Name one that `export` wrote.")
        try:
            self._classifier = _serving().Classifier.load(self.folder)
        except _serving().ModelError as error:
            raise InputError(f"{self.folder}: {error}") from error
        self.classes: list[str] = list(self._classifier.card.classes)

    def predict(self, images: Images) -> Predictions:
        """Answer as the endpoint would, but with no `version`."""
        return ask_each(gather(images), self._ask, at_once=os.cpu_count() or 1)

    def __repr__(self) -> str:
        return f"Model({str(self.folder)!r})"

    def _ask(self, image: bytes) -> dict[str, Any]:
        try:
            prediction = _serving().classify(self._classifier, image)
        except (_serving().ImageError, _serving().ModelError) as error:
            raise InputError(str(error)) from error
        return {"version": None, "compiler": self._classifier.compiler, "predictions": [prediction]}


def load(folder: PathLike) -> Model:
    """Open a folder that `export` wrote. It needs no stack, and runs none of the folder's own code."""
    return Model(folder)


@cache
def _serving() -> ModuleType:
    spec = importlib.util.spec_from_file_location(
        _PACKAGE, bundles.app_root() / "training" / "serving" / "__init__.py"
    )
    assert spec
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    was_set = _TELEMETRY in os.environ
    try:
        return importlib.import_module(f"{_PACKAGE}.__main__")
    finally:
        # The serving code sets it for ONNX Runtime, which has read it by now.
        if not was_set:
            os.environ.pop(_TELEMETRY, None)
