"""Application Auto Scaling for endpoint variants. Targets and policies are kept; the laptop never scales."""

from functools import cached_property

from nestling.local.home import ACCOUNT, REGION
from nestling.local.messages import Document, Request, Response, ServiceError, invalid, unsupported
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.records import ENDPOINT, Kind
from nestling.local.sagemaker.schema import Schema, choose, parse

_ARN_PREFIX = f"arn:aws:application-autoscaling:{REGION}:{ACCOUNT}:"
_TARGET = Kind(
    "ScalableTarget",
    "scalable-target",
    "ScalableTargets",
    "No scalable target registered for resource ID: {name}",
    missing_code="ObjectNotFoundException",
)
# The service keeps its policies' alarms with its caller's rights, which its guide asks for on every resource.
_ALARMS = ("cloudwatch:DescribeAlarms", "cloudwatch:DeleteAlarms")
_ON_CALLERS_BEHALF = {
    "RegisterScalableTarget": (*_ALARMS, "cloudwatch:PutMetricAlarm"),
    "PutScalingPolicy": (*_ALARMS, "cloudwatch:PutMetricAlarm"),
    "DeregisterScalableTarget": _ALARMS,
    "DeleteScalingPolicy": _ALARMS,
}


def _target_arn(resource: str) -> str:
    return f"{_ARN_PREFIX}scalable-target/{resource.replace('/', '-')}"


class ScalingService:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._records = cloud, cloud.records

    @cached_property
    def _schema(self) -> Schema:
        return Schema("application-autoscaling")

    def registered(self, endpoint: str, variant: str) -> bool:
        return self._records.find(_TARGET, f"endpoint/{endpoint}/variant/{variant}") is not None

    def handle(self, request: Request) -> Response:
        name, arguments = parse(request)
        operation = {
            "RegisterScalableTarget": self._register,
            "DeregisterScalableTarget": self._deregister,
            "DescribeScalableTargets": self._targets,
            "PutScalingPolicy": self._put_policy,
            "DeleteScalingPolicy": self._delete_policy,
            "DescribeScalingPolicies": self._policies,
        }.get(name)
        if not operation:
            raise unsupported(f"Application Auto Scaling's {name}")
        self._schema.check(name, arguments)
        namespace = choose(arguments, "ServiceNamespace", "sagemaker")
        dimension = choose(arguments, "ScalableDimension", "sagemaker:variant:DesiredInstanceCount")
        self._cloud.access.require(
            request.role,
            f"application-autoscaling:{name}",
            "*" if name.startswith("Describe") else _target_arn(arguments["ResourceId"]),
            {
                "application-autoscaling:service-namespace": namespace,
                "application-autoscaling:scalable-dimension": dimension,
            },
        )
        for action in _ON_CALLERS_BEHALF.get(name, ()):
            self._cloud.access.require(request.role, action, "*")
        with self._records.transaction():
            return Response.json(self._schema.answer(name, operation(arguments)))

    def _register(self, request: Document) -> Document:
        resource = request["ResourceId"]
        endpoint, _, variant = resource.removeprefix("endpoint/").partition("/variant/")
        serving = (self._records.find(ENDPOINT, endpoint) or {}).get("ProductionVariants", [])
        if not any(each["VariantName"] == variant and each["CurrentInstanceCount"] for each in serving):
            raise invalid(f"{resource} is not a variant with instances of an endpoint in service.")
        earlier = self._records.find(_TARGET, resource)
        target = {"RoleARN": "", "_Policies": {}, **(earlier or {}), **request}
        if not target.get("MinCapacity", 1) <= target.get("MaxCapacity", -1) or "MinCapacity" not in target:
            raise invalid(
                "A new target needs MinCapacity and MaxCapacity, the first no more than the second."
            )
        target["ScalableTargetARN"] = _target_arn(resource)
        if earlier:
            return self._records.update(_TARGET, resource, **target)
        return self._records.create(_TARGET, resource, target)

    def _deregister(self, request: Document) -> Document:
        self._records.delete(_TARGET, request["ResourceId"])
        return {}

    def _targets(self, request: Document) -> Document:
        wanted = request.get("ResourceIds")
        return {
            "ScalableTargets": [
                t for t in self._records.all(_TARGET) if not wanted or t["ResourceId"] in wanted
            ]
        }

    def _put_policy(self, request: Document) -> Document:
        resource, name = request["ResourceId"], request["PolicyName"]
        target = self._records.get(_TARGET, resource)
        arn = f"{_ARN_PREFIX}scalingPolicy:resource/sagemaker/{resource}:policyName/{name}"
        policy = {**request, "PolicyARN": arn, "CreationTime": target["LastModifiedTime"], "Alarms": []}
        self._records.update(_TARGET, resource, _Policies={**target["_Policies"], name: policy})
        return policy

    def _delete_policy(self, request: Document) -> Document:
        policies = self._records.get(_TARGET, request["ResourceId"])["_Policies"]
        if not policies.pop(request["PolicyName"], None):
            raise ServiceError(
                "ObjectNotFoundException", f"No scaling policy found named {request['PolicyName']}"
            )
        return self._records.update(_TARGET, request["ResourceId"], _Policies=policies)

    def _policies(self, request: Document) -> Document:
        policies = [
            policy
            for target in self._records.all(_TARGET)
            for name, policy in target["_Policies"].items()
            if request.get("ResourceId", target["ResourceId"]) == target["ResourceId"]
            and name in (request.get("PolicyNames") or [name])
        ]
        return {"ScalingPolicies": policies}
