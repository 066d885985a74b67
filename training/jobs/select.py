"""Select: compare the backbone configurations that `model.prefer` allows, and record the one to use."""

from training.context import running, say
from training.data.backbone_sample import compare_backbones
from training.data.splitting import assign_splits, data_report


def main() -> None:
    with running() as job, data_report(job) as report:
        # The splits go into the ledger first, so that no image of the sample can become a test image.
        selection = compare_backbones(job, assign_splits(job, report))
        job.bucket.write(job.keys.backbone_selection, selection)
        say(selection.why)
