"""SageMaker "Model Package State Change": log the decision, and start the release that is due."""

from datetime import datetime
from typing import Any

from aws_lambda_powertools.utilities.data_classes import EventBridgeEvent, event_source
from aws_lambda_powertools.utilities.parser import parse
from aws_lambda_powertools.utilities.typing import LambdaContext
from pydantic import BaseModel

from functions.runtime import logger, services
from nestling.aws.registry import APPROVALS, run_named_by
from nestling.core.history import Decision
from nestling.pipeline.release import decisions


class PackageChange(BaseModel):
    ModelPackageGroupName: str
    ModelPackageVersion: int
    ModelPackageDescription: str | None = None
    CreationTime: datetime | None = None
    ModelApprovalStatus: str = "PendingManualApproval"
    ApprovalDescription: str | None = None
    LastModifiedTime: datetime | None = None
    LastModifiedBy: dict[str, Any] | None = None
    UpdatedModelPackageFields: list[str] | None = None

    def decision(self, sent: str) -> Decision:
        return Decision.model_validate(
            {
                "version": self.ModelPackageVersion,
                "run": run_named_by(self.ModelPackageDescription or ""),
                "registered": self.CreationTime,
                "approval": APPROVALS[self.ModelApprovalStatus],
                "time": self.LastModifiedTime or sent,
                "by": ((self.LastModifiedBy or {}).get("IamIdentity") or {}).get("Arn", ""),
                "comment": self.ApprovalDescription or "",
            }
        )


@logger.inject_lambda_context
@event_source(data_class=EventBridgeEvent)
def handler(event: EventBridgeEvent, context: LambdaContext) -> dict[str, int | None]:
    change, stack = parse(event.detail, PackageChange), services().stack
    groups = {stack.resource(project): project for project in services().projects.names()}
    project, fields = groups.get(change.ModelPackageGroupName), change.UpdatedModelPackageFields
    if project is None or (fields and "ModelApprovalStatus" not in fields):
        logger.info("The event is no decision for this stack", group=change.ModelPackageGroupName)
        return {"release": None}
    # An event that lists no fields may or may not be a decision, so then only the registry is believed.
    history = decisions.reconcile(services(), project, change.decision(event.time) if fields else None)
    return {"release": history.active.number if history.active else None}
