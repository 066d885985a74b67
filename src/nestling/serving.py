"""The endpoint's own code, loaded into this process."""

import importlib.util
import os
import sys
from functools import cache
from types import ModuleType

from nestling import bundles

# Under a name of our own, since the caller may well have a `training` package too.
_PACKAGE = "nestling._serving"
_TELEMETRY = "ORT_DISABLE_TELEMETRY"


@cache
def serving(module: str = "__main__") -> ModuleType:
    spec = importlib.util.spec_from_file_location(
        _PACKAGE, bundles.app_root() / "training" / "serving" / "__init__.py"
    )
    assert spec
    sys.modules.setdefault(_PACKAGE, importlib.util.module_from_spec(spec))
    was_set = _TELEMETRY in os.environ
    try:
        return importlib.import_module(f"{_PACKAGE}.{module}")
    finally:
        # The serving code sets it for ONNX Runtime, which has read it by now.
        if not was_set:
            os.environ.pop(_TELEMETRY, None)
