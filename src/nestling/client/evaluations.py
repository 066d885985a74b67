"""Scoring a version on a labelled set, and reading the scores that were kept."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from nestling.aws.set_evaluations import results_of
from nestling.client import sources
from nestling.client.arguments import Overrides, read_settings
from nestling.client.link import Link
from nestling.client.results import Listing, Result
from nestling.client.versions import EvaluationSummary
from nestling.core.dataset.rows import Problem
from nestling.core.errors import InputError
from nestling.core.history import Version
from nestling.core.models.policy import PolicyReport
from nestling.core.runs.steps import JobRef
from nestling.core.settings import Layer, flatten
from nestling.core.tasks import TaskName
from nestling.pipeline import evaluations as set_evaluations
from nestling.pipeline.dataset import submit
from nestling.pipeline.review.set_evaluations import SetEvidence
from nestling.pipeline.services import Services

_SETTINGS = ("labels.", "evaluation.", "dataset.max_bad_share")


class ClassFigures(Result):
    """The fields that may be None are a tag's."""

    images: int
    precision: float
    recall: float
    interval: tuple[float, float]
    """Of the recall."""
    f1: float
    average_precision: float | None = None
    threshold: float | None = None
    missed: int | None = None
    false_alarms: int | None = None


class Part(Result):
    images: int
    accuracy: float
    interval: tuple[float, float]


class Mistake(Result):
    """It has `label` and `confidence`, or if multi-label, `labels` and `probabilities`."""

    line: int
    uri: str
    label: str | None = None
    labels: list[str] | None = None
    predicted: str | list[str]
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    unknown: bool


class Evaluation(EvaluationSummary):
    BRIEF = ("version", "source", "images", "measure", "accuracy", "interval", "warnings", "classes")
    version: int
    task: TaskName
    measure: str
    """What `accuracy` is."""
    figures: dict[str, float]
    unknown_rate: float
    policy: PolicyReport | None = None
    """What its answers cost and how many need review, if it has a policy."""
    classes: dict[str, ClassFigures]
    confusion: dict[str, dict[str, int]] | None
    """Label, then answer. None if multi-label."""
    lacked_classes: list[str]
    known: Part | None
    unseen: Part | None
    wrong: int
    mistakes: list[Mistake]
    problems: list[Problem]
    scores: dict[str, Any] = Field(exclude=True)


def evaluate(link: Link, project: str, number: int, source: str, settings: Overrides) -> Evaluation:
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
    return _read(services, version, keys.id)


def evaluations(link: Link, project: str, number: int) -> Listing[Evaluation]:
    services = link.open()
    version = services.registry.version(services.projects.require(project), number)
    results = results_of(services.bucket, version.require_run())
    return Listing(_read(services, version, result.id) for result in results)


def _read(services: Services, version: Version, id: str) -> Evaluation:
    evidence = SetEvidence(services.bucket, version, id)
    return Evaluation(**evidence.view(), scores=evidence.scores)


def _only_those_that_apply(overrides: Layer) -> Layer:
    for key in flatten(overrides):
        if not key.startswith((*_SETTINGS, "format")):
            raise InputError(
                f"{key} does nothing here. An evaluation takes the labels and evaluation settings, and "
                "dataset.max_bad_share."
            )
    return overrides
