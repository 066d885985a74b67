"""Plan: freeze a run's inputs, and refuse bad ones before any job is paid for."""

import hashlib
from collections import Counter

from nestling.aws.bucket import Bucket
from nestling.aws.etags import list_etags
from nestling.core.dataset.rows import DataReport, Row, access_denied
from nestling.core.dataset.splits import too_small
from nestling.core.errors import InputError
from nestling.core.models.backbones import Recipe
from nestling.core.models.selection import BackboneSelection, Choice, describe_selection_cost, passes_for
from nestling.core.runs.run import Plan, Run
from nestling.core.settings import Settings
from nestling.core.settings.schema import Model
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import RunKeys, S3Uri, is_uploaded_image
from nestling.pipeline.dataset import manifests
from nestling.pipeline.jobs import code
from nestling.pipeline.services import Services
from nestling.pipeline.train import scripts

WEIGHTS_FILE = "model.safetensors"
# The settings that act on a model only once it is trained.
JUDGING = {"evaluation", "decision", "gate", "approval", "release"}


def make_plan(services: Services, run: Run) -> Plan:
    bucket, keys = services.bucket, RunKeys(run.id)
    overrides, force = manifests.overrides(services, run.manifest)
    frozen = bucket.find(keys.plan, Plan)
    settings = frozen.settings if frozen else services.projects.run_settings(run.project, overrides)
    if "endpoint" in overrides and settings.endpoint != services.projects.settings(run.project).endpoint:
        run.warn("Endpoint settings belong to the project, so this run's do nothing. Use `settings set`.")
    if "monitor" in overrides and settings.monitor != services.projects.settings(run.project).monitor:
        run.warn("monitor.capture belongs to the project, so this run's does nothing. Use `settings set`.")
    etag, recipes = _weights_etag(services, settings.model), _recipes(run, settings, frozen)
    passes = {recipe.backbone_key(etag): recipe for recipe in recipes}
    backbone_key = settings.model.recipe.backbone_key(etag)
    script = settings.training.entry_point and scripts.freeze(bucket, run.id, settings.training)

    report = DataReport()
    rows = with_etags(services, manifests.gather(services, run, settings, report), report)
    bucket.write(keys.plan_report, report)  # Split starts from this copy, however often it is retried.
    bucket.write(keys.data_report, report)
    report.check(settings.dataset.max_bad_share)
    _check_classes(run, rows)
    settings.decision.check({label for row in rows for label in row.labels}, run.task)
    bucket.write_lines(keys.rows, Row, rows)

    prefix = code.publish(bucket)
    model = digest(_digest_rows(rows), _what_shapes_a_model(settings), backbone_key, prefix, script, *passes)
    plan = Plan(
        run=run.id,
        project=run.project,
        manifest=run.manifest,
        settings=settings,
        overrides=overrides,
        force=force,
        code=prefix,
        backbone_key=backbone_key,
        fingerprint=fingerprint(model, settings),
        model_fingerprint=model,
        task=run.task,
        passes=passes,
        can_share_job=True,
    )
    if frozen:
        plan.live_heads, plan.live_pass = frozen.live_heads, frozen.live_pass
    elif live := _live_recipe(services, run.project):
        _stay_near(plan, live)
    if recipes:
        # Every image must take some pass before the split can say which of them may take part in a choice.
        chosen = bucket.find(keys.passes, BackboneSelection)
        plan = plan.through(chosen.kept if chosen else plan.live_pass or recipes[0])
        run.forecast = run.forecast or describe_selection_cost(settings, recipes, plan.recipe, rows)
    bucket.write(keys.plan, plan)
    return plan


def _recipes(run: Run, settings: Settings, frozen: Plan | None) -> list[Recipe]:
    if settings.training.entry_point and settings.model.prefer != "balanced":
        run.warn("model.prefer does nothing with your own script, which gets the usual embeddings.")
    return list(frozen.passes.values()) if frozen else passes_for(settings)


def _live_recipe(services: Services, project: str) -> Choice | None:
    history = services.projects.history(project)
    name = history.run_of(history.baseline())
    live = name and services.runs.find(name)
    return live.recipe if live else None


def _stay_near(plan: Plan, live: Choice) -> None:
    if live.backbone in {each.recipe.backbone for each in plan.every_pass}:
        plan.live_heads = live.heads
    # A person who changes the preference is asking for another pass.
    same = live.passes and live.passes.prefer == plan.settings.model.prefer
    if same and live.recipe in plan.passes.values():
        plan.live_pass = live.recipe


def fingerprint(model: str, settings: Settings) -> str:
    return digest(model, settings.model_dump(mode="json", include=JUDGING), settings.labels.rename)


def weights_uri(model: Model) -> str:
    return f"{model.weights.removesuffix(WEIGHTS_FILE).rstrip('/')}/{WEIGHTS_FILE}"


def _weights_etag(services: Services, model: Model) -> str:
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


def with_etags(services: Services, rows: list[Row], report: DataReport) -> list[Row]:
    listing = list_etags(services.clients, (row.uri for row in rows))
    report.images = len(rows)
    for row in rows:
        row.etag = listing.etags.get(row.uri, "")
    absent = ((row, S3Uri.parse(row.uri).bucket) for row in rows if not row.etag)
    report.add(
        row.problem("denied", access_denied(bucket))
        if bucket in listing.denied_buckets
        else row.problem("missing", _why_missing(row))
        for row, bucket in absent
    )
    return [row for row in rows if row.etag]


def _why_missing(row: Row) -> str:
    if is_uploaded_image(row.uri):
        return "it was not uploaded, or has been deleted. Mend the file or the line, then use `nestling run`."
    return "there is no such image. Upload it, or remove the line."


def _check_classes(run: Run, rows: list[Row]) -> None:
    counts = Counter(label for row in rows for label in row.labels)
    small = too_small(counts)
    if len(counts) - len(small) < 2:
        found = " ".join(small[:10]) or f"Every image is labelled {rows[0].label!r}."
        if run.task == "multi-label" and not small:
            found = (
                f"The only tag is {next(iter(counts))!r}. Make it a class, and the images without it another."
                if counts
                else "No image has a tag."
            )
        raise InputError(f"{run.manifest.name}: a classifier needs two classes with enough images. {found}")


def _digest_rows(rows: list[Row]) -> str:
    """Where a row stands in the manifest does not matter."""
    hashed = hashlib.sha256()
    for row in sorted(rows, key=lambda row: row.uri):
        label = row.label if row.tags is None else row.tags
        hashed.update(repr((row.uri, row.etag, label, row.group, row.split, row.confirmed)).encode())
    return hashed.hexdigest()


def _what_shapes_a_model(settings: Settings) -> dict[str, object]:
    # The label settings have already shaped the rows, the endpoint's and the monitor's are read at release,
    # and tracking only looks on.
    apart = {"locked", "labels", "endpoint", "monitor", "tracking", *JUDGING}
    return settings.model_dump(mode="json", exclude=apart)
