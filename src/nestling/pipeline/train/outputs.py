"""Finding which of a run's finished steps have lost what they made."""

import json
from collections.abc import Iterator

from nestling.aws.backbone_cache import has_backbones
from nestling.core.dataset.splits import SPLITS, DatasetRow
from nestling.core.runs.run import STEPS, Run
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.pipeline.services import Services
from nestling.pipeline.train import records


def to_redo(services: Services, run: Run) -> set[str]:
    """The steps that a retry must take again, though they had finished."""
    for name in ("plan", "split", "train", "evaluate"):
        if run.step(name).settled and lost(services, run, name):
            # What Split reads may have gone too, and the steps before it pass at once if it has not.
            return set(STEPS[0 if name == "split" else STEPS.index(name) :])
    if run.step("prepare").settled and not has_backbones(services.bucket, records.plan_of(services, run)):
        return {"prepare"}
    return set()


def lost(services: Services, run: Run, step: str) -> bool:
    keys = RunKeys(run.id)
    if step == "train":
        return not records.has_model(services, run)
    made = {
        "plan": [keys.plan, keys.plan_report, keys.rows],
        "split": [keys.summary, keys.shards, *(keys.split(s, e) for s in SPLITS for e in (".jsonl", ".npy"))],
        "evaluate": [keys.evaluation, keys.known],
    }
    if not all(map(services.bucket.head, made[step])):
        return True
    return step == "split" and not (_has_pixels(services, keys) and _has_patches(services, keys))


def _has_patches(services: Services, keys: RunKeys) -> bool:
    if not services.bucket.head(keys.patch_shards):
        return True
    folder, *names = json.load(services.bucket.open(keys.patch_shards))
    return all(services.bucket.head(S3Uri.parse(folder["prefix"]).key + name) for name in names)


def _has_pixels(services: Services, keys: RunKeys) -> bool:
    """A dataset's rows point into the cache, where images that are made again lie under other names."""
    folder, *names = json.load(services.bucket.open(keys.shards))
    prefix = S3Uri.parse(folder["prefix"]).key
    return {*(prefix + name for name in names), *_test_shards(services, keys)} <= set(
        services.bucket.keys(prefix)
    )


def _test_shards(services: Services, keys: RunKeys) -> Iterator[str]:
    for line in services.bucket.open_buffered(keys.split("test", ".jsonl")):
        yield DatasetRow.model_validate_json(line).pixels.shard
