"""Plan: freeze the run's inputs, and end it at once if an earlier run has its result."""

from nestling.core.runs.run import Plan, Run
from nestling.core.runs.steps import ADVANCE, Failure, Move
from nestling.core.storage.layout import ProjectKeys
from nestling.core.tasks.project import ProjectTask, announcement, require_task
from nestling.pipeline.dataset import manifests
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.train import outputs, policies, records
from nestling.pipeline.train.plan import make_plan
from nestling.pipeline.train.settings_checks import check_settings
from nestling.pipeline.train.steps.process import Process
from nestling.pipeline.train.tuning import Tune


def take(services: Services, run: Run, caught: Failure | None) -> Move:
    step = run.step("plan")
    step.begin()
    records.save(services, run)
    source = manifests.model_of(services, run.manifest)
    plan = policies.make_plan(services, run, source) if source else make_plan(services, run)
    check_settings(services, plan.settings)
    if plan.settings.tuning.trials > 1 and not source:
        Tune(services, run, plan).check()
    _fix_task(services, run)
    earlier = None if plan.force else _same_as_earlier(services, plan)
    if source:
        policies.borrow(services, run, plan, source, arrays=not earlier)
    elif not earlier:
        Process(services, run, plan).foresee()
    step.end()
    if earlier:
        return _reuse(services, run, earlier)
    records.save(services, run)
    return ADVANCE


def _fix_task(services: Services, run: Run) -> None:
    """After every check, so that a run that is refused fixes nothing."""
    fixed = services.projects.fix_task(run.project, ProjectTask(task=run.task, run=run.id))
    require_task(run.project, fixed.task, run.manifest.name, run.task)
    if fixed.run == run.id and (note := announcement(run.project, run.task)) not in run.notes:
        run.notes.append(note)


def _same_as_earlier(services: Services, plan: Plan) -> Run | None:
    """A run of the same inputs whose verdict still holds: what it met is still live, or it is live itself."""
    earlier = records.remembered(services, ProjectKeys(plan.project).result(plan.fingerprint))
    if not earlier or earlier.status not in ("registered", "declined"):
        return None
    if earlier.version:
        version = services.registry.find(plan.project, earlier.version)
        if not version or version.run != earlier.id:
            return None
    if outputs.lost(services, earlier, "evaluate"):
        return None
    history = decisions.observe(services, plan.project)
    is_live = earlier.version and earlier.version == history.baseline()
    return earlier if is_live or earlier.has_met(history) else None


def _reuse(services: Services, run: Run, earlier: Run) -> Move:
    for step in run.steps[1:]:
        step.end("done" if earlier.step(step.name).status == "done" else "skipped", cached=True)
    run.reused, run.version, run.baseline = earlier.id, earlier.version, earlier.baseline
    run.accuracy, run.splits, run.model = earlier.accuracy, earlier.splits, earlier.model
    run.interval, run.families, run.recipe = earlier.interval, earlier.families, earlier.recipe
    run.held, run.trained_by, run.baseline_run = earlier.held, earlier.trained_by, earlier.baseline_run
    run.pixel_range, run.trained_model = earlier.pixel_range, earlier.trained_model
    run.finish(earlier.status, earlier.reasons)
    records.save(services, run)
    return Move(next="Done")
