"""Suggest: choose the images that a person should label next."""

from nestling.core.traffic.documents import TrafficJobSpec
from nestling.core.traffic.keys import SuggestionKeys
from training.context import running
from training.traffic.suggestions import suggest


def main() -> None:
    with running("--id") as job:
        keys = SuggestionKeys(job.plan.project, job.options.id)
        job.bucket.write(keys.result, suggest(job, keys, job.bucket.read(keys.spec, TrafficJobSpec)))
