"""Promotion: offering a version's very model to another project, in this stack or another.

The caller copies the version's run to `promotions/<project>/` in the target's bucket, and uploads a manifest
whose metadata names that copy. Plan takes it over as the new run's own dataset and model, so the run is
evaluated, gated, released, watched and explained as any other is.
"""

import io
import json
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nestling.aws.bucket import Bucket
from nestling.aws.erased_images import erased_images
from nestling.aws.object_versions import erase, list_versions
from nestling.core.dataset.splits import SPLITS
from nestling.core.errors import ConflictError, InputError, NotFoundError
from nestling.core.models.students import UnlabelledImage
from nestling.core.runs.run import MODEL_METADATA, Origin, Plan, Run, Upload
from nestling.core.storage import layout
from nestling.core.storage.archives import digest
from nestling.core.storage.documents import now
from nestling.core.storage.layout import PROMOTIONS, RunKeys, S3Uri
from nestling.core.tasks.project import require_task
from nestling.pipeline.dataset import manifests, resplits
from nestling.pipeline.dataset.overrides import put_manifest, require_owner
from nestling.pipeline.jobs import code
from nestling.pipeline.services import Services
from nestling.pipeline.train import policies, records

_MODEL, _TRAINED_MODEL = "training/promoted/output/model.tar.gz", "training/trained/output/model.tar.gz"
_RECORD, _PLAN, _ORIGIN = "run.json", "plan.json", "origin.json"
# What a run needs in order to be judged, released, watched and shown. The rest served only its training.
_CARRIED = ("dataset/", "test/", "evaluation/known.tar", "data-report.json", "pixel-range.json")
_THREADS = 8


def offer(source: Services, project: str, number: int, target: Services, to: str) -> Upload:
    """Copy a version to the target's bucket, and upload the manifest whose event starts its run there."""
    is_same_stack = source is target
    if is_same_stack and to == project:
        raise InputError(f"Version {number} is already one of {project}'s. Name another project or stack.")
    require_owner(target.bucket, to)
    run = source.runs.get(source.registry.version(project, number).require_run())
    run.require_unpruned()
    erased_images(source.bucket, project).require_unaffected(run, "promoted")
    if not records.has_model(source, run):
        raise ConflictError(f"The model of version {number} has been deleted, so it cannot be promoted.")
    require_task(to, target.projects.task(to), f"Version {number} of {project}", run.task)
    erased = erased_images(target.bucket, to).hashes
    if erased and (count := len(erased.intersection(_hashes(source.bucket, run.id)))):
        raise ConflictError(
            f"The dataset of version {number} has images that {to} has erased ({count:,}), so it cannot be "
            f"promoted there. Erase them in {project} too, and train a version without them."
        )

    keys, plan = RunKeys(run.id), records.plan_of(source, run)
    origin = Origin(stack=source.stack.name, project=project, version=number, run=run.id)
    prefix = f"{PROMOTIONS}{to}/{digest(origin.model_dump(), now().isoformat())[:16]}/"
    names = (key.removeprefix(keys.prefix) for key in source.bucket.keys(keys.prefix))
    files = {name: keys.prefix + name for name in names if name.startswith(_CARRIED)}
    files[_MODEL] = S3Uri.parse(run.require_model()).key
    files[keys.brought_predictions.removeprefix(keys.prefix)] = keys.own_test_predictions(plan.test_run)
    if run.trained_model:
        files[_TRAINED_MODEL] = S3Uri.parse(run.trained_model).key
    copy = source.bucket.copy if is_same_stack else _copier(source.bucket, target.bucket)
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(copy, files.values(), (prefix + name for name in files)))
    if not is_same_stack:
        _copy_cached_files(source.bucket, target.bucket, plan)
    for name, document in ((_RECORD, run), (_PLAN, plan), (_ORIGIN, origin)):
        target.bucket.write(prefix + name, document)

    body = json.dumps({"model-of": origin.model_dump()}).encode()
    return put_manifest(
        target.bucket, to, f"promoted-from-{project}-{number}", body, {}, {MODEL_METADATA: prefix}
    )


def discard_copy(services: Services, upload: Upload) -> None:
    """Remove what `offer` copied, once the run has taken it over."""
    if (prefix := manifests.model_of(services, upload)) and prefix.startswith(PROMOTIONS):
        clients, bucket = services.clients, services.bucket.name
        erase(clients, bucket, list_versions(clients, bucket, prefix))


def make_plan(services: Services, run: Run, prefix: str) -> Plan:
    """The origin's plan, with this project's settings for judging and releasing, and today's code."""
    bucket, keys = services.bucket, RunKeys(run.id)
    if not prefix.startswith(f"{PROMOTIONS}{run.project}/"):
        raise InputError(f"{run.manifest.name}: its {MODEL_METADATA} metadata names another project's files.")
    if not (origin := bucket.find(prefix + _ORIGIN, Origin)):
        raise NotFoundError(f"{bucket.uri(prefix)} has been removed. Use `nestling promote` again.")
    earlier, own = bucket.read(prefix + _PLAN, Plan), services.projects.settings(run.project)
    # The policy is in the model's bytes, so it comes along.
    sections = {name: getattr(own, name) for name in (*policies.PROJECT_SECTIONS, "labels", "locked")}
    settings = earlier.settings.model_copy(update=sections | {"decision": earlier.settings.decision})
    test_run = policies.newest_own_dataset(services, run.project)
    plan = Plan(
        run=run.id,
        project=run.project,
        manifest=run.manifest,
        settings=settings,
        overrides={},
        force=False,
        code=code.publish(bucket),
        backbone_key=earlier.backbone_key,
        passes=earlier.passes,
        fingerprint=records.fingerprint(digest(origin.model_dump(), test_run), settings),
        task=earlier.task,
        normal=earlier.normal,
        split_round=resplits.split_round(bucket, run.project),
        promoted=True,
        test_run=test_run,
    )
    run.task, run.promoted_from = plan.task, origin
    bucket.write(keys.plan, plan)
    return plan


def take_over(services: Services, run: Run, prefix: str) -> None:
    """Make the copied dataset and model this run's own, and pass the steps that made them."""
    bucket, keys = services.bucket, RunKeys(run.id)
    source = bucket.read(prefix + _RECORD, Run)
    names = [
        name for key in bucket.keys(prefix) if (name := key.removeprefix(prefix)) not in (_RECORD, _PLAN)
    ]
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(lambda name: bucket.copy(prefix + name, keys.prefix + name), names))
    policies.inherit(run, source)
    run.model = bucket.uri(keys.prefix + _MODEL)
    run.trained_model = bucket.uri(keys.prefix + _TRAINED_MODEL) if source.trained_model else None


def _hashes(bucket: Bucket, run: str) -> Iterator[str]:
    """Those of its dataset, and of the unlabelled images that a student learnt from."""
    yield from (row.sha256 for row in bucket.read_splits(run, *SPLITS))
    for line in (bucket.get(RunKeys(run).unlabelled) or b"").splitlines():
        yield UnlabelledImage.model_validate_json(line).sha256


def _copier(source: Bucket, target: Bucket) -> Callable[[str, str], None]:
    """Copies through this machine, since no role of either stack may read the other's bucket."""

    def copy(key: str, to: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            target.upload(to, source.download(key, Path(scratch, "file")))

    return copy


def _copy_cached_files(source: Bucket, target: Bucket, plan: Plan) -> None:
    """Give another stack the backbone, and the cached images that the run's rows and model point into."""
    copy, marker = _copier(source, target), layout.backbone_marker(plan.backbone_key)
    if not target.head(marker):
        for key in sorted(source.keys(layout.backbone(plan.backbone_key)), key=marker.__eq__):
            copy(key, key)
    wanted: dict[str, set[str]] = {}
    for row in source.read_splits(plan.run, *SPLITS):
        wanted.setdefault(row.pixels.shard, set()).add(row.sha256)
    for key, hashes in wanted.items():
        _copy_images(source, target, key, hashes)


def _copy_images(source: Bucket, target: Bucket, key: str, hashes: set[str]) -> None:
    """Copy a shard with each image at its old offset. Other datasets' images are left blank."""
    shard, there = io.BytesIO(source.open(key).read()), target.get(key)
    with tarfile.open(fileobj=shard) as archive:
        others = [member for member in archive if member.name.partition(".")[0] not in hashes]
    for member in others:
        place = slice(member.offset_data, member.offset_data + member.size)
        shard.getbuffer()[place] = there[place] if there else bytes(member.size)
    target.put(key, shard.getvalue())
