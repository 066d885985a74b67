"""Keeping a project's history in step with the registry, and starting the release that it calls for."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from nestling.aws.clients import unless_missing
from nestling.core.errors import ConflictError, InputError
from nestling.core.history import Approval, Decision, History, RegisteredVersion, Release, VersionSnapshot
from nestling.core.storage.formats import DamagedError
from nestling.pipeline.services import Services

MAX_COMMENT = 1024
MAX_RECOVERIES = 10


def decide(
    services: Services,
    project: str,
    number: int,
    approval: Approval,
    *,
    by: str,
    comment: str = "",
    seen: VersionSnapshot | None = None,
) -> Decision:
    version = services.registry.version(project, number)
    if seen and (changes := seen.changes(version, services.projects.history(project))):
        raise ConflictError(
            f"Nothing was decided, as things have changed since you looked. {' '.join(changes)} "
            "Decide again if you still mean to."
        )
    with suppress(DamagedError):  # A version that has been live can go back without its run.
        if approval == "approved" and version.run and (run := services.runs.find(version.run)):
            run.require_unpruned()
    return set_approval(services, project, version, approval, by=by, comment=comment.strip())


def set_approval(
    services: Services,
    project: str,
    version: RegisteredVersion,
    approval: Approval,
    *,
    by: str,
    comment: str = "",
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
        _catch_up(services, project, history, report)
        if change:
            change(history)

    history = services.projects.update_history(project, apply)
    if history.live and history.stranded and not was_stranded:
        message = stranded_message(history.live.version, project, deleted=history.live.deleted)
        services.notifier.notify(project, "still serving", message, version=history.live.version)
    return history


def stranded_message(version: int, project: str, *, deleted: bool = False) -> str:
    state = "was deleted from the registry" if deleted else "is no longer approved"
    return (
        f"Version {version} {state}, but it keeps serving, as no other version is approved and "
        f"free of a failed release. Approve another, or run `nestling endpoint --stop --project {project}`."
    )


def reconcile(services: Services, project: str, report: Decision | None = None) -> History:
    """Start the release that is due, or revive the one under way. It is safe to call at any time."""

    def plan_release(history: History) -> None:
        if history.active:
            _take_over_if_dead(services, project, history.active)
        if (version := history.due()) is not None:
            release = history.open_release(version, after=services.projects.last_release(project))
            # A name is used once, and a history that was lost or put back may not know of its use.
            while services.release_machine.status(execution_name(project, release)):
                release.execution += 1

    history = observe(services, project, plan_release, report=report)
    if release := history.active:
        payload = {"project": project, "release": release.number, "execution": release.execution}
        services.release_machine.start(execution_name(project, release), payload)
    return history


def execution_name(project: str, release: Release) -> str:
    return f"{project}-r{release.number}-{release.execution}"


def _catch_up(services: Services, project: str, history: History, report: Decision | None) -> None:
    """The registry is read after the history, so where they differ the registry is the newer."""
    versions = _registered(services, project, history, report)
    history.bind_records(versions.values())
    for number in history.numbers - versions.keys():
        history.forget(number)
    # An event can come so late that its version has been deleted, and its number given to another.
    if report and (version := versions.get(report.version)) and not report.contradicts(version):
        report.bind(version)
        history.record(report)
    standing = history.standing()
    for version in versions.values():
        known = standing.get(version.number)
        if version.approval != (known.approval if known else "pending"):
            with unless_missing():
                found = services.registry.last_decision(version.arn)
                if found.concerns(version) and found.approval != (known.approval if known else "pending"):
                    time = max(found.time, known.time + timedelta(microseconds=1)) if known else found.time
                    history.record(found.model_copy(update={"source": "registry", "time": time}))


def _registered(
    services: Services, project: str, history: History, report: Decision | None
) -> dict[int, RegisteredVersion]:
    """A listing can lag, so where it disagrees with what is on record, the package itself is asked."""
    versions = {version.number: version for version in services.registry.versions(project)}
    records = (r for r in (*history.records, *filter(None, [report])) if not r.deleted)
    for number in {
        r.version for r in records if r.version not in versions or r.contradicts(versions[r.version])
    }:
        versions.pop(number, None)
        if found := services.registry.find(project, number):
            versions[number] = found
    return versions


def _take_over_if_dead(services: Services, project: str, release: Release) -> None:
    status = services.release_machine.status(execution_name(project, release))
    if status in (None, "RUNNING"):
        return
    if release.recoveries >= MAX_RECOVERIES:
        ending = services.release_machine.ending(execution_name(project, release))
        release.note(f"Its execution ended as {ending} {release.recoveries + 1} times.")
        release.finish("failed")
        return
    release.execution += 1
    release.recoveries += 1
    # An update that was cut short is sent again, rather than reported as rolled back.
    release.sent = False
