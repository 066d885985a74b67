"""Evaluate's part in a policy: fitting it, making the model that carries it, and measuring it."""

import io
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nestling.analysis.thresholds.costs import Marks, Sample
from nestling.analysis.thresholds.fitting import PolicyFitter
from nestling.core.dataset.splits import DatasetRow, DatasetSummary
from nestling.core.models.policy import CostComparison, HeldOutImage, HeldOutSet, PolicyReport
from nestling.core.settings.decision import Decision
from nestling.core.tasks.documents import BasePrediction
from nestling.serving.answers import under_policy
from nestling.serving.card import Card
from nestling.serving.policies import cost_matrix, tag_costs
from training.context import Job
from training.export.held_out import HELD_OUT_FILE, HeldOutAnswers
from training.tasks.task import Answered

# For all the test images together, so that a function can read them.
MAX_PROBABILITIES = 1_000_000


def keep_held_out(job: Job, folder: Path, card: Card, summary: DatasetSummary) -> PolicyFitter | None:
    """Stores the answers with their images, for the console. A model with no policy need not have any."""
    if not (job.plan.settings.decision.is_set or (folder / HELD_OUT_FILE).is_file()):
        return None
    answers = HeldOutAnswers.read(folder)
    lines = chain(*(job.bucket.open_buffered(job.keys.split(s, ".jsonl")) for s in ("train", "validation")))
    wanted, column = set(answers.rows.tolist()), {name: at for at, name in enumerate(card.classes)}
    rows = (DatasetRow.model_validate_json(line) for number, line in enumerate(lines) if number in wanted)
    images = [
        HeldOutImage(
            uri=row.uri,
            numbers=[column[summary.classes[number]] for number in row.numbers],
            family=-1 - place if row.family is None else row.family,
            weight=weight,
            thumbnail=row.thumbnail,
        )
        for place, (row, weight) in enumerate(zip(rows, answers.weights, strict=True))
    ]
    about = HeldOutSet(
        task=summary.task,
        classes=card.classes,
        thresholds=replace(card, policy=None).thresholds,
        power=1,
        offsets=[],
        objects=sum((summary.families or summary.splits).values()),
        images=images,
    )
    held = PolicyFitter(about, answers.probabilities, under_policy).calibrated()
    np.save(array := io.BytesIO(), held.probabilities)
    job.bucket.put(job.keys.held_out_probabilities, array.getvalue())
    job.bucket.write(job.keys.held_out, held.about)
    return held


def pack(job: Job, folder: Path) -> None:
    """Weights do not compress."""
    file = job.scratch / "model.tar.gz"
    with tarfile.open(file, "w:gz", compresslevel=0) as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name)
    job.bucket.upload(job.keys.policy_model, file)


def note_answers(predictions: Sequence[BasePrediction], given: Answered) -> None:
    """Add `review`, and every class's probability or, where that would be too many, the likeliest ones'."""
    answers, most = given.answers, max(MAX_PROBABILITIES // len(predictions), 1)
    for prediction, row, review in zip(predictions, answers.probabilities, answers.review, strict=True):
        prediction.review = bool(review) if answers.reviews else None
        likeliest = {given.classes[at]: float(f"{row[at]:.7g}") for at in np.argsort(-row)[:most].tolist()}
        prediction.probabilities = likeliest | (prediction.probabilities or {})


def without_policy(given: Answered, card: Card) -> Answered:
    thresholds = replace(card, policy=None).thresholds
    return Answered(given.classes, replace(given.answers, thresholds=thresholds, policy=None))


class PolicyScorer:
    """Any version's answers for some images, at one policy's costs."""

    def __init__(self, decision: Decision, rows: Sequence[DatasetRow], classes: list[str]) -> None:
        """`classes` are those that the rows' numbers name."""
        self._decision, self._rows, self._classes = decision, rows, classes

    def report(self, given: Answered, plain: Answered, /, **more: Any) -> PolicyReport:
        sample, prices = self._priced(given)
        promised = self._decision.min_precision
        return PolicyReport(
            decision=self._decision,
            test=sample.tally(_chosen(given, sample), given.answers.review, prices, promised),
            dearest=prices.max(),
            plain_cost=sample.cost(_chosen(plain, sample), prices),
            **more,
        )

    def against(self, given: Answered, rivals: Mapping[int, Answered], live: int | None) -> dict[str, Any]:
        """The report's fields on other versions."""
        found = (self._compare(given, other, version) for version, other in rivals.items())
        met = list(filter(None, found)) if self._decision.costs else []
        return {
            "live": next((each for each in met if each.version == live), None),
            "best": max(met, key=lambda each: each.candidate - each.other, default=None),
        }

    def _compare(self, given: Answered, other: Answered, version: int) -> CostComparison | None:
        """As for accuracy, the classes that the other version lacks are left out."""
        sample, prices = self._priced(given, other)
        known = np.isin(sample.classes, other.classes)
        shared = np.full(len(self._rows), known.any()) if sample.tags else (sample.truth & known).any(axis=1)
        if not shared.any():
            return None
        if sample.tags:
            prices = prices * (known & np.isin(sample.classes, given.classes))
        ours, theirs = (sample.costs(_chosen(each, sample), prices) for each in (given, other))
        return sample.compare(ours, theirs, np.asarray(shared), version)

    def _priced(self, *versions: Answered) -> tuple[Sample, Any]:
        classes = list(dict.fromkeys(chain(self._classes, *(each.classes for each in versions))))
        tags, rows = versions[0].answers.thresholds is not None, self._rows
        sample = Sample.of(classes, tags, [row.numbers for row in rows], [row.family for row in rows])
        return sample, (tag_costs if tags else cost_matrix)(self._decision.costs, classes)


def _chosen(given: Answered, sample: Sample) -> Marks:
    """In the sample's columns. Where classes were merged, several of an older model's have one name."""
    marks, column = np.zeros(sample.truth.shape, bool), {name: at for at, name in enumerate(sample.classes)}
    for own, name in enumerate(given.classes):
        marks[:, column[name]] |= given.answers.chosen[:, own]
    return marks


def decision_of(given: Answered) -> Decision:
    """The settings behind a version's answers, with its classes as `given` calls them."""
    if not (policy := given.answers.policy):
        return Decision()
    now = dict(zip(policy.classes, given.classes, strict=True))
    costs = {now.get(t, t): {now.get(a, a): c for a, c in row.items()} for t, row in policy.costs.items()}
    return Decision(costs=costs, min_precision=policy.min_precision)


def dropped(given: Answered, live: Answered | None) -> list[str]:
    """The settings that the live version has, and the candidate lacks."""
    ours, theirs = decision_of(given), decision_of(live) if live else Decision()
    return [f"decision.{name}" for name, value in theirs if value and not getattr(ours, name)]
