"""Scoring a version on a labelled set with a processing job. It touches no split, ledger, cache or run.

An evaluation is named by its inputs, so asking for it again joins the running job, or reads the finished one.
"""

from collections.abc import Callable
from dataclasses import astuple

from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import DataReport, Problem, Row
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import InputError
from nestling.core.labels import Reading
from nestling.core.models import evaluations
from nestling.core.models.evaluations import ID_LENGTH, MAX_IMAGES, SetKeys, SetOrder
from nestling.core.runs.run import Plan, Run
from nestling.core.runs.steps import JobRef
from nestling.core.settings import Settings
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.rules import names
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.driver import JobStep
from nestling.pipeline.jobs.requests import Request, Requests
from nestling.pipeline.jobs.standalone import rejoin, run_to_end
from nestling.pipeline.services import Services
from nestling.pipeline.train.plan import with_etags


def check(services: Services, run: Run, source: str, reading: Reading, settings: Settings) -> None:
    """Refuse what cannot be scored, before any image is uploaded."""
    run.require_unpruned()
    if (images := len(reading.examples)) > MAX_IMAGES:
        raise InputError(
            f"{source} has {images:,} images, and an evaluation takes up to {MAX_IMAGES:,}. Use a sample."
        )
    summary = services.bucket.find(RunKeys(run.id).summary, DatasetSummary)
    known, today = summary.classes if summary else [], _namer(services, run, settings)
    if known and set(map(today, reading.classes)).isdisjoint(map(today, known)):
        found = names(list(reading.classes)) or "no tag"
        raise InputError(
            f"{source} has none of version {run.version}'s classes. It has {found}, "
            f"and the version has {names(known)}. If only the names differ, set labels.rename.OLD=NEW."
        )


def evaluate(
    services: Services,
    run: Run,
    source: str,
    reading: Reading,
    settings: Settings,
    waiting: Callable[[JobRef], object],
) -> SetKeys:
    """Run the job to its end. The reading's images must be in S3."""
    bucket, report, share = services.bucket, DataReport(), settings.dataset.max_bad_share
    report.add(
        Problem(kind="skipped", manifest=source, line=s.line, message=s.reason) for s in reading.skipped
    )
    rows = with_etags(services, _rows(source, reading, _namer(services, run, settings)), report)
    report.check(share)
    order = SetOrder(
        source=source,
        renames=settings.labels.rename,
        max_bad_share=share,
        report=report,
        warnings=reading.warnings + _unconfirmed(rows),
    )
    # Today's code, since that of an older version has no such job.
    requests = Requests(services.stack, run.project, code.publish(bucket))
    inputs = digest(run.id, order.model_dump(mode="json"), list(map(astuple, rows)), requests.code)
    keys = SetKeys(run.id, inputs[:ID_LENGTH])
    if bucket.head(keys.result):
        return keys

    def request(name: str) -> Request:
        arguments = ["--bucket", bucket.name, "--run", run.id, "--evaluation", keys.id]
        return requests.processing(
            name, "training.jobs.evaluate_set", settings.evaluation, arguments=arguments
        )

    def starting(job: JobRef) -> None:
        bucket.write_lines(keys.rows, Row, rows)
        bucket.update(keys.order, SetOrder, lambda kept: kept.jobs.append(job), absent=order.model_copy)

    job = JobStep("processing", f"{run.project}-evaluation", request)
    step = rejoin(services, keys.id, job, lambda: bool(bucket.head(keys.result)))
    run_to_end(services, step, job, starting=starting, waiting=waiting)
    return keys


def unfinished(services: Services, project: str) -> list[JobRef]:
    """The jobs that are still running."""
    stored = set(services.bucket.keys(f"{evaluations.PREFIX}{project}/"))
    every = {tuple(key.split("/")[2:4]) for key in stored if key.endswith("/order.json")}
    waiting = [keys for run, id in sorted(every) if (keys := SetKeys(run, id)).result not in stored]
    jobs = [job for keys in waiting for job in services.bucket.read(keys.order, SetOrder).jobs]
    return [job for job in jobs if (state := services.jobs.state(job)) and state.status == "running"]


def _namer(services: Services, run: Run, settings: Settings) -> Callable[[str], str]:
    """Gives a class the name that the version learnt it by, and then today's name for that."""
    learnt = services.bucket.read(RunKeys(run.id).plan, Plan).settings.labels.rename
    return lambda name: renamed(renamed(name, learnt), settings.labels.rename)


def _rows(source: str, reading: Reading, today: Callable[[str], str]) -> list[Row]:
    rows = []
    for example in reading.examples:
        row = Row(example.ref, today(example.label), source, example.line, example.group)
        row.confirmed = example.confirmed
        if example.tags is not None:
            row.tag(map(today, example.tags))
        rows.append(row)
    return rows


def _unconfirmed(rows: list[Row]) -> list[str]:
    count = sum(not row.confirmed for row in rows)
    words = f"A model chose {count:,} of these labels, and no person confirmed them, so they may flatter it."
    return [words] if count else []
