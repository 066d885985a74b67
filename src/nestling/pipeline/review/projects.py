"""Where a project stands: what is live, what awaits a decision, and what has happened."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from nestling.aws.run_records import position
from nestling.aws.set_evaluations import results_of
from nestling.core.history import History, VersionSnapshot
from nestling.pipeline.release.endpoint import serving_of
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.views import DecisionSummary, ReleaseSummary, Run, Version, View
from nestling.pipeline.services import Services

_POSITION = re.compile(r"[\d:.T-]+/[a-z0-9-]+")


def project_page(services: Services, paging: Paging) -> View:
    def show(names: Sequence[str]) -> list[View]:
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda name: project_view(services, name), names))

    return paging.forwards(services.projects.names(), show)


def project_view(services: Services, project: str) -> View:
    history, versions = services.projects.history(project), services.registry.versions(project)
    newest = next(services.runs.newest_first(project), None)
    return {
        "project": project,
        "versions": len(versions),
        "pending": [version.number for version in reversed(versions) if version.approval == "pending"],
        "newest_run": newest and Run.of(newest),
        **_serving(services, project, history),
    }


def run_page(services: Services, project: str, paging: Paging) -> View:
    if paging.after is not None and not _POSITION.fullmatch(paging.after):
        raise paging.refusal()
    found = list(islice(services.runs.newest_first(project, paging.after), paging.limit + 1))
    shown = found[: paging.limit]
    return {"items": list(map(Run.of, shown)), "next": position(shown[-1]) if found != shown else None}


def version_detail(services: Services, project: str, number: int) -> View:
    """One version, with every decision on it and release of it, newest first."""
    version, history = services.registry.version(project, number), services.projects.history(project)
    serving = _serving(services, project, history)
    run = services.runs.find(version.run) if version.run else None
    scored = results_of(services.bucket, version.run) if version.run else []
    return Version.of(version, run, history.standing().get(number), serving["live"], scored).to_dict() | {
        "project": project,
        "serving": serving,
        "seen": VersionSnapshot.of(version, history),
        "decisions": [
            DecisionSummary.from_record(d) for d in reversed(history.timeline()) if d.version == number
        ],
        "releases": [ReleaseSummary.of(r) for r in reversed(history.releases) if r.version == number],
    }


def _serving(services: Services, project: str, history: History) -> View:
    serving = serving_of(services, project, history)
    live = serving.live
    return {
        "endpoint": services.endpoints.name(project),
        "state": serving.state,
        "live": live and live.version,
        "live_release": live and live.number,
        "compiler": live and live.compiler,
        "releasing": serving.releasing,
        "stopped": history.stopped,
        "warning": serving.warning,
    }
