"""Evaluate's part in a decision policy: keeping the held-out answers that fit it, and scoring it."""

import io
from collections.abc import Mapping
from itertools import chain

import numpy as np

from nestling.analysis.thresholds.costs import LabelledSample
from nestling.analysis.thresholds.fitting import PolicyFitter
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import InputError
from nestling.core.labels.good_parts import NEEDS_DEFECTS
from nestling.core.models.policy import CostComparison, HeldOutImage, HeldOutSet, PolicyReport
from nestling.core.settings.decision import DecisionSettings
from nestling.core.tasks.task import TASKS
from nestling.serving.answers import ANOMALY, Answers
from nestling.serving.policies import CostModel, Mask
from training.context import JobContext
from training.evaluation.predictor import UnpackedModel
from training.evaluation.scoring import AnsweredImages, normal_if_coarse
from training.export.held_out import HELD_OUT_FILE, HeldOutAnswers


def store_held_out(job: JobContext, model: UnpackedModel, summary: DatasetSummary) -> PolicyFitter | None:
    """Stores the answers with their images, for the console. A model with no policy need not have any."""
    if not (job.plan.settings.decision.is_set or (model.folder / HELD_OUT_FILE).is_file()):
        return None
    if not (TASKS[summary.task].has_heads or (model.folder / HELD_OUT_FILE).is_file()):
        raise InputError(NEEDS_DEFECTS)
    held, card = HeldOutAnswers.read(model.folder), model.card
    if not len(held.rows):
        if job.plan.settings.decision.is_set:
            raise InputError(
                "A policy is fitted on held-out images whose labels a person confirmed, and this model has "
                "none. Add some confirmed labels and run again, or unset the decision settings."
            )
        return None
    wanted, column = set(held.rows.tolist()), {name: at for at, name in enumerate(card.classes)}
    columns = [column[name if name in column else ANOMALY] for name in summary.classes]
    rows = job.bucket.read_splits(job.keys.run, "train", "validation", only=wanted)
    images = [
        HeldOutImage(
            uri=row.uri,
            numbers=[columns[number] for number in row.numbers],
            family=-1 - place if row.family is None else row.family,
            weight=weight,
            thumbnail=row.thumbnail,
        )
        for place, (row, weight) in enumerate(zip(rows, held.weights, strict=True))
    ]
    about = HeldOutSet(
        task=summary.task,
        classes=card.classes,
        thresholds=card.calibration.thresholds,
        objects=sum((summary.families or summary.splits).values()),
        images=images,
        normal=summary.normal,
    )
    fitter = PolicyFitter(about, held.probabilities).with_prior_correction(card.calibration.prior_correction)
    np.save(array := io.BytesIO(), fitter.probabilities)
    job.bucket.put(job.keys.held_out_probabilities, array.getvalue())
    job.bucket.write(job.keys.held_out, fitter.about)
    return fitter


def score_policy(
    decision: DecisionSettings,
    images: AnsweredImages,
    baselines: Mapping[int, Answers],
    live: int | None = None,
    fair: Mapping[int, Mask] | None = None,
) -> PolicyReport:
    """The policy's cost and precision on the images, and its cost beside that of each baseline version.

    `fair` marks the images on which each baseline may be compared, if not on all.
    """
    (sample, costs), answers = _sample_and_costs(decision, images), images.answers
    every = np.ones(len(images.rows), bool)
    masks = {version: (fair or {}).get(version, every) for version in baselines}
    found = (
        _compare_costs(decision, images.take(rows), baselines[v].take(rows), v) for v, rows in masks.items()
    )
    comparisons = list(filter(None, found)) if decision.costs else []
    return PolicyReport(
        decision=decision,
        test=sample.score(_chosen(answers, sample), answers.review, costs, decision.min_precision),
        dearest=costs.table.max(),
        plain_cost=sample.mean_cost(_chosen(images.without_policy().answers, sample), costs),
        live=next((each for each in comparisons if each.version == live), None),
        best=max(comparisons, key=lambda each: each.candidate - each.other, default=None),
    )


def _compare_costs(
    decision: DecisionSettings, images: AnsweredImages, baseline: Answers, version: int
) -> CostComparison | None:
    """Classes that the baseline lacks are left out. Beside a detector, any flag on a defect is right."""
    (sample, costs), both = _sample_and_costs(decision, images, baseline), (images.answers, baseline)
    rows, columns = costs.comparable(sample.truth, *(np.isin(sample.classes, each.classes) for each in both))
    marks = [_chosen(each, sample) for each in both]
    if normal := normal_if_coarse(*both):
        good, rows = sample.classes.index(normal), np.ones_like(rows)
        marks = [np.where((sample.truth | each)[:, [good]], each, sample.truth) for each in marks]
    if not rows.any():
        return None
    ours, theirs = (costs.of(sample.truth & columns, each & columns) for each in marks)
    return sample.compare(ours, theirs, rows, version)


def _sample_and_costs(
    decision: DecisionSettings, images: AnsweredImages, *others: Answers
) -> tuple[LabelledSample, CostModel]:
    """Over every class that the images or any of the models have."""
    expected = list(map(images.answers.expected, images.classes))
    classes = list(dict.fromkeys(chain(expected, *(each.names for each in (images.answers, *others)))))
    columns = list(map(classes.index, expected))
    labels = [[columns[number] for number in row.numbers] for row in images.rows]
    families = [row.family for row in images.rows]
    return LabelledSample.of(classes, labels, families), images.answers.cost_model(decision.costs, classes)


def _chosen(answers: Answers, sample: LabelledSample) -> Mask:
    """In the sample's columns. Where classes were merged, several of an older model's have one name."""
    marks, column = np.zeros(sample.truth.shape, bool), {name: at for at, name in enumerate(sample.classes)}
    for own, name in enumerate(answers.names):
        marks[:, column[name]] |= answers.given[:, own]
    return marks


def decision_settings(answers: Answers) -> DecisionSettings:
    """The settings behind a version's policy, with its classes as `answers` calls them."""
    if not (policy := answers.policy):
        return DecisionSettings()
    now = dict(zip(policy.classes, answers.classes, strict=True))
    costs = {now.get(t, t): {now.get(a, a): c for a, c in row.items()} for t, row in policy.costs.items()}
    return DecisionSettings(costs=costs, min_precision=policy.min_precision)


def dropped_settings(candidate: Answers, live: Answers) -> list[str]:
    """The settings for deciding that the live version has, and the candidate lacks."""
    ours = decision_settings(candidate)
    lost = [
        f"decision.{name}" for name, value in decision_settings(live) if value and not getattr(ours, name)
    ]
    return [*lost, "labels.normal"] if live.good and not candidate.good else lost
