"""The backbones that Prepare has exported, shared by all of a stack's projects."""

from nestling.aws.bucket import Bucket
from nestling.core.models.backbones import WEIGHTS_FILE
from nestling.core.runs.run import Plan
from nestling.core.storage import layout


def has_backbones(bucket: Bucket, plan: Plan) -> bool:
    return all(has_backbone(bucket, each) for each in plan.every_pass)


def has_backbone(bucket: Bucket, plan: Plan) -> bool:
    """Each file that the run will read is looked for, since someone may have deleted any of them."""
    keys = [layout.backbone_marker(plan.backbone_key), layout.backbone_graph(plan.backbone_key)]
    if plan.settings.training.reads_pixels:
        keys.append(layout.backbone(plan.backbone_key) + WEIGHTS_FILE)
    return all(map(bucket.head, keys))
