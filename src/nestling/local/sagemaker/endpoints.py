"""Endpoints: created, updated blue/green with rollback, deleted, and served again after a restart."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from nestling.local.messages import Document, ServiceError, as_service_error, disk_is_full, invalid
from nestling.local.sagemaker.catalogue import Operation
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.fleet import Fleet, TrafficRouter
from nestling.local.sagemaker.records import ENDPOINT, ENDPOINT_CONFIG, MODEL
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


_ALARM_POLL_SECONDS = 0.25
# On AWS it takes minutes, during which the name is not free.
_DELETION_SECONDS = 1
_EVENT_STATUS = {"InService": "IN_SERVICE", "RollingBack": "ROLLING_BACK"}

log = logging.getLogger(__name__)


def _in_background(work: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _reason(error: Exception) -> str:
    if not isinstance(error, ServiceError):
        log.exception("An endpoint's fleet failed")
    return as_service_error(error).message[:1024]


def _serving(plan: Document) -> Document:
    """The fields of an endpoint's record while this plan serves."""
    summaries = [
        {
            "VariantName": variant["VariantName"],
            **{f"{when}Weight": variant.get("InitialVariantWeight", 1.0) for when in ("Current", "Desired")},
            **{
                f"{when}InstanceCount": variant.get("InitialInstanceCount") for when in ("Current", "Desired")
            },
            "CurrentServerlessConfig": variant.get("ServerlessConfig"),
            "DeployedImages": [{"SpecifiedImage": variant["Serving"].get("Image")}],
        }
        for variant in plan["Variants"]
    ]
    return {"EndpointConfigName": plan["EndpointConfigName"], "ProductionVariants": summaries, "_Plan": plan}


class EndpointService:
    def __init__(self, cloud: Cloud, scaling: ScalingService) -> None:
        self._cloud, self._records, self._scaling = cloud, cloud.records, scaling
        self._traffic: dict[str, TrafficRouter] = {}
        self._recovered = threading.Event()

    def operations(self) -> dict[str, Operation]:
        return {
            "CreateEndpoint": self._create,
            "UpdateEndpoint": self._update,
            "DeleteEndpoint": self._delete,
        }

    def traffic(self, name: str) -> TrafficRouter | None:
        self._recovered.wait()
        return self._traffic.get(name)

    def recover(self) -> None:
        """Serve again. An interrupted create or delete is finished, and an update is rolled back."""

        def resume(record: Document) -> None:
            if record["EndpointStatus"] == "Deleting":
                self._records.delete(ENDPOINT, record["EndpointName"])
                return
            outcome = {}
            if record["EndpointStatus"] in ("Updating", "RollingBack"):
                outcome = {"FailureReason": "InternalServerError: the local stack stopped during the update."}
            # The role may be gone, if the stack has to be deployed from scratch.
            self._bring_up(record, as_role=False, **outcome)

        with ThreadPoolExecutor() as pool:
            list(
                pool.map(resume, [r for r in self._records.all(ENDPOINT) if r["EndpointStatus"] != "Failed"])
            )
        self._recovered.set()

    def _plan(self, config_name: str) -> Document:
        """The configuration with its models copied in, since they may be deleted while it serves."""
        config = self._records.get(ENDPOINT_CONFIG, config_name)
        variants = [{**v, "Capture": config.get("DataCaptureConfig")} for v in config["ProductionVariants"]]
        for variant in (variant for variant in variants if "InstanceType" in variant):
            alike = (other for other in variants if other.get("InstanceType") == variant["InstanceType"])
            instances = sum(other.get("InitialInstanceCount", 1) for other in alike)
            self._cloud.account.require_instances(variant["InstanceType"], "endpoint", instances)
        return {
            "EndpointConfigName": config_name,
            "Variants": [
                {**v, "Serving": self._records.get(MODEL, v["ModelName"])["_Serving"]} for v in variants
            ],
        }

    def _create(self, request: Document) -> Document:
        self._recovered.wait()
        plan = self._plan(request["EndpointConfigName"])
        plan_rollout(request.get("DeploymentConfig", {}), plan["Variants"])
        fields = {
            **request,
            "EndpointStatus": "Creating",
            "LastDeploymentConfig": request.get("DeploymentConfig"),
        }
        record = self._records.create(ENDPOINT, request["EndpointName"], {**fields, "_Plan": plan})
        _in_background(self._bring_up, record)
        return record

    def _bring_up(self, record: Document, as_role: bool = True, **outcome: Any) -> None:
        name = record["EndpointName"]
        try:
            fleet = Fleet(self._cloud, name, record["_Plan"])
            fleet.start(as_role)
        except Exception as error:
            if disk_is_full(error) and not self._recovered.is_set():
                raise  # The stack cannot start, and the endpoint is not at fault.
            self._enter(name, "Failed", FailureReason=_reason(error))
            return
        self._traffic[name] = TrafficRouter(fleet)
        if record["EndpointStatus"] != "InService":
            self._enter(name, "InService", **_serving(record["_Plan"]), **outcome)

    def _update(self, request: Document) -> Document:
        self._recovered.wait()
        name = request["EndpointName"]
        record = self._records.get(ENDPOINT, name)
        plan = self._plan(request["EndpointConfigName"])
        retain_properties(request, record, plan)
        config = record.get("LastDeploymentConfig") if request.get("RetainDeploymentConfig") else None
        config = request.get("DeploymentConfig", config)
        rollout = plan_rollout(config or {}, plan["Variants"])
        if missing := set(rollout.alarms) - self._cloud.alarm_states(rollout.alarms).keys():
            raise invalid(
                f"These alarms of AutoRollbackConfiguration do not exist: {', '.join(sorted(missing))}."
            )
        with self._records.transaction():
            check_updatable(self._records.get(ENDPOINT, name), plan, self._scaling, guarded=bool(config))
            self._records.get(ENDPOINT_CONFIG, record["EndpointConfigName"])
            record = self._records.update(
                *(ENDPOINT, name),
                EndpointStatus="Updating",
                FailureReason=None,
                LastDeploymentConfig=config,
                PendingDeploymentSummary={
                    "EndpointConfigName": plan["EndpointConfigName"],
                    "StartTime": time.time(),
                },
            )
        _in_background(self._roll_out, name, plan, rollout)
        return record

    def _roll_out(self, name: str, plan: Document, rollout: RolloutPlan) -> None:
        traffic = self._traffic[name]
        try:
            green = Fleet(self._cloud, name, plan)
            green.start()
            for step in rollout.steps:
                traffic.shift(green, step.share)
                self._bake(rollout, step.seconds)
        except Exception as error:
            spare, outcome = traffic.settle(keep_green=False), {"FailureReason": _reason(error)}
            self._enter(name, "RollingBack", **outcome)
        else:
            spare, outcome = traffic.settle(keep_green=True), _serving(plan)
        if spare:
            traffic.drain(spare)
        self._enter(name, "InService", **outcome)

    def _bake(self, rollout: RolloutPlan, seconds: int) -> None:
        end = time.monotonic() + seconds
        while True:
            self._cloud.monitoring.flush()
            if ringing := [
                n for n, state in self._cloud.alarm_states(rollout.alarms).items() if state == "ALARM"
            ]:
                raise invalid(f"The update was rolled back because of the alarms {', '.join(ringing)}.")
            if (left := end - time.monotonic()) <= 0:
                return
            time.sleep(min(left, _ALARM_POLL_SECONDS))

    def _delete(self, request: Document) -> Document:
        self._recovered.wait()
        name = request["EndpointName"]
        with self._records.transaction():
            record = self._records.get(ENDPOINT, name)
            if record["EndpointStatus"] not in ("InService", "Failed"):
                raise invalid(f'Cannot update in-progress endpoint "{record["EndpointArn"]}".')
            self._records.update(ENDPOINT, name, EndpointStatus="Deleting")
        _in_background(self._take_down, name, self._traffic.pop(name, None))
        return {}

    def _take_down(self, name: str, traffic: TrafficRouter | None) -> None:
        if traffic:
            traffic.drain()
        time.sleep(_DELETION_SECONDS)
        self._records.delete(ENDPOINT, name)

    def _enter(self, name: str, status: str, **changes: Any) -> None:
        record = self._cloud.conclude(
            ENDPOINT, name, EndpointStatus=status, PendingDeploymentSummary=None, **changes
        )
        self._cloud.announce(ENDPOINT, record, EndpointStatus=_EVENT_STATUS.get(status, status.upper()))
