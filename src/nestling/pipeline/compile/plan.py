"""Deciding what to do with an attached model, and refusing what cannot work before any job is paid for."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nestling.core.errors import InputError
from nestling.core.models.neo import Target
from nestling.core.settings import Layer, Settings, flatten, merge, resolve

if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef

MODEL_FILE, CARD_FILE = "model.onnx", "model.json"
_ENDPOINT_SETTINGS = ("instance_type", "instances", "serverless_memory_mb", "serverless_concurrency")


@dataclass(frozen=True)
class Hosting:
    """With neither `ours` nor `image`, the image is the one that Neo names."""

    ours: bool
    image: str | None = None

    def container(self, artifact: str, neo_image: str | None) -> "ContainerDefinitionTypeDef":
        """For an image other than ours, which finds the user's own handler inside the artifact."""
        if not (image := self.image or neo_image):
            raise InputError(f"The compiler named no image to serve {artifact} with. Add --image.")
        handler = {"SAGEMAKER_PROGRAM": "inference.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}
        return {"Image": image, "ModelDataUrl": artifact, "Environment": handler}


def settings_for(target: Target | None, overrides: Layer) -> Settings:
    for key in flatten(overrides):
        section, _, name = key.partition(".")
        if key == "release.target" or not (
            section == "release" or (name in _ENDPOINT_SETTINGS and section == "endpoint")
        ):
            raise InputError(
                f"{key} does nothing here. Besides --target, --set takes the release settings, "
                f"and endpoint's {', '.join(_ENDPOINT_SETTINGS)}."
            )
    fitting = target and target.instance_type
    settings = resolve(merge({"endpoint": {"instance_type": fitting}} if fitting else {}, overrides))
    if fitting and settings.endpoint.instance_type.split(".")[1] != fitting.split(".")[1]:
        raise InputError(
            f"endpoint.instance_type is {settings.endpoint.instance_type}, and the model is compiled for "
            f"another processor. Use {fitting} or a larger one, or change --target."
        )
    return settings


def hosting_for(framework: str, files: list[str], target: Target | None, image: str | None) -> Hosting:
    if target and not target.instance_type:
        raise InputError(f"SageMaker hosts nothing for {target.name}. Leave out --deploy, and add -o FILE.")
    if image or (target and framework != "onnx"):
        return Hosting(ours=False, image=image)
    if framework != "onnx":
        raise InputError(f"nestling serves only ONNX. Add --image, naming an image that serves {framework}.")
    if not {MODEL_FILE, CARD_FILE} <= set(files):
        raise InputError(
            f"To serve a model, nestling needs {MODEL_FILE}, and a {CARD_FILE} with its classes and "
            "preprocessing. Add that, or leave out --deploy, or serve it yourself with --image."
        )
    if target and target.family != "CPU":
        raise InputError(
            f"nestling's serving code runs on x86 processors, and {target.name} is a {target.family} target. "
            "Use --target ml_c5, or serve it yourself with --image."
        )
    return Hosting(ours=True)
