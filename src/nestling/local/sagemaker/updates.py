"""What SageMaker asks of an endpoint's next configuration. A plan is one with its models copied in."""

from nestling.local.messages import Document, invalid
from nestling.local.sagemaker.scaling import Scaling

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


def check_updatable(record: Document, plan: Document, scaling: Scaling, guarded: bool) -> None:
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
