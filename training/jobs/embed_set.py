"""Put the images that suggestions are to be chosen from in the cache, as Process would for a run."""

from dataclasses import replace

from nestling.core.dataset.patches import patch_sample
from nestling.core.dataset.rows import Row
from nestling.core.traffic.keys import SuggestionKeys
from training.context import Job, running
from training.data.embedding import embed_rows, place_in_cluster, share_of


def main() -> None:
    with running("--id") as job:
        rows = list(job.bucket.read_lines(SuggestionKeys(job.plan.project, job.options.id).rows, Row))
        cache_rows(job, rows, *place_in_cluster())


def cache_rows(job: Job, rows: list[Row], host: int = 0, hosts: int = 1) -> None:
    """This host's share of them."""
    job = replace(job, plan=job.plan.model_copy(update={"force": False}))
    sample = patch_sample(rows, job.plan.recipe)
    if todo := job.cache.unprocessed(share_of(rows, host, hosts), sample):
        embed_rows(job, todo, sample)
