"""Reads a run's plan, and checks whether the backbones that it names have been prepared."""

from nestling.aws.bucket import Bucket
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.models.backbones import STUDENT, WEIGHTS_FILE
from nestling.core.models.selection import LIGHTER, BackboneSelection
from nestling.core.runs.run import Plan, UnpreparedBackbones
from nestling.core.storage import layout
from nestling.core.storage.layout import RunKeys


def read_plan(bucket: Bucket, run: str) -> Plan:
    """The run's plan, with the backbone configuration that Select chose and the task that Split settled."""
    plan = with_selection(bucket, bucket.read(RunKeys(run).plan, Plan))
    dataset = plan.defects and bucket.find(RunKeys(run).summary, DatasetSummary)
    return plan.model_copy(update={"task": dataset.task}) if dataset else plan


def as_prepared(bucket: Bucket, plan: Plan) -> Plan:
    """Without the configurations that Prepare had to leave out. The cheapest one left comes first."""
    lacked = LIGHTER in plan.passes.values() and bucket.find(
        RunKeys(plan.run).unprepared, UnpreparedBackbones
    )
    if not lacked:
        return plan
    passes = {key: config for key, config in plan.passes.items() if key not in lacked.keys}
    first = plan.backbone_key if plan.backbone_key in passes else next(iter(passes))
    return plan.model_copy(update={"passes": passes, "backbone_key": first})


def with_selection(bucket: Bucket, plan: Plan) -> Plan:
    plan = as_prepared(bucket, plan)
    selection = plan.passes and bucket.find(RunKeys(plan.run).backbone_selection, BackboneSelection)
    return plan.with_backbone(selection.kept) if selection else plan


def has_backbones(bucket: Bucket, plan: Plan) -> bool:
    if plan.settings.model.prefer == "size" and not bucket.head(student_weights(plan)):
        return False
    return all(has_backbone(bucket, each) for each in plan.for_each_backbone())


def student_weights(plan: Plan) -> str:
    """The key of the weights that a student starts from. A backbone of the same kind lends its own."""
    is_same = plan.backbone_config.backbone == STUDENT
    return layout.backbone(plan.backbone_key) + WEIGHTS_FILE if is_same else layout.STUDENT_WEIGHTS


def has_backbone(bucket: Bucket, plan: Plan) -> bool:
    """Each file that the run will read is looked for, since someone may have deleted any of them."""
    keys = [layout.backbone_marker(plan.backbone_key), layout.backbone_graph(plan.backbone_key)]
    lends_weights = plan.settings.model.prefer == "size" and plan.backbone_config.backbone == STUDENT
    if plan.settings.training.reads_pixels or lends_weights:
        keys.append(layout.backbone(plan.backbone_key) + WEIGHTS_FILE)
    return all(map(bucket.head, keys))
