"""Process and then Split on one host, so that a run waits for one host fewer."""

from nestling.core.runs.run import Handover
from nestling.core.storage.documents import now
from training.context import running
from training.jobs.process import process_images
from training.jobs.split import split_images


def main() -> None:
    with running("--earlier-range", "--job") as job:
        process_images(job)
        job.bucket.write(job.keys.handover, Handover(job=job.options.job, time=now()))
        split_images(job)
