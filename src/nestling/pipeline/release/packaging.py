"""The first half of a release: compile the version, and verify what will ship."""

import json

from nestling.core.evaluation import Evaluation
from nestling.core.history import Release, Verification
from nestling.core.steps import Move
from nestling.pipeline.job_requests import PROCESSING, Request
from nestling.pipeline.job_steps import JobFailedError, JobStep, drive
from nestling.pipeline.release.context import Releasing
from nestling.pipeline.settings_checks import check_endpoint


def advance(work: Releasing, error: str | None) -> Move:
    release = work.release
    if release.config is None and work.history.wanted() != release.version:
        for step in release.steps:
            if step.awaiting_job:
                work.services.jobs.stop(step.jobs[-1])
        release.note("A later decision took its place before it reached the endpoint.")
        return work.finish("superseded")
    if release.settings is None:
        _begin(work)
    move = None
    if release.step("compile").status in ("pending", "running"):
        move, error = _compile(work, error), None
    if move is None and not release.step("verify").settled:
        move = _verify(work, error)
    return work.save(move or Move(next="Check" if release.step("deploy").settled else "Deploy"))


def _begin(work: Releasing) -> None:
    release, projects = work.release, work.services.projects
    release.settings = projects.settings(work.project, work.plan.overrides).release
    release.endpoint = projects.settings(work.project).endpoint
    check_endpoint(work.services, release.endpoint)
    if shipped := _already_shipped(work):
        release.settings, release.artifact = shipped.settings, shipped.artifact
        release.verification = shipped.verification
        release.step("compile").end(cached=True)
        release.step("verify").end(cached=True)
    elif release.settings.target == "none":
        release.step("compile").end("skipped")


def _already_shipped(work: Releasing) -> Release | None:
    """A version goes back as it was last live, unless it was approved again under other settings."""
    release = work.release
    earlier = (
        r for r in reversed(work.history.releases) if r.version == release.version and r.status == "live"
    )
    last = next(earlier, None)
    approved_again = last and work.history.standing()[release.version].time > last.started
    return None if last and approved_again and last.settings != release.settings else last


def _compile(work: Releasing, error: str | None) -> Move | None:
    release, bucket = work.release, work.services.bucket
    step = release.step("compile")

    def request(name: str) -> Request:
        assert release.settings
        inputs = bucket.read(work.keys.evaluation, Evaluation).inputs
        source = {
            "S3Uri": bucket.uri(work.keys.neo_input),
            "Framework": "ONNX",
            "DataInputConfig": json.dumps(inputs),
        }
        return work.requests.compilation(
            name,
            release.settings,
            source=source,
            target={"TargetDevice": release.settings.target},
            output=bucket.uri(f"{work.prefix}compiled/"),
        )

    try:
        outcome = drive(work.services, step, JobStep("compilation", "Compile", work.owner, request), error)
    except JobFailedError as failure:
        release.note(f"Compilation failed, so the original ships. {failure}")
        step.end("failed")
        return None
    if isinstance(outcome, Move):
        return outcome
    release.compiled = outcome.description["ModelArtifacts"]["S3ModelArtifacts"]
    step.end()
    return None


def _verify(work: Releasing, error: str | None) -> Move | None:
    release, bucket = work.release, work.services.bucket
    step = release.step("verify")
    try:
        job = JobStep("processing", "Verify", work.owner, lambda name: _verify_request(work, name))
        outcome = drive(work.services, step, job, error)
    except JobFailedError as failure:
        if not release.compiled:
            raise
        # A compiled library can crash the whole job, which says nothing against the original.
        release.note(f"The compiled model could not be verified, so the original ships. {failure}")
        release.compiled = None
        return _verify(work, None)
    if isinstance(outcome, Move):
        return outcome
    release.verification = bucket.read(f"{work.prefix}report/verification.json", Verification)
    release.artifact = bucket.uri(f"{work.prefix}artifact/model.tar.gz")
    if release.compiled and not release.verification.compiled:
        release.note(release.verification.reason)
    step.end()
    return None


def _verify_request(work: Releasing, name: str) -> Request:
    release, uri = work.release, work.services.bucket.uri
    assert release.settings
    assert work.run.model
    limits = [
        "--min-agreement",
        str(release.settings.min_agreement),
        "--max-drift",
        str(release.settings.max_drift),
    ]
    return work.requests.processing(
        name,
        "training.serving.verify",
        release.settings,
        arguments=limits + (["--wheels", f"{PROCESSING}/wheels"] if work.services.stack.wheels else []),
        inputs={"original": work.run.model, "known": uri(work.keys.known)}
        | ({"compiled": release.compiled} if release.compiled else {}),
        outputs={"artifact": uri(f"{work.prefix}artifact/"), "report": uri(f"{work.prefix}report/")},
        serving=True,
    )
