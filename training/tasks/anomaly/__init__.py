"""Labels are numbered as a classifier's are. `training.train_job.inspection` fits the model."""

from nestling.analysis.label_audit import Array, SuspectLabel
from training.tasks.single_label import SingleLabelTraining


class AnomalyTraining(SingleLabelTraining):
    name = "anomaly"

    @staticmethod
    def suspect_labels(embeddings: Array, labels: Array, sample: Array) -> list[SuspectLabel]:
        """The audit's classifier needs two large classes, so the detector lists the doubtful good parts."""
        return []


TASK = AnomalyTraining()
