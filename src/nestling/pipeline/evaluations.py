"""Scoring a version on a labelled set with a processing job. It touches no split, ledger, cache or run.

An evaluation is named by its inputs, so asking for it again joins the running job, or reads the finished one.
"""

from collections.abc import Callable
from dataclasses import astuple

from nestling.core.dataset.renames import renamed
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import InputError
from nestling.core.labels.reading import Reading
from nestling.core.models.evaluations import ID_LENGTH, MAX_IMAGES, SetJobSpec, SetKeys
from nestling.core.runs.run import Plan, Run
from nestling.core.settings import Settings
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.task import TASKS
from nestling.core.wording import quote_names
from nestling.pipeline.dataset.identity import with_etags
from nestling.pipeline.jobs import code
from nestling.pipeline.jobs.standalone import OnJob, StandaloneJob
from nestling.pipeline.services import Services


def check(services: Services, run: Run, source: str, reading: Reading, settings: Settings) -> None:
    """Refuse what cannot be scored, before any image is uploaded."""
    run.require_unpruned()
    if (images := len(reading.examples)) > MAX_IMAGES:
        raise InputError(
            f"{source} has {images:,} images, and an evaluation takes up to {MAX_IMAGES:,}. Use a sample."
        )
    summary = services.bucket.find(RunKeys(run.id).summary, DatasetSummary)
    known, today = summary.classes if summary else [], _namer(services, run, settings)
    # To a detector, a class that it has never met is one more defect.
    if known and TASKS[run.task].has_heads and set(map(today, reading.classes)).isdisjoint(map(today, known)):
        found = quote_names(list(reading.classes)) or "no tag"
        raise InputError(
            f"{source} has none of version {run.version}'s classes. It has {found}, "
            f"and the version has {quote_names(known)}. If only the names differ, set labels.rename.OLD=NEW."
        )


def evaluate(
    services: Services,
    run: Run,
    source: str,
    reading: Reading,
    settings: Settings,
    on_poll: OnJob,
) -> SetKeys:
    """Run the job to its end. The reading's images must be in S3."""
    bucket, report, share = services.bucket, DataReport(), settings.dataset.max_bad_share
    report.include(reading.report(source))
    rows = with_etags(services, _rows(source, reading, _namer(services, run, settings)), report)
    report.check(share)
    spec = SetJobSpec(
        source=source,
        renames=settings.labels.rename,
        max_bad_share=share,
        report=report,
        warnings=reading.warnings + _unconfirmed(rows),
    )
    inputs = digest(run.id, spec.model_dump(mode="json"), list(map(astuple, rows)), code.publish(bucket))
    keys = SetKeys(run.id, inputs[:ID_LENGTH])
    if not bucket.head(keys.result):
        bucket.write_lines(keys.rows, Row, rows)
        StandaloneJob.from_spec(
            services,
            run.project,
            keys,
            spec,
            name="evaluation",
            module="evaluate_set",
            arguments=["--run", run.id, "--evaluation", keys.id],
            hosts=settings.evaluation,
        ).run(on_poll)
    return keys


def _namer(services: Services, run: Run, settings: Settings) -> Callable[[str], str]:
    """Gives a class the name that the version learnt it by, and then today's name for that."""
    learnt = services.bucket.read(RunKeys(run.id).plan, Plan).settings.labels.rename
    return lambda name: renamed(renamed(name, learnt), settings.labels.rename)


def _rows(source: str, reading: Reading, today: Callable[[str], str]) -> list[Row]:
    return [Row.of(example.renamed(today), source) for example in reading.examples]


def _unconfirmed(rows: list[Row]) -> list[str]:
    count = sum(not row.confirmed for row in rows)
    words = f"A model chose {count:,} of these labels, and no person confirmed them, so they may flatter it."
    return [words] if count else []
