"""Split: give each image its split, write the dataset, and audit its labels."""

from training.context import running
from training.data.dataset import write_dataset
from training.data.splitting import assign_splits, data_report


def main() -> None:
    with running() as job, data_report(job) as report:
        write_dataset(job, assign_splits(job, report), report)
