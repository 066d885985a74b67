"""Plan: freeze a run's inputs, and refuse bad ones before any job is paid for."""

import hashlib
from collections import Counter

from nestling.aws.bucket import Bucket
from nestling.aws.image_sizes import sample_sizes
from nestling.aws.plans import has_backbones, with_selection
from nestling.core.dataset.edits import OVERRULED, Edit
from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import MIN_IMAGES, DatasetSummary, too_small
from nestling.core.errors import InputError
from nestling.core.gate.regression import Baseline
from nestling.core.labels.good_parts import TaskChoice, choose_task
from nestling.core.models.backbones import BackboneConfig
from nestling.core.models.input_sizes import larger_inputs
from nestling.core.models.selection import candidate_configs, describe_selection_cost
from nestling.core.models.students import CHOSEN_SETTINGS
from nestling.core.runs import costs
from nestling.core.runs.run import Plan, Run
from nestling.core.runs.steps import ADVANCE, Failure, Transition
from nestling.core.settings import Settings
from nestling.core.settings.schema import ModelSettings
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import PROMOTIONS, ProjectKeys, RunKeys, S3Uri
from nestling.core.tasks.labels import LABEL_RULES
from nestling.core.tasks.project import NormalClass, ProjectTask, announcement, require_task
from nestling.core.tasks.task import TASKS
from nestling.pipeline.dataset import manifests, resplits
from nestling.pipeline.dataset.changes import changes_since_last_run
from nestling.pipeline.dataset.current import Dataset, leaving_out, project_dataset
from nestling.pipeline.dataset.overrides import as_uploads, require_owners
from nestling.pipeline.jobs import code
from nestling.pipeline.release import decisions
from nestling.pipeline.services import Services
from nestling.pipeline.train import control, policies, promotion, records, scripts
from nestling.pipeline.train.data import Process, weights_uri
from nestling.pipeline.train.keeping import keep_or_choose
from nestling.pipeline.train.settings_checks import check_settings
from nestling.pipeline.train.tuning import Tune
from nestling.pipeline.watch.captures import record_labelled_captures

# The fields of a run's record that come of its model and its verdict.
_RESULT = (
    *("task", "version", "model", "trained_model", "trained_by", "recipe", "pixel_range"),
    *("accuracy", "interval", "teacher_accuracy", "slices", "megabytes", "milliseconds"),
    *("splits", "families", "baseline", "baseline_run", "held", "inconclusive"),
)


def run_step(services: Services, run: Run, caught: Failure | None) -> Transition:
    """Store the run's plan, and end the run at once if an earlier one has its result."""
    step = run.step("plan")
    step.begin()
    records.save(services, run)
    source = manifests.model_of(services, run.manifest)
    if source and not services.bucket.head(RunKeys(run.id).plan):
        require_owners(services.bucket, run.manifest)
    is_promotion = bool(source and source.startswith(PROMOTIONS))
    if source:
        plan, rows = (promotion if is_promotion else policies).make_plan(services, run, source), list[Row]()
    else:
        plan, rows = make_plan(services, run)
    check_settings(services, plan.settings)
    if plan.settings.tuning.trials > 1 and not source:
        Tune(services, run, plan).check()
    _fix_task(services, run, plan)
    earlier = None if plan.force else _same_as_earlier(services, plan)
    if source and is_promotion:
        promotion.take_over(services, run, source)
    elif source:
        policies.borrow(services, run, plan, source, arrays=not earlier)
    elif not earlier:
        _estimate_cost(services, run, with_selection(services.bucket, plan), rows)
    step.end()
    if earlier:
        return _reuse(services, run, earlier)
    records.save(services, run)
    return ADVANCE


def make_plan(services: Services, run: Run) -> tuple[Plan, list[Row]]:
    """Read the manifest and the settings, and store the plan and the rows. A retry keeps its settings."""
    bucket, keys = services.bucket, RunKeys(run.id)
    overrides, force = manifests.overrides(services, run.manifest)
    frozen = bucket.find(keys.plan, Plan)
    overrides = frozen.overrides if frozen else as_uploads(bucket, run.manifest, overrides)
    settings = frozen.settings if frozen else services.projects.run_settings(run.project, overrides)
    if "endpoint" in overrides and settings.endpoint != services.projects.settings(run.project).endpoint:
        run.warn("Endpoint settings belong to the project, so this run's do nothing. Use `settings set`.")
    if "monitor" in overrides and settings.monitor != services.projects.settings(run.project).monitor:
        run.warn("monitor.capture belongs to the project, so this run's does nothing. Use `settings set`.")
    stated = frozen.stated if frozen else sorted(CHOSEN_SETTINGS & settings.training.model_fields_set)
    etag = _weights_etag(services, settings.model)
    backbone_key = settings.model.backbone_config.backbone_key(etag)
    script = settings.training.entry_point and scripts.freeze(bucket, run.id, settings.training)

    dataset = project_dataset(services, run.project, settings, run)
    rows, report, run.task = dataset.rows, dataset.report, dataset.task
    run.warn(*dataset.warnings, *report.summary(only=OVERRULED))
    run.changes = changes_since_last_run(services, run, rows)
    record_labelled_captures(bucket, run.project, rows)
    bucket.write(keys.plan_report, report)  # Split starts from this copy, however often it is retried.
    bucket.write(keys.data_report, report)
    report.check(settings.dataset.max_bad_share)
    choice = _choose_task(services, run, dataset, settings)
    normal = choice.normal.name if choice.normal else None
    configs = (
        list(frozen.passes.values())
        if frozen
        else _backbones_to_compare(services, run, settings, rows, normal)
    )
    passes = {config.backbone_key(etag): config for config in configs}
    bucket.write_lines(keys.rows, Row, rows)
    bucket.write_lines(keys.edits, Edit, dataset.edits)

    prefix, split_round = code.publish(bucket), resplits.split_round(bucket, run.project)
    model = digest(
        _digest_dataset(dataset),
        _model_settings(settings),
        backbone_key,
        code.model_digest(),
        script,
        split_round,
        *passes,
        *stated,
        *filter(None, [normal, *choice.defects]),
    )
    plan = Plan(
        run=run.id,
        project=run.project,
        manifest=run.manifest,
        settings=settings,
        overrides=overrides,
        force=force,
        code=prefix,
        backbone_key=backbone_key,
        fingerprint=records.fingerprint(model, settings),
        model_fingerprint=model,
        task=run.task,
        normal=normal,
        defects=choice.defects,
        passes=passes,
        stated=stated,
        split_round=split_round,
        holds=dataset.holds,
    )
    if frozen:
        plan.live_heads, plan.live_pass = frozen.live_heads, frozen.live_pass
        plan.live_network, plan.live_student = frozen.live_network, frozen.live_student
    else:
        _prefer_live_model(services, plan)
    keep_or_choose(services, run, plan, rows)
    if plan.keep and plan.keep.passes:
        plan = plan.with_backbone(plan.keep.passes.kept)
    elif configs:
        # Splitting needs every image's embedding, and must come before Select, which may see no test image.
        plan = plan.with_backbone(plan.live_pass or configs[0])
        run.forecast = run.forecast or describe_selection_cost(settings, configs, plan.backbone_config, rows)
    bucket.write(keys.plan, plan)
    return plan, rows


def _backbones_to_compare(
    services: Services, run: Run, settings: Settings, rows: list[Row], normal: str | None
) -> list[BackboneConfig]:
    if settings.training.entry_point and settings.model.prefer != "balanced":
        run.warn("model.prefer does nothing with your own script, which gets the usual embeddings.")
    if settings.model.prefer != "balanced" or settings.training.reads_pixels:
        return candidate_configs(settings, for_detector=bool(normal))
    usual, sizes = settings.model.backbone_config, sample_sizes(services.clients, (row.uri for row in rows))
    larger = larger_inputs(usual, sizes, for_detector=bool(normal))
    return [usual, *larger] if larger else []


def _prefer_live_model(services: Services, plan: Plan) -> None:
    """Note the live version's heads and configuration, which stay unless others are clearly better."""
    history = services.projects.history(plan.project)
    name = history.run_of(version := history.baseline())
    run = services.runs.find(name) if name else None
    if not (version and run and (live := run.recipe)):
        return
    plan.live_network = live.network
    if live.kept == "student" and plan.settings.model.prefer == "size":
        plan.live_student = Baseline(version=version, run=run.id)
    if live.backbone in {each.backbone_config.backbone for each in plan.for_each_backbone()}:
        plan.live_heads = live.heads
    # A person who changes the preference is asking for another configuration.
    same = live.passes and live.passes.prefer == plan.settings.model.prefer
    if same and live.backbone_config in plan.passes.values():
        plan.live_pass = live.backbone_config


def _weights_etag(services: Services, model: ModelSettings) -> str:
    etag = ""
    if model.weights:
        if not model.weights.startswith("s3://"):
            raise InputError(
                f"model.weights is {model.weights!r}. It must be an s3:// prefix; `nestling run` and "
                "`nestling settings set` upload a folder for you."
            )
        bucket, key = S3Uri.parse(weights_uri(model))
        if not (head := Bucket(services.clients, bucket).head(key)):
            raise InputError(f"model.weights: {weights_uri(model)} does not exist. Upload it, or unset this.")
        etag = head["ETag"]
    return etag


def _choose_task(services: Services, run: Run, dataset: Dataset, settings: Settings) -> TaskChoice:
    """Gives the run its task, and refuses classes or costs that do not suit that."""
    standing = services.projects.normal(run.project, dataset.implied_normal)
    learnt = _live_classes(services, run.project, settings) if standing or settings.labels.normal else ()
    choice = choose_task(dataset.task, dataset.rows, settings, standing, learnt)
    run.task, task = choice.task, TASKS[choice.task]
    if choice.note:
        run.note(choice.note)
    if choice.normal:
        classes = task.model_classes([choice.normal.name, *choice.defects], choice.normal.name)
    else:
        _check_classes(run, dataset)
        classes = list({label for row in dataset.rows for label in row.labels})
    settings.decision.check(classes, task.exclusive_classes)
    return choice


def _live_classes(services: Services, project: str, settings: Settings) -> list[str]:
    """Those that the live version has learnt to name, as they are called today."""
    history = services.projects.history(project)
    live = history.run_of(history.baseline())
    dataset = services.bucket.find(RunKeys(live).summary, DatasetSummary) if live else None
    classes = dataset.classes if dataset and TASKS[dataset.task].has_heads else []
    return [renamed(name, settings.labels.rename) for name in classes]


def _check_classes(run: Run, dataset: Dataset) -> None:
    counts = Counter(label for row in dataset.rows for label in row.labels)
    small = too_small(counts)
    if len(counts) - len(small) < 2:
        found = " ".join(small[:10]) or TASKS[run.task].explain_too_few(list(counts))
        found = leaving_out(dataset.guesses) if dataset.guesses else found
        found = " ".join([found, *TASKS[run.task].advise([c for c in counts if counts[c] >= MIN_IMAGES])])
        raise InputError(f"{run.manifest.name}: a classifier needs two classes with enough images. {found}")


def _digest_dataset(dataset: Dataset) -> str:
    """Where a row stands in the manifest does not matter, nor who made an edit and when."""
    hashed = hashlib.sha256(b"held" if dataset.holds else b"")
    # The rows do not show an edit that only Split will apply, to a copy that has another ETag.
    changing = (edit for edit in dataset.edits if edit.kind != "confirm" or edit.was != (edit.labels,))
    hashed.update(repr(sorted((e.sha256, e.kind, e.labels, e.was) for e in changing if e.sha256)).encode())
    for row in sorted(dataset.rows, key=lambda row: row.uri):
        fields = (row.uri, row.etag, row.label, row.tags, row.group, row.split, row.confirmed)
        hashed.update(repr(fields).encode())
        if row.columns:  # They make the verdict's slices.
            hashed.update(repr(sorted(row.columns.items())).encode())
    return hashed.hexdigest()


def _model_settings(settings: Settings) -> dict[str, object]:
    # The label settings have already shaped the rows, the endpoint's and the monitor's are read at release,
    # and tracking only looks on.
    apart = {"locked", "labels", "endpoint", "monitor", "tracking", *records.JUDGING}
    return settings.model_dump(mode="json", exclude=apart)


def _estimate_cost(services: Services, run: Run, plan: Plan, rows: list[Row]) -> None:
    """Note what the run would cost on AWS, and warn if Process cannot finish in time."""
    new = Process(services, run, plan).estimate_new_images(rows)
    prepared = has_backbones(services.bucket, plan)
    run.estimate = costs.estimate(plan.settings, plan.backbone_config, len(rows), new, prepared)
    if run.estimate.warning:
        run.warn(run.estimate.warning)


def _fix_task(services: Services, run: Run, plan: Plan) -> None:
    """After every check, so that a run that is refused fixes nothing."""
    inferred = not (plan.settings.labels.normal or plan.promoted)
    normal = NormalClass(name=plan.normal, inferred=inferred) if plan.normal else None
    proposed = ProjectTask(task=LABEL_RULES[run.task].task, run=run.id, normal=normal)
    fixed = services.projects.fix_task(run.project, proposed)
    require_task(run.project, fixed.task, run.manifest.name, run.task)
    if fixed.run == run.id:
        run.note(announcement(run.project, fixed))


def _same_as_earlier(services: Services, plan: Plan) -> Run | None:
    """A run of the same inputs whose verdict still holds: what it met is still live, or it is live itself."""
    earlier = records.remembered(services, ProjectKeys(plan.project).result(plan.fingerprint))
    if not earlier or earlier.status not in ("registered", "declined"):
        return None
    if earlier.version:
        version = services.registry.find(plan.project, earlier.version)
        if not version or version.run != earlier.id:
            return None
    if control.has_lost_outputs(services, earlier, "evaluate"):
        return None
    history = decisions.observe(services, plan.project)
    is_live = earlier.version and earlier.version == history.baseline()
    return earlier if is_live or earlier.has_met(history) else None


def _reuse(services: Services, run: Run, earlier: Run) -> Transition:
    for step in run.steps[1:]:
        step.end("done" if earlier.step(step.name).status == "done" else "skipped", cached=True)
    for field in _RESULT:
        setattr(run, field, getattr(earlier, field))
    run.reused = earlier.id
    run.finish(earlier.status, earlier.reasons)
    records.save(services, run)
    return Transition(next="Done")
