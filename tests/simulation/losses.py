"""What people delete or damage behind nestling's back.

Work that is under way may fail of it. Later work may not, except a release that has lost its model.
"""

from nestling.core.storage.layout import ProjectKeys, RunKeys
from tests.simulation.acts import PROJECTS, act, runs, served

_ANY_RUN = runs("running", "registered", "declined", "failed", "cancelled")


def _delete(world, keys):
    """As `aws s3 rm --recursive` does, in one request."""
    objects = {"Objects": [{"Key": key} for key in keys]}
    world.call("s3", "delete_objects", Bucket=world.services.bucket.name, Delete=objects)
    world.harm()


def _existing(key_of):
    def find(world):
        keys = (key_of(ProjectKeys(project)) for project in PROJECTS)
        return [key for key in keys if world.s3.read(key) is not None]

    return find


@act("delete a version", 1, lambda world: world.registry.packages())
def delete_version(world, package, pick):
    world.call("sagemaker", "delete_model_package", ModelPackageName=package["ModelPackageArn"])
    world.harm()


@act("delete a group", 1, lambda world: sorted(world.registry.groups))
def delete_group(world, group, pick):
    for package in world.registry.packages(group):
        delete_version(world, package, pick)
    world.call("sagemaker", "delete_model_package_group", ModelPackageGroupName=group)
    world.harm()


@act("delete a run's folder", 1.5, _ANY_RUN)
def delete_run(world, run, pick):
    world.deleted_runs.add(run)
    _delete(world, world.s3.under(RunKeys(run).prefix))


@act("damage a run's record", 0.7, _ANY_RUN)
def damage_run(world, run, pick):
    world.call("s3", "put_object", Bucket=world.services.bucket.name, Key=RunKeys(run).record, Body=b"{")
    world.harm()


@act("delete the ledger", 1, _existing(lambda keys: keys.ledger))
@act("delete the history", 0.5, _existing(lambda keys: keys.history))
def delete_document(world, key, pick):
    _delete(world, [key])


@act("delete a file of the cache", 1, lambda world: world.s3.under("cache/"))
def delete_cached(world, key, pick):
    _delete(world, [key])


@act(
    "delete a release's files",
    0.7,
    lambda world: [k for k in world.s3.under("releases/") if "/artifact/" in k],
)
def delete_release(world, key, pick):
    _delete(world, world.s3.under(key.partition("artifact/")[0]))


@act("delete the endpoint", 1, served)
def delete_endpoint(world, project, pick):
    world.call("sagemaker", "delete_endpoint", EndpointName=world.services.endpoints.name(project))
    world.harm()


@act("empty the index of runs", 0.5, lambda world: ["the table"] if world.table.items else [])
def empty_index(world, table, pick):
    world.table.items.clear()
