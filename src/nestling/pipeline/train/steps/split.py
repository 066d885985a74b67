"""Split: give each image its split, and write the dataset.

Where `model.prefer` leaves the pass open, the job chooses it once the split is known. If that is not the one
that the images took, it writes no dataset, and the run goes back to Process.
"""

from nestling.aws.jobs import JobState
from nestling.core.dataset.rows import DataReport
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.models.selection import BackboneSelection
from nestling.core.runs.steps import Failure, Move, Step
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.train.run_job import RunJob

AGAIN = Move(next="Again")


class Split(RunJob):
    def request(self, name: str) -> Request:
        job = self.settings.processing
        return self.requests.processing(name, "training.jobs.split", job, arguments=self.arguments)

    def go_on(self, caught: Failure | None) -> Move:
        move = super().go_on(caught)
        return move if self.run.step("process").settled else AGAIN

    def conclude(self, step: Step, job: JobState) -> None:
        chosen = self.bucket.find(self.keys.passes, BackboneSelection) if self.plan.passes else None
        if not chosen or self._has_dataset_of(chosen):
            super().conclude(step, job)
            return
        self.bucket.write(self.keys.plan, self.plan.through(chosen.kept))
        self.run.warn(*self.bucket.read(self.keys.data_report, DataReport).warnings)
        self.run.step("process").repeat()
        step.repeat()

    def collect(self, job: JobState) -> None:
        summary = self.bucket.read(self.keys.summary, DatasetSummary)
        self.run.splits, self.run.families = summary.splits, summary.families
        report = self.bucket.read(self.keys.data_report, DataReport)
        self.run.warn(*report.summary())

    def _has_dataset_of(self, chosen: BackboneSelection) -> bool:
        """The plan alone cannot say, since an earlier call may have changed it and then died."""
        summary = self.bucket.find(self.keys.summary, DatasetSummary)
        key = summary and summary.backbone_key
        return chosen.kept == self.plan.recipe and key == self.plan.backbone_key
