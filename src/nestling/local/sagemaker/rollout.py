"""Endpoint updates: what SageMaker asks of the next configuration, and the steps by which traffic moves."""

import math
from dataclasses import dataclass

from nestling.local.messages import Document, invalid
from nestling.local.sagemaker.scaling import ScalingService
from nestling.local.sagemaker.schema import accept_only


@dataclass(frozen=True)
class TrafficShift:
    share: float
    seconds: int


@dataclass(frozen=True)
class RolloutPlan:
    steps: tuple[TrafficShift, ...]
    alarms: tuple[str, ...]


def plan_rollout(config: Document, variants: list[Document]) -> RolloutPlan:
    accept_only(config, "BlueGreenUpdatePolicy AutoRollbackConfiguration")
    alarms = tuple(
        alarm.get("AlarmName", "") for alarm in config.get("AutoRollbackConfiguration", {}).get("Alarms", [])
    )
    if not (policy := config.get("BlueGreenUpdatePolicy")):
        return RolloutPlan((TrafficShift(1, 0),), alarms)
    routing = policy["TrafficRoutingConfiguration"]
    wait = routing["WaitIntervalInSeconds"]
    if routing["Type"] == "ALL_AT_ONCE":
        shares = [1.0]
    else:
        field = "CanarySize" if routing["Type"] == "CANARY" else "LinearStepSize"
        size = _share(routing, field, variants[0])
        steps = 2 if routing["Type"] == "CANARY" else math.ceil(1 / size)
        shares = [size * number for number in range(1, steps)]
    rollout = RolloutPlan(
        (
            *(TrafficShift(share, wait) for share in shares),
            TrafficShift(1, policy.get("TerminationWaitInSeconds", 0)),
        ),
        alarms,
    )
    if sum(step.seconds for step in rollout.steps) >= policy.get(
        "MaximumExecutionTimeoutInSeconds", math.inf
    ):
        raise invalid("MaximumExecutionTimeoutInSeconds must be more than all the waits together.")
    return rollout


def _share(routing: Document, field: str, variant: Document) -> float:
    if not (size := routing.get(field)):
        raise invalid(f"{routing['Type']} traffic routing needs {field}.")
    percent = size["Type"] == "CAPACITY_PERCENT"
    if count := variant.get("InitialInstanceCount"):
        share = (math.ceil(size["Value"] * count / 100) if percent else size["Value"]) / count
    else:
        share = size["Value"] / 100 if percent else 1
    if share > 0.5 and (not percent or size["Value"] > 50 or count == 1):
        raise invalid(f"{field} must be at most half of the fleet. With one instance, use ALL_AT_ONCE.")
    return float(share)


_RETAINED = {"DesiredInstanceCount": "InitialInstanceCount", "DesiredWeight": "InitialVariantWeight"}


def retain_properties(request: Document, record: Document, plan: Document) -> None:
    if not request.get("RetainAllVariantProperties"):
        return
    excluded = {each["VariantPropertyType"] for each in request.get("ExcludeRetainedVariantProperties", [])}
    before = {variant["VariantName"]: variant for variant in record["_Plan"]["Variants"]}
    for variant in plan["Variants"]:
        if not (old := before.get(variant["VariantName"])):
            raise invalid("RetainAllVariantProperties needs the same variant names as before.")
        if "ServerlessConfig" not in variant:
            variant |= {
                field: old[field]
                for kind, field in _RETAINED.items()
                if kind not in excluded and field in old
            }


def check_updatable(record: Document, plan: Document, scaling: ScalingService, guarded: bool) -> None:
    if record["EndpointStatus"] != "InService":
        state = "failed" if record["EndpointStatus"] == "Failed" else "in-progress"
        raise invalid(f'Cannot update {state} endpoint "{record["EndpointArn"]}".')
    if plan["EndpointConfigName"] == record["EndpointConfigName"]:
        raise invalid(
            f'Cannot update endpoint "{record["EndpointArn"]}" with the currently in use configuration.'
        )
    if _is_serverless(plan) and not _is_serverless(record["_Plan"]):
        raise invalid("An endpoint with instances cannot be updated to a serverless one. Delete it first.")
    after = {variant["VariantName"]: variant for variant in plan["Variants"]}
    for old in record["_Plan"]["Variants"]:
        name = old["VariantName"]
        if guarded and name not in after:
            raise invalid(f"With a DeploymentConfig, the variant must keep its name, {name}.")
        changed = after.get(name, {}).get("InstanceType") != old.get("InstanceType")
        if changed and scaling.registered(record["EndpointName"], name):
            raise invalid(
                f"Deregister variant {name} as a scalable target before changing its instance type."
            )


def _is_serverless(plan: Document) -> bool:
    return any("ServerlessConfig" in variant for variant in plan["Variants"])
