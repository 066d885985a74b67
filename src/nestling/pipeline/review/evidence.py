"""What a run left in the bucket for a reviewer. A part that it has not reached is None."""

from datetime import datetime
from functools import cached_property

from nestling.aws.bucket import Bucket
from nestling.aws.plans import with_selection
from nestling.core.dataset.edits import Edit, Labels
from nestling.core.dataset.rows import DataReport, Suspect
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.gate.verdict import judge
from nestling.core.runs.run import Plan, Run
from nestling.core.settings import Settings, flatten
from nestling.core.settings.schema import GateSettings
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.documents import BaseEvaluation, BasePrediction
from nestling.core.tasks.review import REVIEWS
from nestling.core.tasks.task import TASKS
from nestling.pipeline.dataset import edit_log
from nestling.pipeline.review import views
from nestling.pipeline.review.views import View
from nestling.pipeline.services import Services
from nestling.pipeline.train.tuning import tuning_job_of


class Evidence:
    def __init__(self, services: Services, run_id: str) -> None:
        self._services = services
        self.bucket: Bucket = services.bucket
        self.run: Run = services.runs.get(run_id)
        self.tuning_job = tuning_job_of(services, self.run)
        self._keys = RunKeys(self.run.reused or self.run.id)

    @cached_property
    def plan(self) -> Plan | None:
        stored = self.bucket.find(RunKeys(self.run.id).plan, Plan)
        return stored and with_selection(self.bucket, stored)

    @cached_property
    def dataset(self) -> DatasetSummary | None:
        return self.bucket.find(self._keys.summary, DatasetSummary)

    @property
    def has_data_report(self) -> bool:
        return bool(self.bucket.head(self._keys.data_report))

    @cached_property
    def data_report(self) -> DataReport:
        """Without the flagged images that a person chose to keep before the run began."""
        report = self.bucket.find(self._keys.data_report, DataReport) or DataReport()
        began = self.run.created
        # Those kept later stay, so that a run's list does not shift under its reviewer.
        for images in (report.suspects, report.outliers):
            images[:] = [each for each in images if (self.kept_since(each) or began) >= began]
        return report

    @cached_property
    def confirmations(self) -> list[Edit]:
        return [
            edit for edit in edit_log.load(self._services, self.run.project).edits if edit.kind == "confirm"
        ]

    def kept_since(self, image: Suspect) -> datetime | None:
        """When a person confirmed its labels. An image that has had others since is in doubt again."""
        return self._kept.get((image.etag or image.uri, tuple(image.labels)))

    @cached_property
    def _kept(self) -> dict[tuple[str, Labels], datetime]:
        # An older run's report has no ETags.
        return {(name, e.labels): e.time for e in self.confirmations[::-1] for name in (e.uri, *e.etags)}

    @cached_property
    def predictions(self) -> list[BasePrediction]:
        return self.mentioning(None)

    def mentioning(self, text: str | None) -> list[BasePrediction]:
        """The predictions that name this image or class, and perhaps a few more."""
        return self._read_predictions(self._keys.predictions, text)

    @cached_property
    def notable(self) -> list[BasePrediction]:
        """Those that either version got wrong. An older run has only the whole table, which serves."""
        return (
            self._read_predictions(self._keys.notable)
            if self.bucket.head(self._keys.notable)
            else self.predictions
        )

    def _read_predictions(self, key: str, text: str | None = None) -> list[BasePrediction]:
        kind = TASKS[self.run.task].prediction
        return list(self.bucket.read_lines(key, kind, text)) if self._evaluated else []

    @cached_property
    def evaluation(self) -> BaseEvaluation | None:
        kind: type[BaseEvaluation] = TASKS[self.run.task].evaluation
        return self.bucket.find(self._keys.evaluation, kind) if self._evaluated else None

    def view(self) -> View:
        plan, evaluation, report = self.plan, self.evaluation, self.data_report
        return {
            "run": views.Run.of(self.run).to_dict(),
            "scores": plan and evaluation and _scores_with_verdict(evaluation, plan.settings.gate),
            "data": {
                "images": report.images,
                "classes": self.dataset.classes if self.dataset else [],
                "choices": self.dataset.choices if self.dataset else [],
                "problems": report.counts,
                "suspects": len(report.suspects),
                "outliers": len(report.outliers),
                "other_outliers": len(report.other_outliers),
            },
            "tuning_job": self.tuning_job,
            "lineage": plan and self._lineage(plan),
        }

    @property
    def _evaluated(self) -> bool:
        """A run that is being evaluated again, against a newer live version, still has its old results."""
        return self.run.step("evaluate").status == "done"

    def _lineage(self, plan: Plan) -> View:
        settings, defaults = (flatten(s.model_dump(mode="json")) for s in (plan.settings, Settings()))
        changed = [key for key, value in settings.items() if value != defaults.get(key)]
        return {
            "manifest": plan.manifest.uri,
            "manifest_version": plan.manifest.version_id,
            "dataset": self.dataset and self.dataset.digest,
            "backbone": plan.backbone_key,
            "weights": plan.settings.model.weights or None,
            "code": self.bucket.uri(plan.code),
            "model": self.run.model,
            "settings": settings,
            "changed_settings": changed,
        }


def _scores_with_verdict(evaluation: BaseEvaluation, gate: GateSettings) -> View:
    verdict = judge(evaluation, gate)
    return {
        "passed": verdict.passed,
        "checks": [check._asdict() for check in sorted(verdict.checks, key=lambda check: check.passed)],
        "holds": list(verdict.holds),
        "doubt": verdict.doubt,
        "weakest": verdict.weakest,
        "remarks": list(verdict.remarks),
        "best": evaluation.best and evaluation.best.model_dump(),
        "relabelled": evaluation.relabelled and evaluation.relabelled.model_dump(),
        **REVIEWS[evaluation.task].figures(evaluation),
    }
