"""Evaluate: score the candidate and its baselines on the same test images."""

from contextlib import suppress

from nestling.aws.bucket import Model
from nestling.aws.jobs import JobState
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import NotFoundError
from nestling.core.gate.regression import Baseline, FormerBaselines
from nestling.core.history import History
from nestling.core.runs.run import Plan, Run
from nestling.core.storage import released
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.task import TASKS
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.train.run_job import RunJob

# Each is scored on every test image, so a project's hundredth version must not meet all the others.
MAX_FORMER = 3


def choose_former_baselines(services: Services, plan: Plan, history: History) -> FormerBaselines:
    """The formerly live versions that are likeliest to be the best, of those that nobody has rejected since.

    Figures from different tests do not compare, and a small early test can flatter. So the newest and the one
    that did best beside it come first, which carries the winner on from each evaluation to the next.
    """
    served = _formerly_live(services, plan.project, history)
    students = {v: run for v, run in served.items() if run.recipe and run.recipe.kept == "student"}
    if plan.settings.model.prefer == "size" and history.baseline() in students:
        served = students  # The project has accepted what a student gives up against the heavier versions.
    if not served:
        return FormerBaselines()
    newest = next(iter(served))
    evaluation = _find(services, RunKeys(served[newest].id).evaluation, TASKS[served[newest].task].evaluation)
    winner = [evaluation.best.version] if evaluation and evaluation.best else []
    by_figure = sorted(served, key=lambda version: -(served[version].accuracy or 0))
    live, former = history.baseline(), list[Baseline]()
    needed = _classes(services, plan, served[live]) if live in served else set()
    for version in dict.fromkeys([newest, *winner, *by_figure]):
        # One that knew fewer classes had an easier job, and a person or the gate has since let that go.
        if version in served and version != live and needed <= _classes(services, plan, served[version]):
            former.append(Baseline(version=version, run=served[version].id))
        if len(former) == MAX_FORMER:
            break
    return FormerBaselines(former=former)


def _formerly_live(services: Services, project: str, history: History) -> dict[int, Run]:
    """By version, the one that was live last first."""
    stored = set(services.runs.stored_ids(project))  # The index lists a deleted run until the next sweep.
    runs = {run.id: run for run in services.runs.newest_first(project) if run.id in stored}
    kept = {
        v.number: runs.get(v.run or "")
        for v in services.registry.versions(project)
        if v.approval != "rejected"
    }
    # A deleted version's number may now be that of one which has never served.
    versions = (r.version for r in reversed(history.releases) if r.status == "live" and not r.deleted)
    return {version: run for version in versions if (run := kept.get(version))}


def _classes(services: Services, plan: Plan, run: Run) -> set[str]:
    summary = _find(services, RunKeys(run.id).summary, DatasetSummary)
    classes = TASKS[summary.task].model_classes(summary.classes, summary.normal) if summary else []
    return {renamed(name, plan.settings.labels.rename) for name in classes}


def _find(services: Services, key: str, kind: type[Model]) -> Model | None:
    """Damage to an earlier run must not fail this one."""
    with suppress(DamagedError):
        return services.bucket.find(key, kind)
    return None


class Evaluate(RunJob):
    def request(self, name: str) -> Request:
        arguments = list(self.arguments)
        history = decisions.observe(self.services, self.run.project)
        self.run.baseline = history.baseline()
        self.run.baseline_run = live = history.run_of(self.run.baseline)
        baselines = choose_former_baselines(self.services, self.plan, history)
        self.bucket.write(self.keys.rivals, baselines)
        for run_id in filter(None, [live, *(each.run for each in baselines.former)]):
            # The job reads each one's record as it is stored, so one that is lost or damaged is mended now.
            with suppress(NotFoundError, DamagedError):
                self.services.runs.update(run_id)
        if live:
            arguments += ["--live-run", live, "--live-version", str(self.run.baseline)]
        job = self.settings.evaluation
        return self.requests.processing(name, released.EVALUATE_JOB, job, arguments=arguments)

    def collect(self, job: JobState) -> None:
        evaluation = self.bucket.read(self.keys.evaluation, TASKS[self.plan.task].evaluation)
        headline, footprint = evaluation.headline, evaluation.footprint
        if footprint:
            self.run.megabytes, self.run.milliseconds = footprint.megabytes, footprint.milliseconds
        self.run.teacher_accuracy = evaluation.teacher.teacher if evaluation.teacher else None
        self.run.accuracy, self.run.interval = headline.value, (headline.low, headline.high)
        if self.settings.decision.is_set and not self.plan.promoted:
            self.run.trained_model, self.run.model = (
                self.run.as_trained,
                self.bucket.uri(self.keys.policy_model),
            )
