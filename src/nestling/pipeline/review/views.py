"""Runs and versions as the CLI and the API present them."""

from collections.abc import Iterable
from typing import Any

from nestling.aws.set_evaluations import results_by_run
from nestling.core.gate.statistics import Estimate, wilson_interval
from nestling.core.history import Decision, Release, Version
from nestling.core.models.evaluations import SetResult
from nestling.core.runs.run import Run
from nestling.core.runs.steps import Stepped
from nestling.core.tasks import TASKS
from nestling.pipeline.release.endpoint import live_release
from nestling.pipeline.services import Services

View = dict[str, Any]


def run_view(run: Run) -> View:
    hidden = {"format", "revision", "recoveries", "execution", "steps", "baseline_run", "trained_model"}
    return run.model_dump(mode="json", exclude=hidden) | {"steps": _steps(run)}


def release_view(release: Release) -> View:
    shown = {"number", "version", "status", "started", "finished", "reasons", "verification", "artifact"}
    extra = {"compiler": release.compiler, "headline": release.headline, "steps": _steps(release)}
    return release.model_dump(mode="json", include=shown) | extra


def decision_view(decision: Decision) -> View:
    return decision.model_dump(mode="json", exclude={"source"})


def estimate_view(estimate: Estimate) -> View:
    return estimate.model_dump(include={"value", "low", "high"})


def set_summary_view(result: SetResult) -> View:
    shown = {"id", "source", "created", "images", "families", "trained_on", "relatives"}
    return result.model_dump(mode="json", include=shown) | {
        "accuracy": result.headline.value,
        "interval": [result.headline.low, result.headline.high],
        "warnings": result.warnings(TASKS[result.task].evaluation.measure),
    }


def version_view(
    version: Version,
    run: Run | None,
    decision: Decision | None,
    live: int | None,
    evaluations: Iterable[SetResult] = (),
) -> View:
    accuracy, images = (run.accuracy, run.splits["test"]) if run else (None, 0)
    # Runs from before families were counted have no interval of their own.
    over_images = wilson_interval(accuracy, images) if accuracy is not None and images else None
    return {
        "version": version.number,
        "approval": version.approval,
        "live": version.number == live,
        "task": run and run.task,
        "accuracy": accuracy,
        "interval": (run and run.interval) or over_images,
        "test_images": images,
        "run": version.run,
        "created": version.created.isoformat(),
        "overridden": bool(run and run.override),
        "held": run.held if run else [],
        "stale": stale_verdict(version.number, run, live),
        "decision": decision and decision_view(decision),
        "arn": version.arn,
        "evaluations": list(map(set_summary_view, evaluations)),
    }


def stale_verdict(number: int, run: Run | None, live: int | None) -> str | None:
    """A warning for whoever approves a version that never met the one that it would displace."""
    if run is None or live in (None, number, run.baseline):
        return None
    met = f"against version {run.baseline}, which is no longer live" if run.baseline else "when none was live"
    return (
        f"Version {number} was judged {met}, so its verdict says nothing of live version {live}. "
        "To compare them, upload its manifest again."
    )


def approval_warnings(services: Services, project: str, number: int) -> list[str]:
    """Ask before approving, while the version that it would displace is still the live one."""
    run = services.registry.version(project, number).run
    displaced = services.projects.history(project).baseline()
    stale = stale_verdict(number, services.runs.find(run) if run else None, displaced)
    return [stale] if stale else []


def version_views(services: Services, project: str) -> list[View]:
    history = services.projects.history(project)
    live, standing = live_release(services, project, history), history.standing()
    runs = {run.id: run for run in services.runs.newest_first(project)}
    number, scored = live.version if live else None, results_by_run(services.bucket, project)
    return [
        version_view(v, runs.get(v.run or ""), standing.get(v.number), number, scored.get(v.run or "", []))
        for v in services.registry.versions(project)
    ]


def _steps(work: Stepped) -> list[View]:
    return [
        {
            "name": step.name,
            "status": step.status,
            "seconds": round(step.elapsed, 1),
            "cached": step.cached,
            "jobs": [job.name for job in step.jobs],
        }
        for step in work.steps
    ]
