"""Finding and reading a backbone's pretrained weights."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from nestling.core.errors import InputError, NestlingError
from nestling.core.models.backbones import STUDENT, WEIGHTS_FILE, BackboneSpec, backbone_named
from nestling.core.storage.layout import STUDENT_WEIGHTS
from nestling.serving.images import Floats

STUDENT_REMEDY = f"put its {WEIGHTS_FILE} at {STUDENT_WEIGHTS} in the stack's bucket"


def locate(name: str, folder: Path | None) -> tuple[Path, str]:
    """The weights file, downloaded unless `folder` is given, and its origin in words."""
    backbone = backbone_named(name)
    if folder is None:
        remedy = f"set model.weights to a folder or S3 prefix that holds its {WEIGHTS_FILE}"
        return _download(backbone, remedy), f"hf://{backbone.repository}@{backbone.revision}"
    if not (folder / WEIGHTS_FILE).is_file():
        raise InputError(
            f"model.weights holds no {WEIGHTS_FILE}. Put the file from {backbone.repository} there, "
            "or clear the setting to download it from Hugging Face."
        )
    return folder / WEIGHTS_FILE, "model.weights"


def download_student() -> Path:
    return _download(backbone_named(STUDENT), STUDENT_REMEDY)


def _download(backbone: BackboneSpec, remedy: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(backbone.repository, WEIGHTS_FILE, revision=backbone.revision))
    except Exception as error:  # The hub, its HTTP client and the disk share no base class of error.
        raise NestlingError(
            f"Could not download {backbone.repository} from Hugging Face. Where jobs have no internet, "
            f"{remedy}. The cause: {error}"
        ) from error


class Weights:
    """A file's tensors. Each is asked for with its shape, so another network's file is refused by name."""

    def __init__(self, name: str, path: Path) -> None:
        self._remedy = (
            f"Use the {WEIGHTS_FILE} of {backbone_named(name).repository}, or change model.backbone."
        )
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
