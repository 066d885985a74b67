"""Checking the traffic since the last check, for `nestling watch` and for the schedule.

A project has one pending check at most. Whoever finds it finished records it, and tells the topic.
"""

from collections.abc import Callable
from datetime import timedelta

from nestling.core.runs.steps import JobRef
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import now
from nestling.core.traffic import keys as layout
from nestling.core.traffic.captures import read_captures
from nestling.core.traffic.documents import (
    CaptureCursor,
    DriftCheck,
    PendingCheck,
    TrafficJobSpec,
    WatchState,
)
from nestling.core.traffic.keys import ID_LENGTH, KEPT_FOR, CheckKeys
from nestling.pipeline.jobs.standalone import OnJob, StandaloneJob
from nestling.pipeline.services import Services
from nestling.pipeline.watch import captures
from nestling.pipeline.watch.captures import S3Object

# Fewer could show only a gross change. The schedule waits for more, since nobody asked for its job.
FEWEST, FEWEST_ON_SCHEDULE = 50, 200
INTERVAL = timedelta(hours=1)
_ATTEMPTS = 3
_LATENESS = timedelta(minutes=5)
_FRAMES = "frames "


def state_of(services: Services, project: str) -> WatchState:
    return services.bucket.find(layout.watch_state(project), WatchState) or WatchState()


def watch(services: Services, project: str, on_poll: OnJob) -> DriftCheck | int:
    """Run a check to its end. With too little that is new, it gives only the number of those images."""
    pending = _without_stale_check(services, project).pending or _begin(services, project, FEWEST)
    if isinstance(pending, int):
        return pending
    job = job_of(services, project, pending.id)
    if not job.has_result():
        job.run(on_poll)
    return record(services, project, pending.id)


def poll(services: Services, project: str) -> str | None:
    """Advance a project's check without waiting. Returns the name of the job that it submitted, if any."""
    state = _without_stale_check(services, project)
    if state.pending and job_of(services, project, state.pending.id).has_result():
        record(services, project, state.pending.id)
        state = state_of(services, project)
    if not state.pending and state.started and now() - state.started < INTERVAL:
        return None
    if isinstance(pending := state.pending or _begin(services, project, FEWEST_ON_SCHEDULE), int):
        return None
    job = job_of(services, project, pending.id)
    if job.step.awaiting_job:
        return None
    if len(job.step.jobs) < _ATTEMPTS:
        return job.submit().name
    _give_up(services, project, pending, job.step.jobs[-1])
    return None


def _without_stale_check(services: Services, project: str) -> WatchState:
    """Drop an interrupted check whose version is not the live one, since its model may have been pruned.

    The cursor stays, so the next check takes the same captures.
    """
    state = state_of(services, project)
    if not (pending := state.pending):
        return state
    if spec := services.bucket.find(CheckKeys(project, pending.id).spec, TrafficJobSpec):
        job = job_of(services, project, pending.id)
        if (
            job.has_result()
            or job.step.awaiting_job
            or spec.run == captures.live_version(services, project)[1].id
        ):
            return state

    def drop(stored: WatchState) -> None:
        if stored.pending == pending:
            stored.pending = stored.started = None

    return _update(services, project, drop)


def job_of(services: Services, project: str, id: str) -> StandaloneJob:
    hosts = services.projects.settings(project).evaluation
    return captures.traffic_job(services, project, CheckKeys(project, id), "watch", hosts)


def _begin(services: Services, project: str, fewest: int) -> PendingCheck | int:
    before, every = state_of(services, project).cursor, captures.list_captures(services, project)
    new = _unchecked(every, before)
    if (images := _count(services, new, fewest)) < fewest:
        return images
    release, run = captures.live_version(services, project)
    files, share = captures.sample_files(new)
    spec = TrafficJobSpec(
        version=release.version, run=run.id, files=files, share=share * (release.capture or 100) / 100
    )
    through = max(file["LastModified"] for file in every)
    recent = [file["Key"] for file in every if file["LastModified"] >= through - _LATENESS]
    pending = PendingCheck(
        id=digest(run.id, files)[:ID_LENGTH], cursor=CaptureCursor(through=through, recent=recent)
    )
    captures.store_spec(services, CheckKeys(project, pending.id).spec, spec)

    def claim(state: WatchState) -> None:
        if state.pending is None and state.cursor == before:
            state.pending, state.started = pending, now()

    return _update(services, project, claim).pending or 0


def _unchecked(files: list[S3Object], cursor: CaptureCursor) -> list[S3Object]:
    if cursor.through is None:
        return files
    edge, recent = cursor.through - _LATENESS, set(cursor.recent)
    return [file for file in files if file["LastModified"] >= edge and file["Key"] not in recent]


def _count(services: Services, files: list[S3Object], enough: int) -> int:
    """It stops reading once there are enough."""
    images = 0
    for file in files:
        with services.bucket.open_buffered(file["Key"]) as lines:
            for captured in read_captures(lines):
                if (images := images + captured.images) >= enough:
                    return images
    return images


def record(services: Services, project: str, id: str) -> DriftCheck:
    """List a finished check, and tell the topic of a new drift, unless another process has done so."""
    keys = CheckKeys(project, id)
    check = services.bucket.read(keys.result, DriftCheck)
    stream = _FRAMES if check.source else ""
    kinds, is_ours, is_news = (
        {f"{stream}{check.version} {each.kind}" for each in check.findings},
        False,
        False,
    )

    def add(state: WatchState) -> None:
        nonlocal is_ours, is_news
        pending = state.pending if state.pending and state.pending.id == id else None
        is_ours = id not in state.checks if check.source else bool(pending)
        is_news = is_ours and not kinds <= set(state.told)
        if pending:
            state.cursor, state.pending = pending.cursor, None
        if is_ours:
            lasting = (each for each in state.told if kinds or each.startswith(_FRAMES) != bool(stream))
            state.told = sorted({*lasting, *kinds})
            state.checks = [*state.checks, id][-int(KEPT_FOR / INTERVAL) :]

    _update(services, project, add)
    if is_ours:
        services.notifier.metric("drift", int(bool(kinds)), project=project)
    if is_news:
        images = f"The frames in {check.source}" if check.source else f"The last {check.captured:,} captures"
        source = f"SOURCE --version {check.version} " if check.source else ""
        services.notifier.notify(
            project,
            "drifted",
            f"{images} differ from what version {check.version} knows.",
            [
                *check.reasons,
                f"Examples: {services.bucket.uri(keys.examples)}",
                f"`nestling console` shows them under Traffic, and `nestling suggest {source}-p {project}` "
                "chooses some to label.",
            ],
            version=check.version,
        )
    return check


def _give_up(services: Services, project: str, pending: PendingCheck, job: JobRef) -> None:
    def skip(state: WatchState) -> None:
        if state.pending == pending:
            state.cursor, state.pending = pending.cursor, None

    _update(services, project, skip)
    reason = state.reason if (state := services.jobs.state(job)) else ""
    headline = f"Some traffic went unchecked, as {job.name} and the attempts before it failed."
    services.notifier.notify(project, "needs attention", headline, filter(None, [reason]))


def _update(services: Services, project: str, change: Callable[[WatchState], object]) -> WatchState:
    return services.bucket.update(layout.watch_state(project), WatchState, change, WatchState)
