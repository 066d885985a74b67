"""Compile: have Neo compile the version. If it cannot, the original ships."""

import json

from nestling.core.errors import NotFoundError
from nestling.core.runs.steps import ADVANCE, Failure, Move
from nestling.core.storage.formats import DamagedError
from nestling.core.tasks import TASKS
from nestling.pipeline.jobs.driver import JobFailedError, JobStep, drive
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.release.context import Releasing


def take(work: Releasing, caught: Failure | None) -> Move:
    release, step = work.release, work.release.step("compile")
    if step.status not in ("pending", "running"):
        return work.save(ADVANCE)
    job = JobStep("compilation", work.owner, lambda name: _request(work, name), "Compile")
    try:
        outcome = drive(work.services, step, job, caught)
    except (JobFailedError, NotFoundError, DamagedError) as failure:
        release.note(f"Compilation failed, so the original ships. {failure}")
        step.end("failed")
        return work.save(ADVANCE)
    if isinstance(outcome, Move):
        return work.save(outcome)
    release.compiled = outcome.description["ModelArtifacts"]["S3ModelArtifacts"]
    step.end()
    return work.save(ADVANCE)


def _request(work: Releasing, name: str) -> Request:
    bucket, settings = work.services.bucket, work.release.settings
    assert settings
    if not work.run:
        raise NotFoundError(f"Its run, {work.release.run}, has been deleted.")
    source = {
        "S3Uri": bucket.uri(work.keys.neo_input),
        "Framework": "ONNX",
        "DataInputConfig": json.dumps(
            bucket.read(work.keys.evaluation, TASKS[work.run.task].evaluation).inputs
        ),
    }
    return work.requests.compilation(
        name,
        settings,
        source=source,
        target={"TargetDevice": settings.target},
        output=bucket.uri(f"{work.prefix}compiled/"),
    )
