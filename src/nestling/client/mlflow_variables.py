"""MLflow's own environment variables, as settings for one run."""

import io
import json
import os
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values

from nestling.core.errors import InputError
from nestling.core.settings import Layer, check_layer

_TEXTS = {"MLFLOW_EXPERIMENT_NAME": "experiment", "MLFLOW_RUN_ID": "run_id", "MLFLOW_NESTED_RUN": "nested"}
_SQLITE = "sqlite:///"


def mlflow_overrides(environment: Mapping[str, str] = os.environ, dotenv: Path = Path(".env")) -> Layer:
    """The shell wins over the file. Merge it beneath --settings and --set, which win over both."""
    text = dotenv.read_text(encoding="utf-8-sig", errors="replace") if dotenv.is_file() else ""
    from_file = dotenv_values(stream=io.StringIO(text))
    given = {name: value for name, value in {**from_file, **environment}.items() if value}
    tracking: Layer = {setting: given[name] for name, setting in _TEXTS.items() if name in given}
    if uri := given.get("MLFLOW_TRACKING_URI"):
        tracking["uri"] = _absolute(uri)
    if tags := given.get("MLFLOW_TAGS"):
        tracking["tags"] = _tags(tags)
    layer = {"tracking": tracking} if tracking else {}
    check_layer(layer, "The MLFLOW_ variables")
    return layer


def _absolute(uri: str) -> str:
    """Jobs run in another folder."""
    if uri.startswith(_SQLITE):
        return f"{_SQLITE}{Path(uri.removeprefix(_SQLITE)).absolute()}"
    if "://" in uri or uri.startswith(("arn:", "databricks")):
        return uri
    return Path(uri.removeprefix("file:")).expanduser().absolute().as_uri()


def _tags(text: str) -> dict[str, str]:
    try:
        return {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in json.loads(text).items()
        }
    except (ValueError, AttributeError) as error:
        raise InputError(
            f'MLFLOW_TAGS must be a JSON object, such as {{"team": "vision"}}. It is {text!r:.100}.'
        ) from error
