"""What people do, through the use cases that the CLI and the console call, or behind nestling's back."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from nestling.core.dataset.examples import Example
from nestling.pipeline.dataset import submit
from nestling.pipeline.erasure.erase import erase_images
from nestling.pipeline.erasure.survey import Selection
from nestling.pipeline.operations.prune import prune
from nestling.pipeline.release import decisions, endpoint
from nestling.pipeline.train import control
from tests.simulation.programs import CLASSES, photo

# One's name starts with the other's, and they share the cache.
PROJECTS = ("parts", "parts-b")
# Every upload is a small dataset of its own, so the gate must not mind one that is smaller than the last.
SETTINGS = {"gate": {"max_shrink": 1, "allow_lost_classes": True}, "model": {"backbone": "resnet18"}}
WITHDRAWN = "withdrawn.png"


@dataclass(frozen=True)
class Act:
    weight: float
    targets: Callable[[Any], Sequence[Any]]
    """What it could be done to just now."""
    perform: Callable[[Any, Any, int], object]


ACTS: dict[str, Act] = {}


def act(name, weight, targets):
    def add(perform):
        ACTS[name] = Act(weight, targets, perform)
        return perform

    return add


def project_of(package):
    return package["CustomerMetadataProperties"]["project"]


def projects(world):
    return [PROJECTS[0]] * 6 + [PROJECTS[1]]


def packages(*statuses):
    return lambda world: [p for p in world.registry.packages() if p["ModelApprovalStatus"] in statuses]


def runs(*statuses):
    def find(world):
        listed = (run for project in PROJECTS for run in world.services.runs.newest_first(project))
        return [run.id for run in listed if run.status in statuses]

    return find


def served(world):
    return [project for project in PROJECTS if world.services.endpoints.name(project) in world.endpoints.all]


def approvable(world):
    return packages("PendingManualApproval")(world) * 3 + world.registry.packages()


def rejectable(world):
    return packages("Approved")(world) * 3 + world.registry.packages()


def upload(world, project, pick, overrides, force=False):
    """The dataset grows, so each upload shares images with the last, and at times all of them."""
    world.photos[project] = count = world.photos.get(project, 3) + (pick % 3 > 0)
    classes = CLASSES if pick % 8 == 7 else CLASSES[:2]
    bucket, examples = world.services.bucket, []
    for label, number in product(classes, range(count)):
        key = f"photos/{label}-{number}.png"
        if world.s3.read(key) is None:
            world.s3.write(key, photo(label, number))
        examples.append(Example(bucket.uri(key), label, len(examples) + 1))
    # Nobody takes it off the list, so each upload after its erasure brings it back.
    if world.s3.read(f"photos/{WITHDRAWN}") is None:
        world.s3.write(f"photos/{WITHDRAWN}", photo(CLASSES[0], 50))
    uri, columns = bucket.uri(f"photos/{WITHDRAWN}"), {"supplier": "acme"}
    examples.append(Example(uri, CLASSES[0], len(examples) + 1, split="train", columns=columns))
    return submit.upload_manifest(bucket, project, "parts", examples, SETTINGS | overrides, force=force)


@act("upload", 2, projects)
def upload_for_approval(world, project, pick):
    return upload(world, project, pick, {"split": {"seed": pick % 2}}, force=pick % 11 == 10)


@act("upload, to be approved automatically", 3, projects)
def upload_automatic(world, project, pick):
    return upload(world, project, pick, {"approval": "automatic", "split": {"seed": pick % 2}})


@act("upload, cumulatively", 0.5, projects)
def upload_cumulative(world, project, pick):
    return upload(world, project, pick, {"dataset": {"mode": "cumulative"}})


def _decide(world, package, approval):
    number = package["ModelPackageVersion"]
    made = decisions.decide(world.services, project_of(package), number, approval, by="a person")
    for ruling in package.rulings:
        ruling.reported |= ruling.time == made.time


@act("approve", 6, approvable)
def approve(world, package, pick):
    _decide(world, package, "approved")


@act("reject", 3, rejectable)
def reject(world, package, pick):
    _decide(world, package, "rejected")


def _update(world, package, **changes):
    world.call("sagemaker", "update_model_package", ModelPackageArn=package["ModelPackageArn"], **changes)


@act("approve in Studio", 3, approvable)
def approve_in_studio(world, package, pick):
    _update(world, package, ModelApprovalStatus="Approved")


@act("reject in Studio", 2, rejectable)
def reject_in_studio(world, package, pick):
    _update(world, package, ModelApprovalStatus="Rejected")


@act("write a version's metadata", 1, rejectable)
def annotate(world, package, pick):
    _update(world, package, CustomerMetadataProperties={"note": str(pick)})


@act("cancel", 2, runs("running"))
def cancel(world, run, pick):
    control.cancel(world.services, run)


@act("retry", 5, runs("failed", "cancelled"))
def retry(world, run, pick):
    world.faults.mend()
    control.retry(world.services, run)


@act("register anyway", 2, runs("declined"))
def register_anyway(world, run, pick):
    control.register_anyway(world.services, run, by="a person", reason="It will do.")


@act("stop the endpoint", 0.5, served)
def stop(world, project, pick):
    endpoint.stop(world.services, project)
    endpoint.remove_endpoint(world.services, project)


@act("start the endpoint", 1, lambda world: sorted(set(map(project_of, packages("Approved")(world)))))
def start(world, project, pick):
    endpoint.start(world.services, project)


@act("prune", 3, lambda world: ["the stack"])
def prune_stack(world, stack, pick):
    began = world.scheduler.now()
    try:
        prune(world.services, remove=True)
    finally:
        world.prunes.append((began, world.scheduler.now()))


@act("erase", 2, lambda world: sorted(world.photos))
def erase(world, project, pick):
    by_bytes = Selection(hashes=[hashlib.sha256(photo(CLASSES[0], 50)).hexdigest()])
    selection, began = Selection(where={"supplier": "acme"}) if pick % 2 else by_bytes, world.scheduler.now()
    try:
        erase_images(world.services, project, selection, remove=True)
    finally:
        world.erasures.append((project, began.replace(microsecond=0), world.scheduler.now()))
    world.erased.add((project, WITHDRAWN))


@act("sweep", 4, lambda world: ["the stack"])
def sweep(world, stack, pick):
    world.events.send("sweep", {})


@act(
    "stop an execution",
    1,
    lambda world: [a for a, e in world.states.executions.items() if e.status == "RUNNING"],
)
def abort(world, execution, pick):
    world.call("stepfunctions", "stop_execution", executionArn=execution)
