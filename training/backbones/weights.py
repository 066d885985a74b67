"""Finding and reading a backbone's pretrained weights."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from nestling.core.errors import InputError, NestlingError
from training.serving.images import Floats

WEIGHTS_FILE = "model.safetensors"
REPOSITORIES = {
    "dinov2-small": "facebook/dinov2-small",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
}


def locate(name: str, folder: Path | None) -> tuple[Path, str]:
    """The weights file, downloaded unless `folder` is given, and its origin in words."""
    if name not in REPOSITORIES:
        raise InputError(f"There is no backbone called {name}. Choose from {', '.join(REPOSITORIES)}.")
    if folder is None:
        return _download(REPOSITORIES[name])
    if not (folder / WEIGHTS_FILE).is_file():
        raise InputError(
            f"model.weights holds no {WEIGHTS_FILE}. Put the file from {REPOSITORIES[name]} there, "
            "or clear the setting to download it from Hugging Face."
        )
    return folder / WEIGHTS_FILE, "model.weights"


def _download(repository: str) -> tuple[Path, str]:
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # The hub, its HTTP client and the disk share no base class of error.
        raise NestlingError(
            f"Could not download {repository} from Hugging Face. Where jobs have no internet, set "
            f"model.weights to a folder or S3 prefix that holds its {WEIGHTS_FILE}. The cause: {error}"
        ) from error
    return path, f"hf://{repository}@{path.parent.name}"


class Weights:
    """A file's tensors. Each is asked for with its shape, so another network's file is refused by name."""

    def __init__(self, name: str, path: Path) -> None:
        self._remedy = f"Use the {WEIGHTS_FILE} of {REPOSITORIES[name]}, or change model.backbone."
        self._name = name
        try:
            self._tensors = load_file(path)
        except (SafetensorError, TypeError) as error:
            raise InputError(f"{WEIGHTS_FILE} cannot be read: {error}. {self._remedy}") from error

    def take(self, key: str, *shape: int) -> Floats:
        tensor = self._tensors.get(key)
        if tensor is None or tensor.shape != shape:
            raise InputError(
                f"{WEIGHTS_FILE} does not fit {self._name}: it has no {key} of shape {shape}. {self._remedy}"
            )
        return np.asarray(tensor, np.float32)
