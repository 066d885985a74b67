"""The steps of a release, in order. statemachines/release.asl.yaml has a state for each.

As in a run, a step goes on from what the record says, and one that has finished lets the execution pass.
"""

import json
from collections.abc import Callable

from nestling.core.errors import NestlingError, NotFoundError
from nestling.core.history import Release
from nestling.core.models.neo import UNSUPPORTED_GRAPH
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
    """Have Neo compile the version, or its backbone. If it cannot, the original ships."""
    release, step = work.release, work.release.step("compile")
    if step.status not in ("pending", "running"):
        return work.save(ADVANCE)
    job = JobStep("compilation", work.owner, lambda name: _compilation_request(work, name), "Compile")
    try:
        if step.status == "pending" and _passes_without_a_job(work):
            return work.save(ADVANCE)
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


def _passes_without_a_job(work: ReleaseExecution) -> bool:
    """End the step if nothing is to be compiled, or an earlier release compiled the same graph."""
    release, step, source = work.release, work.release.step("compile"), work.compiler_input
    release.graph = source.digest
    if source.graph is None:
        release.note(
            "The model is quantised, and ships as it was judged: compiling would change its answers."
        )
        step.end("skipped")
    elif not (earlier := _last_with_same_graph(work)):
        return False
    elif earlier.compiler and work.etag(earlier.compiled):
        release.compiled = earlier.compiled
        step.end(cached=True)
    elif refusal := next(filter(UNSUPPORTED_GRAPH.search, earlier.reasons), None):
        release.note(refusal)
        step.end("failed", cached=True)
    return step.status != "pending"


def _last_with_same_graph(work: ReleaseExecution) -> Release | None:
    """The last release that verified this graph under these settings, unless it then failed."""
    release = work.release
    for earlier in reversed(work.history.releases) if release.graph else ():
        if earlier.verification and (earlier.graph, earlier.settings) == (release.graph, release.settings):
            return earlier if earlier.status in ("live", "superseded") else None
    return None


def _compilation_request(work: ReleaseExecution, name: str) -> Request:
    bucket, settings = work.services.bucket, work.release.settings
    assert settings
    if not work.run:
        raise NotFoundError(f"Its run, {work.release.run}, has been deleted.")
    source = {
        "S3Uri": bucket.uri(str(work.compiler_input.graph)),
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
    if not release.compiled:
        return VerifyJob(work.requests, release.settings, work.prefix, inputs)
    inputs["compiled"] = release.compiled
    if work.compiler_input.has_head:
        inputs["head"] = work.services.bucket.uri(work.keys.neo_head)
    # What int8 changes depends on the heads, while rounding stays rounding under any.
    proven = release.step("compile").cached and not release.settings.tolerates_int8
    return VerifyJob(work.requests, release.settings, work.prefix, inputs, proven)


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
