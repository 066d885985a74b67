"""What must hold once a schedule has settled. It is judged by what the fakes saw, not by nestling's rules."""

from collections import Counter

from nestling.core.errors import NestlingError
from tests.simulation.acts import PROJECTS, WITHDRAWN, project_of
from tests.simulation.edits import lost_edits


class BrokenPromise(Exception):
    def __init__(self, promise, evidence):
        super().__init__(f"{promise}: {evidence}")
        self.promise = promise


NO_CRASH = "No code raises an error that has no words for people"
ONE_VERSION = "An upload has one run, and at most one version"
SERVES_APPROVED = "The endpoint serves the version last approved and not rejected"
NO_LEAK = "No test image is trained on"
STAYS_ERASED = "No erased image is used again"
NOT_STUCK = "Nothing is stuck without saying so"
NO_WRONG_ANSWERS = "A model that answers wrongly takes no traffic"
NO_LOST_EDIT = "No acknowledged edit is lost"
HAS_CAUSE = "Work fails only after a fault that it cannot outlive"


def require(holds, promise, evidence):
    if not holds:
        raise BrokenPromise(promise, evidence)


def check(world):
    _nothing_is_under_way(world)
    for image in sorted(world.trained.keys() & world.tested.keys()):
        raise BrokenPromise(
            NO_LEAK, f"{world.trained[image]} trained on {image}; {world.tested[image]} tested."
        )
    for evidence in lost_edits(world):
        raise BrokenPromise(NO_LOST_EDIT, evidence)
    require(not world.used_again, STAYS_ERASED, world.used_again)
    exposed = world.endpoints.misled & set(map(world.services.endpoints.name, PROJECTS))
    require(not exposed, NO_WRONG_ANSWERS, f"{exposed} loaded one.")
    for project in PROJECTS:
        _check_runs(world, project)
        own = [package for package in world.registry.ever if project_of(package) == project]
        _check_releases(world, project, own)
        _check_endpoint(world, project, own)


def _nothing_is_under_way(world):
    for name, endpoint in world.endpoints.all.items():
        is_a_projects = name in map(world.services.endpoints.name, PROJECTS)
        require(is_a_projects, NOT_STUCK, f"endpoint {name} was left behind, and is billed.")
        require(endpoint.status == "InService", NOT_STUCK, f"endpoint {name} is {endpoint.status}.")


def _check_runs(world, project):
    listed = list(world.services.runs.newest_first(project))
    uploads = [run for run in world.uploads if run.rpartition("-")[0] == project]
    counts, packages = Counter(run.id for run in listed), world.registry.ever
    for run in uploads:
        allowed = (0, 1) if run in world.deleted_runs else (1,)
        require(counts[run] in allowed, ONE_VERSION, f"{run} is listed {counts[run]} times.")
        made = [package for package in packages if package.run == run]
        require(all(package.deleted for package in made[:-1]), ONE_VERSION, f"{run} made {made}.")
    for run in listed:
        require(run.id in uploads, ONE_VERSION, f"{run.id} has no upload.")
        require(run.status != "running", NOT_STUCK, f"{run.id} is still running.")
        if stored := _stored(world, run.id):
            require(
                run.status == stored.status, NOT_STUCK, f"{run.id} is {stored.status}, and listed otherwise."
            )
        if run.status == "registered":
            own = [p["ModelPackageVersion"] for p in packages if p.run == (run.reused or run.id)]
            require(run.version in own, ONE_VERSION, f"{run.id} names version {run.version}, not {own}.")
        if run.status == "failed" and not _lacks_data(world, run):
            _check_failure(world, run.id, run.created, run, _met_an_erasure(world, run))


def _met_an_erasure(world, run):
    """It names an image that another project was erasing as it was uploaded. See docs/operating.md."""
    times = ((began, ended) for project, began, ended in world.erasures if project != run.project)
    return WITHDRAWN in str(run.reasons) and any(began <= run.manifest.time <= end for began, end in times)


def _lacks_data(world, run):
    reasons = str(run.reasons)
    return (
        # A small upload that a larger one overtakes may find all of a class's images placed in one split.
        "needs at least 2 classes with an image in each" in reasons
        or (bool(world.edits) and "needs two classes with enough images" in reasons)
        or (world.counts["cancel"] + world.counts["stop an execution"] > 0 and "has no manifest" in reasons)
    )


def _stored(world, run):
    try:
        return world.services.runs.get(run)
    except NestlingError as error:
        told = any(run in message["text"] for message in world.surroundings.messages)
        require(told, NOT_STUCK, f"{run} is listed, and nobody was told: {error}")
    return None


def _check_releases(world, project, own):
    for release in world.services.projects.history(project).releases:
        name = f"release {release.number} of {project}"
        require(release.status != "running", NOT_STUCK, f"{name} is still running.")
        if release.status in ("failed", "rolled back"):
            lost = any(_was_let_go(world, package) for package in own if _is_of(release, package, own))
            _check_failure(world, name, release.started, release, lost)


def _was_let_go(world, package):
    """Someone deleted its run or the run that trained it, or pruned while it stood rejected."""
    places = package.run + package["InferenceSpecification"]["Containers"][0]["ModelDataUrl"]
    ends = [ruling.time for ruling in package.rulings[1:]] + [world.scheduler.now()]
    return any(run in places for run in world.deleted_runs) or any(
        ruling.status == "Rejected" and ruling.time <= ended and began <= end
        for ruling, end in zip(package.rulings, ends, strict=False)
        for began, ended in world.prunes
    )


def _check_failure(world, name, began, work, is_excused=False):
    require(work.reasons, NOT_STUCK, f"{name} failed, and gives no reason.")
    harmed = any(began <= time <= work.finished for time in world.harms)
    require(harmed or is_excused, HAS_CAUSE, f"{name}: {work.reasons}")


def _check_endpoint(world, project, own):
    history = world.services.projects.history(project)
    endpoint = world.endpoints.all.get(world.services.endpoints.name(project))
    if history.stopped:
        require(endpoint is None, SERVES_APPROVED, f"{project} was stopped, and still has an endpoint.")
        return
    rightful, is_owed = _rightful(own, history.releases)
    if endpoint is None:
        require(
            not is_owed, SERVES_APPROVED, f"{project} has no endpoint, and should serve one of {rightful}."
        )
        return
    # Two versions have the same bytes if the second run only judged the first one's model again.
    server = endpoint.server
    serving = [p for p in own if (p.weights, p["ModelPackageVersion"]) == (server.weights, server.version)]
    if set(serving) & set(rightful):
        return
    found = f"{project} serves {serving or f'the bytes of another version as version {server.version}'}"
    require(not is_owed, SERVES_APPROVED, f"{found}, and should serve one of {rightful}.")
    # With nothing approved that can be released, what was live stays, and the project's records name it.
    last_live = [release for release in history.releases if release.status == "live"][-1:]
    is_last_live = any(_is_of(release, package, own) for release in last_live for package in serving)
    require(is_last_live, SERVES_APPROVED, f"{found}, which is not live.")


def _rightful(packages, releases):
    """The versions that may be serving, and whether one of them must be.

    That is the one last approved, but for what docs/serving.md allows: a version whose release failed, and
    says so, waits for a new approval; a rejection returns to one that has been live; and an approval whose
    event was lost has a known time only if it changed the status.
    """
    approved = [p for p in packages if not p.deleted and p["ModelApprovalStatus"] == "Approved"]

    def ended(package, *statuses):
        return [r for r in releases if r.status in statuses and _is_of(r, package, packages)]

    def is_excused(package):
        earliest, _ = _approved_between(package)
        if any(release.finished >= earliest for release in ended(package, "failed", "rolled back")):
            return True
        overtaken = any(
            ruling.status == "Approved" and ruling.time > earliest
            for other in packages
            for ruling in other.rulings
            if ended(other, "live")
        )
        return overtaken and not ended(package, "live")

    owed = [_approved_between(package)[0] for package in approved if not is_excused(package)]
    return [p for p in approved if all(_approved_between(p)[1] >= time for time in owed)], bool(owed)


def _approved_between(package):
    """The earliest and the latest time that nestling could take for the approval in force."""
    last = package.rulings[-1]
    if last.reported:
        return last.time, last.time
    known = max((place for place, ruling in enumerate(package.rulings) if ruling.reported), default=0)
    first = next(ruling for ruling in package.rulings[known:] if ruling.status == "Approved")
    return first.time, package["LastModifiedTime"]


def _is_of(release, package, packages):
    """A group that is made again gives out its numbers again."""
    numbered = [p for p in packages if p["ModelPackageVersion"] == release.version]
    return [p for p in numbered if p["CreationTime"] <= release.started][-1:] == [package]
