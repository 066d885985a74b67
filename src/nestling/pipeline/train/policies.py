"""A run that gives an earlier run's model another policy.

It starts from an upload, like any other. That manifest lists no image, and its metadata names the earlier
run, whose dataset and model Plan takes over. So nothing is trained, whatever has changed since.
"""

import json
from concurrent.futures import ThreadPoolExecutor

from nestling.aws.erased_images import erased_images
from nestling.core.dataset.rows import Changes
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import ConflictError, InputError
from nestling.core.labels.good_parts import NEEDS_DEFECTS
from nestling.core.runs.run import MODEL_METADATA, Plan, Run, Upload
from nestling.core.settings import Layer, Settings, flatten, merge, resolve
from nestling.core.settings.decision import DecisionSettings
from nestling.core.storage import names
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.task import TASKS
from nestling.pipeline.dataset import manifests
from nestling.pipeline.dataset.overrides import put_manifest
from nestling.pipeline.jobs import code
from nestling.pipeline.services import Services
from nestling.pipeline.train import records
from nestling.pipeline.train.records import JUDGING, fingerprint

# The settings that a model does not bring with it.
PROJECT_SECTIONS = (*JUDGING, "tracking", "endpoint", "monitor")
_BORROWED_STEPS = ("prepare", "process", "select", "reprocess", "split", "train")
_OWN_FILES = ("run.json", "plan.json", "tuning.json")
_OWN_FOLDERS = ("training/", "evaluation/", "tensorboard/", "debugger/", "tracking/")


def judged_run(services: Services, run: Run) -> Run:
    """The run that holds this one's results, if those allow a policy."""
    source = services.runs.get(run.reused) if run.reused else run
    if source.step("evaluate").status != "done":
        raise ConflictError(f"Run {run.id} has not been evaluated, so it has no answers to fit a policy on.")
    if not services.bucket.head(RunKeys(source.id).held_out):
        if not TASKS[source.task].has_heads:
            raise ConflictError(f"Run {run.id} can have no policy. {NEEDS_DEFECTS}")
        raise ConflictError(
            f"Run {run.id} kept no held-out answers, as an older nestling trained it. Give its source to "
            "`nestling run` again."
        )
    return source


def changed(decision: DecisionSettings, changes: Layer, *, reset: bool = False) -> DecisionSettings:
    """The `decision` settings with `changes` laid over them, or over the defaults if `reset`."""
    return resolve({"decision": {} if reset else decision.model_dump()}, only_judging(changes)).decision


def only_judging(changes: Layer) -> Layer:
    """Refuse any setting that would need the model to be trained again."""
    for key in flatten(changes):
        if key.partition(".")[0] not in (*JUDGING, "format"):
            raise InputError(f"{key} would need another model. A policy takes the settings {_sections()}.")
    return changes


def upload(services: Services, run: Run, decision: DecisionSettings, others: Layer | None = None) -> Upload:
    """Upload the manifest whose event starts the run. `others` may set how that is judged."""
    bucket, source = services.bucket, _usable(services, run)
    _check(services, source, decision)
    overrides = only_judging(others or {}) | {"decision": decision.model_dump()}
    body = json.dumps({"model-of": source.id, "decision": overrides["decision"]}).encode()
    return put_manifest(
        bucket, run.project, f"policy-for-{source.id}", body, overrides, {MODEL_METADATA: source.id}
    )


def make_plan(services: Services, run: Run, named: str) -> Plan:
    if names.project_of(named) != run.project:
        raise InputError(f"{run.manifest.name}: its {MODEL_METADATA} metadata names another project's run.")
    bucket, keys, source = services.bucket, RunKeys(run.id), _usable(services, services.runs.get(named))
    earlier, frozen = records.plan_of(services, source), bucket.find(keys.plan, Plan)
    asked = only_judging(manifests.overrides(services, run.manifest)[0])
    overrides = frozen.overrides if frozen else merge(earlier.overrides | {"decision": {}}, asked)
    settings = frozen.settings if frozen else _settings(services, earlier, overrides)
    _check(services, source, settings.decision)
    # A promoted model has no fingerprint, and its project may have other test images than those it brought.
    test_run = newest_own_dataset(services, run.project) if source.promoted_from else None
    model = digest(source.trainer, test_run) if source.promoted_from else earlier.model_fingerprint
    own = {
        "run": run.id,
        "manifest": run.manifest,
        "settings": settings,
        "overrides": overrides,
        "force": False,
        "promoted": False,
        "test_run": test_run,
        "code": code.publish(bucket),
        "fingerprint": fingerprint(model, settings),
    }
    plan, run.task, run.changes = earlier.model_copy(update=own), source.task, Changes(since=source.id)
    bucket.write(keys.plan, plan)
    return plan


def borrow(services: Services, run: Run, plan: Plan, named: str, *, arrays: bool) -> None:
    """Take over the earlier run's dataset and model, and pass the steps that made them.

    A run that will only name another's result needs the rows, for corrections, but no `arrays`.
    """
    bucket, source = services.bucket, _usable(services, services.runs.get(named))
    theirs, ours = RunKeys(source.id).prefix, RunKeys(run.id).prefix
    files = (key.removeprefix(theirs) for key in bucket.keys(theirs) if arrays or not key.endswith(".npy"))
    wanted = [name for name in files if not name.startswith((*_OWN_FILES, *_OWN_FOLDERS))]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: bucket.copy(theirs + name, ours + name), wanted))
    inherit(run, source)
    run.model, run.trained_model, run.trained_by = source.as_trained, None, source.trainer
    run.promoted_from = source.promoted_from
    if plan.settings.decision != services.projects.settings(run.project).decision:
        run.note(
            "Later runs take the project's own policy. To make this one that, use `nestling settings set`."
        )


def inherit(run: Run, source: Run) -> None:
    """Give a run the facts of another's dataset and model, and pass the steps that made them."""
    run.splits, run.families, run.recipe = source.splits, source.families, source.recipe
    run.pixel_range = source.pixel_range
    for name in _BORROWED_STEPS:
        run.step(name).end("skipped" if source.step(name).status == "skipped" else "done", cached=True)


def newest_own_dataset(services: Services, project: str) -> str | None:
    """The newest run that split the project's own images, and still has its test split."""
    for run in services.runs.newest_first(project):
        is_own = run.step("split").status == "done" and not (run.promoted_from or run.reused)
        if is_own and services.bucket.head(RunKeys(run.id).split("test", ".jsonl")):
            return run.id
    return None


def _check(services: Services, source: Run, decision: DecisionSettings) -> None:
    dataset, task = services.bucket.read(RunKeys(source.id).summary, DatasetSummary), TASKS[source.task]
    decision.check(task.model_classes(dataset.classes, dataset.normal), task.exclusive_classes)


def _settings(services: Services, earlier: Plan, overrides: Layer) -> Settings:
    """What shaped the model stays as it was, and the policy is just what was asked for."""
    today = services.projects.run_settings(earlier.project, overrides)
    sections = {name: getattr(today, name) for name in PROJECT_SECTIONS}
    decision = resolve({"decision": overrides["decision"]}).decision
    return earlier.settings.model_copy(update=sections | {"decision": decision})


def _usable(services: Services, run: Run) -> Run:
    source = judged_run(services, run)
    source.require_unpruned()
    erased_images(services.bucket, run.project).require_unaffected(source, "given another policy")
    if not records.has_model(services, source):
        raise ConflictError(f"The model of run {source.id} has been deleted. Use `nestling run` again.")
    return source


def _sections() -> str:
    *first, last = sorted(JUDGING)
    return f"{', '.join(first)} and {last}"
