"""The checks on settings that need SageMaker's own lists, or the stack."""

import difflib

from nestling.core.errors import InputError
from nestling.core.settings import Settings
from nestling.core.settings.schema import EndpointSettings
from nestling.pipeline.services import Services


def check_settings(services: Services, settings: Settings) -> None:
    """Otherwise a slip in a later job's instance type would show only after earlier jobs were paid for."""
    for section in ("processing", "evaluation", "release"):
        instance_type = getattr(settings, section).instance_type
        _check_listed(services, f"{section}.instance_type", instance_type, "ProcessingInstanceType")
    _check_listed(services, "training.instance_type", settings.training.instance_type, "TrainingInstanceType")
    if settings.release.target != "none":
        _check_listed(services, "release.target", settings.release.target, "TargetDevice")
    check_endpoint(services, settings.endpoint)
    _check_student(settings)


def _check_student(settings: Settings) -> None:
    training = settings.training
    if settings.model.prefer != "size":
        return
    if training.entry_point:
        problem = "training.entry_point, since your script trains a model of its own"
    elif training.mode == "finetune":
        problem = 'training.mode = "finetune". A student is always fine-tuned, and its teacher never is'
    else:
        return
    raise InputError(f'model.prefer = "size" cannot go with {problem}. Change one of the two.')


def check_endpoint(services: Services, endpoint: EndpointSettings) -> None:
    _check_listed(services, "endpoint.instance_type", endpoint.instance_type, "ProductionVariantInstanceType")
    if endpoint.serverless_memory_mb and services.stack.network:
        raise InputError(
            "Serverless inference cannot run in this stack's VPC. Set endpoint.serverless_memory_mb to 0."
        )


def _check_listed(services: Services, setting: str, value: str, shape: str) -> None:
    listed = services.clients["sagemaker"].meta.service_model.shape_for(shape).metadata["enum"]
    if value not in listed:
        nearest = difflib.get_close_matches(value, listed, n=3, cutoff=0)
        raise InputError(f"SageMaker has no {value!r} for {setting}. The nearest are {', '.join(nearest)}.")
