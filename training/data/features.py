"""Adds to a run's dataset what the choice of a recipe reads: features, and where the patches lie."""

import json
import posixpath
from collections.abc import Mapping

import numpy as np

from nestling.core.dataset.patches import PATCHES_FILE, PatchIndex, features_key, patch_sample
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import SplitName
from nestling.serving.outputs import FEATURES
from training.context import Job
from training.data.shards import gather_embeddings


def write_details(job: Job, images: Mapping[SplitName, Mapping[str, str]]) -> None:
    """`images` has each split's URIs by their hashes, in the order of its rows."""
    for split, uris in images.items():
        if uris:
            file = job.scratch / "features.npy"
            np.save(file, gather_embeddings(job, list(uris), FEATURES))
            job.bucket.upload(features_key(job.keys.split(split, ".npy")), file)
            file.unlink()
    _list_patches(job, {**images["train"], **images["validation"]})


def _list_patches(job: Job, uris: Mapping[str, str]) -> None:
    """Those of the run's own sample, whatever else the cache has, so that its history decides nothing."""
    sample = patch_sample(list(job.bucket.read_lines(job.keys.rows, Row)), job.plan.recipe)
    cached = job.cache.about(sha256 for sha256, uri in uris.items() if uri in sample).patches()
    spans = {sha256: cached[sha256] for sha256, uri in uris.items() if uri in sample and sha256 in cached}
    job.bucket.write(job.keys.dataset + PATCHES_FILE, PatchIndex(images=spans))
    if names := sorted({posixpath.basename(span.shard) for span in spans.values()}):
        # SageMaker's ManifestFile, so that training copies only the shards that it reads.
        manifest = [{"prefix": job.bucket.uri(job.cache.patches_prefix)}, *names]
        job.bucket.put(job.keys.patch_shards, json.dumps(manifest).encode())
