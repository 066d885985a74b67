"""Put the images that suggestions are to be chosen from in the cache, as Process would for a run."""

from nestling.core.dataset.rows import Row
from nestling.core.traffic.keys import SuggestionKeys
from training.context import running
from training.data.embedding import cache_rows, place_in_cluster


def main() -> None:
    with running("--id") as job:
        rows = list(job.bucket.read_lines(SuggestionKeys(job.plan.project, job.options.id).rows, Row))
        cache_rows(job, rows, *place_in_cluster())
