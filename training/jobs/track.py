"""Track: log an ended run to MLflow."""

import os

from nestling.core.errors import NestlingError
from nestling.core.runs.tracking import TrackingKeys, TrackJobSpec
from training.context import running
from training.tracking.ended_run import log_run


def main() -> None:
    os.nice(5)  # Nobody waits for this job, so anything that shares its processor goes first.
    with running() as job:
        spec = job.bucket.read(TrackingKeys(job.plan.run).order, TrackJobSpec)
        try:
            log_run(job, spec)
        except Exception as error:
            raise NestlingError(f"{spec.uri}: {type(error).__name__}: {error!s:.600}") from error
