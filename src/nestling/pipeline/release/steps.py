"""The steps of a release, in order. statemachines/release.asl.yaml has a state for each.

As in a run, a step goes on from what the record says, and one that has finished lets the execution pass.
"""

import json
from collections.abc import Callable

from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.runs.steps import ADVANCE, Failure, Transition
from nestling.core.storage.formats import DamagedError
from nestling.core.tasks.task import TASKS
from nestling.pipeline.jobs.driver import JobFailedError, JobStep, drive
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.jobs.verify import VerifyJob
from nestling.pipeline.release import deploy, execution
from nestling.pipeline.release.execution import ReleaseExecution
from nestling.pipeline.release.smoke_test import check_known_images, read_known


def compile_model(work: ReleaseExecution, caught: Failure | None) -> Transition:
    """Have Neo compile the version. If it cannot, the original ships."""
    release, step = work.release, work.release.step("compile")
    if step.status not in ("pending", "running"):
        return work.save(ADVANCE)
    job = JobStep("compilation", work.owner, lambda name: _compilation_request(work, name), "Compile")
    try:
        outcome = drive(work.services, step, job, caught)
    except (JobFailedError, NotFoundError, DamagedError) as failure:
        release.note(f"Compilation failed, so the original ships. {failure}")
        step.end("failed")
        return work.save(ADVANCE)
    if isinstance(outcome, Transition):
        return work.save(outcome)
    release.compiled = outcome.description["ModelArtifacts"]["S3ModelArtifacts"]
    step.end()
    return work.save(ADVANCE)


def _compilation_request(work: ReleaseExecution, name: str) -> Request:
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


def verify(work: ReleaseExecution, caught: Failure | None) -> Transition:
    """In the serving image, choose between the compiled model and the original, and pack what ships."""
    release, step = work.release, work.release.step("verify")
    if step.settled:
        return ADVANCE
    job = _verify_job(work)
    try:
        outcome = drive(work.services, step, JobStep("processing", work.owner, job.request, "Verify"), caught)
    except JobFailedError as failure:
        if not release.compiled:
            raise
        # A compiled library can crash the whole job, which says nothing against the original.
        release.note(f"The compiled model could not be verified, so the original ships. {failure}")
        release.compiled = None
        return verify(work, None)
    if isinstance(outcome, Transition):
        return work.save(outcome)
    release.verification, release.artifact = job.result(work.services.bucket)
    release.etag = work.etag(release.artifact)
    if release.compiled and not release.verification.compiled:
        release.note(release.verification.reason)
    step.end()
    return work.save(ADVANCE)


def _verify_job(work: ReleaseExecution) -> VerifyJob:
    release = work.release
    assert release.settings
    original = work.run.model if work.run else None
    if not original:
        raise NestlingError(
            f"Its run, {release.run}, has been deleted. Make a new version with `nestling run`."
        )
    inputs = {"original": original, "known": work.services.bucket.uri(work.keys.known)}
    compiled = {"compiled": release.compiled} if release.compiled else {}
    return VerifyJob(work.requests, release.settings, work.prefix, inputs | compiled)


def check(work: ReleaseExecution, caught: Failure | None) -> Transition:
    """Repeat the smoke test on the endpoint itself. If it fails, the endpoint is put back."""
    work.release.step("check").begin()
    if not work.history.approves(work.release):
        raise NestlingError("It lost its approval while it was being deployed.")
    if known := read_known(work):
        check_known_images(work, known, work.services.endpoints)
    work.release.step("check").end()
    return execution.finalise(work, "live")


STEPS: dict[str, Callable[[ReleaseExecution, Failure | None], Transition]] = {
    "compile": compile_model,
    "verify": verify,
    "deploy": deploy.deploy,
    "check": check,
}


def run_step(work: ReleaseExecution, name: str, caught: Failure | None = None) -> Transition:
    """`caught` is the error of the step's job, if the state machine has just met one."""
    if name not in STEPS:
        # The execution follows another release's definition. It ends, and the sweep starts one of today's.
        return Transition(next="Done")
    return execution.supersede_if_unwanted(work) or STEPS[name](execution.preflight(work), caught)
