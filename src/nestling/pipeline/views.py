"""Runs and versions as the CLI and the API present them."""

from typing import Any

from nestling.core.history import Release
from nestling.core.runs import Run
from nestling.core.steps import Stepped
from nestling.pipeline.release.housekeeping import live_release
from nestling.pipeline.services import Services

View = dict[str, Any]


def run_view(run: Run) -> View:
    hidden = {"format", "revision", "recoveries", "execution", "steps"}
    return run.model_dump(mode="json", exclude=hidden) | {"steps": _steps(run)}


def release_view(release: Release) -> View:
    shown = {"number", "version", "status", "started", "finished", "reasons", "verification", "artifact"}
    extra = {"compiler": release.compiler, "headline": release.headline, "steps": _steps(release)}
    return release.model_dump(mode="json", include=shown) | extra


def version_views(services: Services, project: str) -> list[View]:
    history = services.projects.history(project)
    live, standing = live_release(services, project, history), history.standing()
    runs = {run.id: run for run in services.runs.newest_first(project)}
    views = []
    for version in services.registry.versions(project):
        run, decision = runs.get(version.run or ""), standing.get(version.number)
        views.append(
            {
                "version": version.number,
                "approval": version.approval,
                "live": bool(live and live.version == version.number),
                "accuracy": run.accuracy if run else None,
                "run": version.run,
                "created": version.created.isoformat(),
                "overridden": bool(run and run.override),
                "decision": decision.model_dump(mode="json", exclude={"source"}) if decision else None,
                "arn": version.arn,
            }
        )
    return views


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
