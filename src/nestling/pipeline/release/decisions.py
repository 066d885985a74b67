"""Keeping a project's history in step with the registry, and starting the release that it calls for."""

from collections.abc import Callable
from datetime import timedelta

from nestling.aws.registry import Version
from nestling.core.documents import now
from nestling.core.errors import ConflictError, InputError
from nestling.core.history import Approval, Decision, History, Release
from nestling.pipeline.services import Services

MAX_COMMENT = 1024
MAX_RECOVERIES = 10
# A listing can lag behind a new version, so one is taken for deleted only after this long.
_LISTING_LAG = timedelta(minutes=5)


def decide(
    services: Services, project: str, number: int, approval: Approval, *, by: str, comment: str = ""
) -> Decision:
    version = services.registry.version(project, number)
    return set_approval(services, project, version, approval, by=by, comment=comment)


def set_approval(
    services: Services, project: str, version: Version, approval: Approval, *, by: str, comment: str = ""
) -> Decision:
    """Set a version's status. The event that follows starts the release."""
    if len(comment) > MAX_COMMENT:
        raise InputError(f"The comment has {len(comment)} characters, and the registry keeps {MAX_COMMENT}.")
    # The registry takes one line; the history keeps the comment as it was written.
    services.registry.set_approval(version, approval, " ".join(comment.split()))
    decision = services.registry.last_decision(version.arn)
    if decision.approval != approval:
        raise ConflictError(f"Someone else set version {version.number} to {decision.approval} just then.")
    decision = decision.model_copy(update={"by": by, "comment": comment, "source": "nestling"})
    observe(services, project, report=decision)
    return decision


def observe(
    services: Services,
    project: str,
    change: Callable[[History], object] | None = None,
    *,
    report: Decision | None = None,
) -> History:
    """The history, with `report` and whatever else the registry now says, and then `change` applied."""
    was_stranded = False

    def apply(history: History) -> None:
        nonlocal was_stranded
        was_stranded = history.stranded
        if report:
            history.record(report)
        _catch_up(services, project, history)
        if change:
            change(history)

    history = services.projects.update_history(project, apply)
    if history.live and history.stranded and not was_stranded:
        services.announcer.tell(project, "still serving", stranded_message(history.live.version, project))
    return history


def stranded_message(version: int, project: str) -> str:
    return (
        f"Version {version} is no longer approved, but it keeps serving, as no other version is approved and "
        f"free of a failed release. Approve another, or run `nestling endpoint --stop --project {project}`."
    )


def reconcile(services: Services, project: str, report: Decision | None = None) -> History:
    """Start the release that is due, or revive the one under way. It is safe to call at any time."""

    def plan_release(history: History) -> None:
        if history.active:
            _take_over_if_dead(services, project, history.active)
        if (version := history.due()) is not None:
            history.open_release(version)

    history = observe(services, project, plan_release, report=report)
    if release := history.active:
        payload = {"project": project, "release": release.number, "execution": release.execution}
        services.release_machine.start(execution_name(project, release), payload)
    return history


def execution_name(project: str, release: Release) -> str:
    return f"{project}-r{release.number}-{release.execution}"


def _catch_up(services: Services, project: str, history: History) -> None:
    """The registry is read after the history, so where they differ the registry is the newer."""
    standing = history.standing()
    for version in services.registry.versions(project):
        known = standing.pop(version.number, None)
        if version.approval != (known.approval if known else "pending"):
            found = services.registry.last_decision(version.arn)
            if found.approval != (known.approval if known else "pending"):
                time = max(found.time, known.time + timedelta(microseconds=1)) if known else found.time
                history.record(found.model_copy(update={"source": "registry", "time": time}))
    for gone in standing.values():
        if gone.approval == "approved" and gone.time < now() - _LISTING_LAG:
            comment = "It was deleted from the registry."
            history.record(
                Decision(
                    version=gone.version, approval="rejected", time=now(), comment=comment, source="registry"
                )
            )


def _take_over_if_dead(services: Services, project: str, release: Release) -> None:
    status = services.release_machine.status(execution_name(project, release))
    if status in (None, "RUNNING"):
        return
    if release.recoveries >= MAX_RECOVERIES:
        release.note(f"Its execution ended as {status} {release.recoveries + 1} times.")
        release.finish("failed")
        return
    release.execution += 1
    release.recoveries += 1
    # An update that was cut short is sent again, rather than reported as rolled back.
    release.sent = False
