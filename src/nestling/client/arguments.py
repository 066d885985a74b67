"""Reading the arguments that methods share, and MLflow's variables. All are checked before a stack starts."""

import io
import json
import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic_core import PydanticSerializationError, to_jsonable_python

from nestling.core.errors import InputError
from nestling.core.labels.locating import IMAGE_SUFFIXES, looks_like_image, walk
from nestling.core.settings import Layer, check_layer, flatten, merge, nested, parse_toml

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, Any] | PathLike | None
"""Settings under dotted keys, in nested tables, or in the TOML file at a path."""
Images = PathLike | bytes | Iterable[PathLike | bytes]
"""Image files, folders of them, or images' bytes: one, or several."""
_MLFLOW_SETTINGS = {
    "MLFLOW_EXPERIMENT_NAME": "experiment",
    "MLFLOW_RUN_ID": "run_id",
    "MLFLOW_NESTED_RUN": "nested",
}
_SQLITE = "sqlite:///"


def read_settings(given: Overrides) -> Layer:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        layer, where = merge(*(_nested(str(key), value) for key, value in given.items())), "settings"
    else:
        layer, where = read_toml(Path(given)), os.fspath(given)
    check_layer(layer, where)
    return layer


def read_toml(file: Path) -> Layer:
    try:
        return parse_toml(file.read_bytes(), str(file))
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}. Check the path.") from error


def _nested(key: str, value: Any) -> Layer:
    """Only the outermost key is split, since the name of a class or a tag within a table may hold a dot."""
    try:
        value = to_jsonable_python(value)
    except PydanticSerializationError as error:
        raise InputError(
            f"settings: {key} cannot be {value!r}. Use text, numbers, lists or dicts."
        ) from error
    layer = nested(key, value)
    for name, item in flatten(layer).items():
        if item is None:
            raise InputError(f"settings: {name} cannot be None. Leave it out to keep it as it is.")
    return layer


def version_number(number: int | None) -> int:
    """It may be None, so that `run.version` can be passed as it is."""
    if number is None:
        raise InputError(
            "The version is None. A run has one only once it is registered: see its status and reasons."
        )
    if not isinstance(number, Integral):
        raise InputError(f"A version is a number, and {number!r} is not. `nestling versions` lists them.")
    return number


def empty_folder(path: PathLike) -> Path:
    folder = Path(path)
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a new folder.")
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty, and nothing in it is overwritten. Name a new folder.")
    return folder


def find_images(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        found = [path.joinpath(*parts) for parts in walk(path) if looks_like_image(parts[-1])]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}. Check the path.") from error
    if not found:
        raise InputError(f"{path} holds no file that ends in {', '.join(IMAGE_SUFFIXES)}.")
    return found


def collect_images(images: Images) -> list[Path | bytes]:
    found: list[Path | bytes] = []
    for image in images if isinstance(images, Iterable) and not isinstance(images, str | bytes) else [images]:
        if not isinstance(image, str | bytes | os.PathLike):
            raise InputError(f"{type(image).__name__} is not an image here. Give a path, or a file's bytes.")
        found += [image] if isinstance(image, bytes) else find_images(Path(image))
    if not found:
        raise InputError("There are no images to ask about. Give at least one.")
    return found


def with_mlflow_variables(settings: Layer) -> Layer:
    """A run's settings, laid over MLflow's variables. A variable never chooses where a token goes."""
    variables = mlflow_overrides()
    ours, uri = settings.get("tracking", {}), variables.get("tracking", {}).get("uri")
    if uri and ours.get("token_secret") and "uri" not in ours:
        raise InputError(
            f"MLFLOW_TRACKING_URI, in the shell or in .env, would send tracking.token_secret to {uri}. "
            "Give tracking.uri together with the token, or unset the variable."
        )
    return merge(variables, settings)


def mlflow_overrides(environment: Mapping[str, str] = os.environ, dotenv: Path = Path(".env")) -> Layer:
    """MLflow's variables as settings for one run. The shell wins over the file, and a run's own over both."""
    text = dotenv.read_text(encoding="utf-8-sig", errors="replace") if dotenv.is_file() else ""
    from_file = dotenv_values(stream=io.StringIO(text))
    given = {name: value for name, value in {**from_file, **environment}.items() if value}
    tracking: Layer = {setting: given[name] for name, setting in _MLFLOW_SETTINGS.items() if name in given}
    if uri := given.get("MLFLOW_TRACKING_URI"):
        tracking["uri"] = _absolute_uri(uri)
    if tags := given.get("MLFLOW_TAGS"):
        tracking["tags"] = _mlflow_tags(tags)
    layer = {"tracking": tracking} if tracking else {}
    check_layer(layer, "The MLFLOW_ variables")
    return layer


def _absolute_uri(uri: str) -> str:
    """Jobs run in another folder."""
    if uri.startswith(_SQLITE):
        return f"{_SQLITE}{Path(uri.removeprefix(_SQLITE)).absolute()}"
    if "://" in uri or uri.startswith(("arn:", "databricks")):
        return uri
    return Path(uri.removeprefix("file:")).expanduser().absolute().as_uri()


def _mlflow_tags(text: str) -> dict[str, str]:
    try:
        return {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in json.loads(text).items()
        }
    except (ValueError, AttributeError) as error:
        raise InputError(
            f'MLFLOW_TAGS must be a JSON object, such as {{"team": "vision"}}. It is {text!r:.100}.'
        ) from error
