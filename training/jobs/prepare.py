"""Prepare: fetch a backbone's weights and export it to ONNX, once for the whole stack."""

from pathlib import Path

from nestling.aws.backbone_cache import has_backbone
from nestling.core import layout
from training.backbones.prepared import RECORD_FILE
from training.jobs.context import running, say


def main() -> None:
    with running("--weights") as job:
        name, key = job.plan.recipe.backbone, job.plan.backbone_key
        if not job.plan.force and has_backbone(job.bucket, job.plan):
            say(f"Another run has just prepared {name}")
            return
        say(f"Fetching and exporting {name}")
        from training.backbones.export import prepare_backbone  # TensorFlow takes seconds to import.

        weights = job.options.weights and Path(job.options.weights)
        prepare_backbone(name, weights, job.scratch, job.plan.recipe.size)
        for file in sorted(job.scratch.iterdir(), key=lambda file: file.name == RECORD_FILE):
            job.bucket.upload(layout.backbone(key) + file.name, file)
        say(f"Prepared {name}")
