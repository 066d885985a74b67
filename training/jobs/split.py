"""Split: give each image its split, write the dataset, and audit its labels."""

from training.context import running
from training.data.dataset import write_dataset
from training.data.splitting import assign_splits, data_report


def main() -> None:
    with running() as job, data_report(job) as report:
        dataset = assign_splits(job, report)
        if job.plan.settings.model.prefer == "size":
            # Only these runs wait for ONNX Runtime and the endpoint's readers to be imported.
            from training.traffic.student_inputs import write_student_inputs

            write_student_inputs(job, dataset)
        write_dataset(job, dataset, report)
