"""An endpoint's autoscaling."""

from typing import Any, Final

from nestling.aws.clients import Clients, unless_missing
from nestling.aws.endpoints import VARIANT
from nestling.core.settings.schema import EndpointSettings

_SERVICE: Final = "application-autoscaling"


class Scaling:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def apply(self, endpoint: str, settings: EndpointSettings) -> None:
        if not settings.autoscaled:
            return
        self._clients[_SERVICE].register_scalable_target(
            **_target(endpoint), MinCapacity=settings.instances, MaxCapacity=settings.max_instances
        )
        self._clients[_SERVICE].put_scaling_policy(
            **_target(endpoint),
            PolicyName="requests-per-instance",
            PolicyType="TargetTrackingScaling",
            TargetTrackingScalingPolicyConfiguration={
                "TargetValue": settings.requests_per_instance,
                "PredefinedMetricSpecification": {
                    "PredefinedMetricType": "SageMakerVariantInvocationsPerInstance"
                },
            },
        )

    def targets(self, endpoint: str) -> list[str]:
        found = self._clients[_SERVICE].describe_scalable_targets(
            ServiceNamespace="sagemaker", ResourceIds=[_target(endpoint)["ResourceId"]]
        )
        return [target["ResourceId"] for target in found["ScalableTargets"]]

    def remove(self, endpoint: str) -> None:
        if self.targets(endpoint):
            with unless_missing():
                self._clients[_SERVICE].deregister_scalable_target(**_target(endpoint))


def _target(endpoint: str) -> dict[str, Any]:
    return {
        "ServiceNamespace": "sagemaker",
        "ResourceId": f"endpoint/{endpoint}/variant/{VARIANT}",
        "ScalableDimension": "sagemaker:variant:DesiredInstanceCount",
    }
