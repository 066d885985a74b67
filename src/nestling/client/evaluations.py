"""Scoring a version on a labelled set, and reading the scores that were kept."""

from dataclasses import replace
from pathlib import Path

from nestling.aws.set_evaluations import results_of
from nestling.client import sources
from nestling.client.arguments import Overrides, read_settings
from nestling.client.link import Link
from nestling.core.errors import InputError
from nestling.core.results import ResultList
from nestling.core.runs.steps import JobRef
from nestling.core.settings import Layer, flatten
from nestling.pipeline import evaluations as set_evaluations
from nestling.pipeline.dataset import submit
from nestling.pipeline.review.set_evaluations import SetEvaluation, read_evaluation

_SETTINGS = ("labels.", "evaluation.", "dataset.max_bad_share")


def evaluate(link: Link, project: str, number: int, source: str, settings: Overrides) -> SetEvaluation:
    overrides = _only_those_that_apply(read_settings(settings))
    services = link.open()
    version = services.registry.version(services.projects.require(project), number)
    run, resolved = services.runs.get(version.require_run()), services.projects.settings(project, overrides)
    name = Path(source).absolute().name
    labels = resolved.labels.model_copy(update={"task": run.task})
    with sources.reading_aloud(link, source, labels) as reading:
        set_evaluations.check(services, run, name, reading, resolved)
        with link.progress.counting("Uploading", len(reading.examples)) as count:
            uploaded = submit.upload_images(services.bucket, project, reading.examples, count)
    with link.progress.status("Starting the job") as say:

        def waiting(job: JobRef) -> None:
            say(services.jobs.doing(job)[:100] or f"Waiting for {job.name}")

        keys = set_evaluations.evaluate(
            services, run, name, replace(reading, examples=uploaded), resolved, waiting
        )
    return read_evaluation(services.bucket, version, keys.id)


def evaluations(link: Link, project: str, number: int) -> ResultList[SetEvaluation]:
    services = link.open()
    version = services.registry.version(services.projects.require(project), number)
    results = results_of(services.bucket, version.require_run())
    return ResultList(read_evaluation(services.bucket, version, result.id) for result in results)


def _only_those_that_apply(overrides: Layer) -> Layer:
    for key in flatten(overrides):
        if not key.startswith((*_SETTINGS, "format")):
            raise InputError(
                f"{key} does nothing here. An evaluation takes the labels and evaluation settings, and "
                "dataset.max_bad_share."
            )
    return overrides
