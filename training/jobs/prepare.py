"""Prepare: fetch a backbone's weights and export it to ONNX, once for the whole stack."""

import tempfile
from pathlib import Path

from nestling.aws.plans import has_backbone, student_weights
from nestling.core.errors import NestlingError
from nestling.core.models.backbones import STUDENT
from nestling.core.runs.run import Plan
from nestling.core.storage import layout
from training.backbones.prepared import RECORD_FILE
from training.backbones.weights import download_student, locate
from training.context import JobContext, running, say


def main() -> None:
    with running("--weights") as job:
        if job.plan.settings.model.prefer == "size":
            _fetch_student(job)
        for plan in job.plan.for_each_backbone():
            with tempfile.TemporaryDirectory(dir=job.scratch) as folder:
                _prepare(job, plan, Path(folder))


def _fetch_student(job: JobContext) -> None:
    """Not even --force replaces the file, which a person may have put there."""
    if student_weights(job.plan) == layout.STUDENT_WEIGHTS and not job.bucket.head(layout.STUDENT_WEIGHTS):
        say(f"Fetching {STUDENT}")
        job.bucket.upload(layout.STUDENT_WEIGHTS, download_student())


def _prepare(job: JobContext, plan: Plan, folder: Path) -> None:
    name = plan.backbone_config if plan.passes else plan.backbone_config.backbone
    if not plan.force and has_backbone(job.bucket, plan):
        say(f"Another run has prepared {name}")
        return
    say(f"Fetching and exporting {name}")
    if plan.is_optional:
        try:
            locate(plan.backbone_config.backbone, None)
        except NestlingError as error:
            say(f"Going on without {name}. {error}")
            return
    from training.backbones.export import prepare_backbone  # TensorFlow takes seconds to import.

    weights = job.options.weights and Path(job.options.weights)
    config = plan.backbone_config
    prepare_backbone(config.backbone, weights, folder, config.rectangle or config.size)
    for file in sorted(folder.iterdir(), key=lambda file: file.name == RECORD_FILE):
        job.bucket.upload(layout.backbone(plan.backbone_key) + file.name, file)
    say(f"Prepared {name}")
