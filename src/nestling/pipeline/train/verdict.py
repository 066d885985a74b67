"""Gate and Register: judge the evaluation, then decline the model or add it to the registry."""

from dataclasses import replace

from nestling.core.errors import NestlingError
from nestling.core.gate.verdict import judge
from nestling.core.history import History, RegisteredVersion
from nestling.core.models.backbones import STUDENT
from nestling.core.runs.run import Origin, Plan, Run
from nestling.core.runs.steps import ADVANCE, Failure, Transition, poll_seconds
from nestling.core.storage.documents import now
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.task import TASKS
from nestling.pipeline.jobs.wheels import trained_container
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.train import records


def gate(services: Services, run: Run, caught: Failure | None) -> Transition:
    """Judge the evaluation. The state machine then registers the model, or declines it."""
    history = decisions.observe(services, run.project)
    if not run.has_met(history):
        return _evaluate_again(services, run)
    evaluation = services.bucket.read(RunKeys(run.id).evaluation, TASKS[run.task].evaluation)
    verdict = judge(evaluation, records.plan_of(services, run).settings.gate)
    if evaluation.comparison is None and (hold := _uncompared(history, evaluation)):
        verdict = replace(verdict, holds=(hold, *verdict.holds))
    verdict = replace(verdict, holds=(*verdict.holds, *records.plan_of(services, run).holds))
    run.reasons, run.held = verdict.reasons, list(verdict.holds)
    run.inconclusive = verdict.inconclusive
    run.slices = evaluation.evidence.slices if evaluation.evidence else []
    if run.promoted_from:
        run.reasons.append(_describe_promotion(run.promoted_from, evaluation))
    run.step("gate").begin()
    if verdict.passed:
        run.step("gate").end()
    records.save(services, run)
    return Transition(next="Gate", passed=verdict.passed)


def _describe_promotion(origin: Origin, evaluation: BaseEvaluation) -> str:
    if evaluation.on_target_images:
        return f"It is {origin}, judged on those of this project's test images that it never learnt from."
    return (
        f"It is {origin}. This project has no test images that it never learnt from, so it was judged on the "
        "test images that it brought."
    )


def _uncompared(history: History, evaluation: BaseEvaluation) -> str | None:
    """Nothing shows that the candidate is as good as what it would displace, so a person must decide."""
    if (live := history.baseline()) and evaluation.leaked_to_live:
        which = f"{live}, which was trained on other splits: it trained on the object of every test image"
    elif live:
        which = f"{live}, whose run or model has been deleted or damaged"
    elif history.live:
        which = f"{history.live.version}, which has been deleted from the registry"
    else:
        return None
    return f"It needs a person's approval, as it could not be compared with live version {which}."


def _evaluate_again(services: Services, run: Run) -> Transition:
    """For a run whose live version has changed since it was compared."""
    for name in ("evaluate", "gate", "register"):
        run.step(name).reset()
    records.save(services, run)
    return ADVANCE


def decline(services: Services, run: Run) -> Transition:
    run.step("gate").end()
    run.step("register").end("skipped")
    records.remember_result(services, run)
    return records.finish(services, run, "declined", "declined", f"The gate declined run {run.id}.")


def register(services: Services, run: Run, caught: Failure | None) -> Transition:
    """Add the run's version to the registry and, under automatic approval, approve it."""
    run.step("register").begin()
    records.save(services, run)
    plan = records.plan_of(services, run)
    if not records.has_model(services, run):
        raise NestlingError(f"{run.model} has been deleted. `nestling retry {run.id}` trains it again.")
    if plan.settings.approval == "automatic" and not (run.override or run.held or run.promoted_from):
        return _register_and_approve(services, run, plan)
    return _registered(services, run, _add_version(services, run, plan))


def _register_and_approve(services: Services, run: Run, plan: Plan) -> Transition:
    """One run at a time, so that each is compared with the one that it displaces."""
    versions = services.registry.versions(run.project)
    if decided := next((v for v in versions if v.run == run.id and v.approval != "pending"), None):
        return _registered(services, run, decided)

    def claim(history: History) -> None:
        holder = history.promoting and services.runs.find(history.promoting)
        if not (holder and holder.status == "running" and holder.step("register").status == "running"):
            history.promoting = run.id

    history = decisions.observe(services, run.project, claim)
    # Until a release has ended, it is not known which version this one would displace.
    if history.promoting != run.id or history.active or history.due():
        run.step("register").reset()
        records.save(services, run)
        return Transition(next="Wait", seconds=poll_seconds((now() - run.created).total_seconds() / 4))
    if not run.has_met(history):
        return _evaluate_again(services, run)
    version = _add_version(services, run, plan)
    if _baseline_is_newer(services, run):
        run.warn(f"It was not approved automatically, as version {run.baseline} has a newer manifest.")
    else:
        decisions.set_approval(services, run.project, version, "approved", by="automatic approval")
        version = replace(version, approval="approved")
    return _registered(services, run, version)


def _baseline_is_newer(services: Services, run: Run) -> bool:
    """Uploading the live version's manifest again counts too, though that run only named its result."""
    others = services.runs.newest_first(run.project) if run.baseline else ()
    same = (other for other in others if run.baseline_run in (None, other.id, other.reused))
    return any(other.version == run.baseline and other.order > run.order for other in same)


def _add_version(services: Services, run: Run, plan: Plan) -> RegisteredVersion:
    assert run.model
    measure = TASKS[plan.task].evaluation.measure.replace(" ", "_")
    backbone = STUDENT if run.recipe and run.recipe.has_own_network else plan.backbone_config.backbone
    metadata = {"backbone": backbone, measure: f"{run.accuracy:.4f}"}
    if origin := run.promoted_from:
        metadata["promoted_from"] = f"{origin.stack}/{origin.project}/{origin.version}"
    return services.registry.register(
        run.project,
        run.id,
        container=trained_container(services, run.project, plan.code, run.model),
        evaluation=services.bucket.uri(RunKeys(run.id).evaluation),
        metadata=metadata | {"gate": "overridden" if run.override else "passed"},
    )


def _registered(services: Services, run: Run, version: RegisteredVersion) -> Transition:
    run.version = version.number
    run.step("register").end()
    records.remember_result(services, run)
    headline = f"Run {run.id} registered version {version.number}"
    if version.approval == "approved":
        return records.finish(services, run, "registered", "approved", f"{headline} and approved it.")
    command = f"nestling approve {version.number} --project {run.project}{services.stack.option}"
    return records.finish(
        services, run, "registered", "awaiting approval", f"{headline}. To release it: {command}"
    )
