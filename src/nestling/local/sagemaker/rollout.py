"""Reads a DeploymentConfig as the steps by which traffic moves to a new fleet."""

import math
from dataclasses import dataclass

from nestling.local.messages import Document, invalid
from nestling.local.sagemaker.schema import accept_only


@dataclass(frozen=True)
class Step:
    share: float
    seconds: int


@dataclass(frozen=True)
class Rollout:
    steps: tuple[Step, ...]
    alarms: tuple[str, ...]


def plan_rollout(config: Document, variants: list[Document]) -> Rollout:
    accept_only(config, "BlueGreenUpdatePolicy AutoRollbackConfiguration")
    alarms = tuple(
        alarm.get("AlarmName", "") for alarm in config.get("AutoRollbackConfiguration", {}).get("Alarms", [])
    )
    if not (policy := config.get("BlueGreenUpdatePolicy")):
        return Rollout((Step(1, 0),), alarms)
    routing = policy["TrafficRoutingConfiguration"]
    wait = routing["WaitIntervalInSeconds"]
    if routing["Type"] == "ALL_AT_ONCE":
        shares = [1.0]
    else:
        field = "CanarySize" if routing["Type"] == "CANARY" else "LinearStepSize"
        size = _share(routing, field, variants[0])
        steps = 2 if routing["Type"] == "CANARY" else math.ceil(1 / size)
        shares = [size * number for number in range(1, steps)]
    rollout = Rollout(
        (*(Step(share, wait) for share in shares), Step(1, policy.get("TerminationWaitInSeconds", 0))), alarms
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
