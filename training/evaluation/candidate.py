"""Scores a run's candidate and its baselines on the same test images, and prepares a release's inputs."""

import tarfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import Path

import numpy as np

from nestling.core.dataset.splits import DatasetSummary
from nestling.core.settings.decision import DecisionSettings
from nestling.core.storage.archives import as_tar
from nestling.core.tasks.documents import BasePrediction, KnownAnswers, KnownImage
from nestling.core.tasks.task import TASKS as CORE_TASKS
from nestling.serving.answers import Answers
from nestling.serving.card import ModelError
from training.context import JobContext, say
from training.evaluation.baselines import BaselineComparison
from training.evaluation.evidence import gather_evidence
from training.evaluation.footprint import measure_footprint
from training.evaluation.predictor import CachedPredictor, fetch_images
from training.evaluation.promotion import unseen_test_images
from training.evaluation.scoring import AnsweredImages
from training.evaluation.suspects import list_suspect_good_parts
from training.evaluation.teacher import score_teacher
from training.evaluation.thresholds import dropped_settings, score_policy, store_held_out
from training.export.compiler_input import store_compiler_input
from training.tasks import TASKS

KNOWN_IMAGES = 100
_CLOSE_SCORE = 0.05
# For all the test images together, so that a function can read them.
MAX_PROBABILITIES = 1_000_000


def evaluate_candidate(job: JobContext, pool: ThreadPoolExecutor) -> None:
    """`pool` moves whole models about, which takes longer than scoring does."""
    summary, decision = job.bucket.read(job.keys.summary, DatasetSummary), job.plan.settings.decision
    rows = own_rows = list(job.bucket.read_splits(job.keys.run, "test"))
    classes, promoted = summary.classes, job.plan.promoted
    unseen = unseen_test_images(job, job.plan.test_run) if job.plan.test_run else None
    if unseen and unseen[0]:
        rows, classes = unseen
    say(f"Scoring {len(rows):,} test images")
    baselines = BaselineComparison(job, pool)
    candidate = CachedPredictor(job, as_trained=not promoted)
    _check_classes(candidate.card.classes, summary, decision)
    uploads = [pool.submit(store_compiler_input, job, candidate.graph, candidate.card)]
    fitter = store_held_out(job, candidate, summary)
    fitted = fitter.fit(decision) if fitter and decision.is_set else None
    if fitted and not promoted:
        candidate.adopt(fitted.policy, fitted.answers.prior_correction)
        uploads.append(pool.submit(_write_policy_model, job, candidate.folder))

    footprint = pool.submit(measure_footprint, candidate.folder)
    answers, size = candidate.answer_test(rows, is_candidate=True), candidate.card.preprocessing.size
    images = AnsweredImages(summary.task, rows, classes, answers)
    predictions = images.predictions()
    evaluation = images.evaluation(
        dataset_size=summary.size,
        on_target_images=bool(unseen and unseen[0]) or None,
        inputs={"image": [1, 3, *candidate.card.preprocessing.shape]},
        **baselines.compare(images, predictions),
    )
    # What a promoted model did at its origin says nothing of this project's images.
    if evaluation.on_target_images:
        evaluation.evidence = gather_evidence(job, images, None, size, job.plan.test_run)
    else:
        evaluation.evidence = gather_evidence(job, images, fitter, size)
    evaluation.footprint = footprint.result()
    evaluation.teacher = score_teacher(job, candidate, images)
    evaluation.heavier_live = baselines.heavier_live() if candidate.is_student else None
    live = evaluation.comparison.version if evaluation.comparison else None
    if live:
        evaluation.dropped_policy = dropped_settings(answers, baselines.answers[live]) or None
    if fitted:
        evaluation.policy = report = score_policy(decision, images, baselines.answers, live, baselines.fair)
        report.plain = images.without_policy().evaluation().judged
        report.held_out, report.promises = fitted.scores, fitted.guarantees

    list_suspect_good_parts(job, candidate.folder)
    _add_probabilities(predictions, answers)
    kind = CORE_TASKS[summary.task].prediction
    job.bucket.write_lines(job.keys.predictions, kind, predictions)
    job.bucket.write_lines(job.keys.notable, kind, (p for p in predictions if p.outcome().is_notable))
    if not promoted:  # It brought its known images.
        own = images
        if evaluation.on_target_images:  # The cache may hold those at another size than this model's.
            answered = candidate.answer_test(own_rows, is_candidate=True)
            own = AnsweredImages(summary.task, own_rows, summary.classes, answered)
        job.bucket.put(job.keys.known, _known_images(job, candidate, own))
    for upload in uploads:
        upload.result()
    job.bucket.write(job.keys.evaluation, evaluation)
    say(f"{evaluation.measure.capitalize()} is {evaluation.headline}")


def _check_classes(classes: list[str], summary: DatasetSummary, decision: DecisionSettings) -> None:
    task = CORE_TASKS[summary.task]
    if sorted(classes) != task.model_classes(summary.classes, summary.normal):
        raise ModelError("The classes in its model.json are not those of dataset.json.")
    if summary.normal:  # Split may have left a class to the detector, and its costs would then do nothing.
        decision.check(classes, task.exclusive_classes)


def _write_policy_model(job: JobContext, folder: Path) -> None:
    file = job.scratch / "model.tar.gz"
    # Weights do not compress.
    with tarfile.open(file, "w:gz", compresslevel=0) as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name)
    job.bucket.upload(job.keys.policy_model, file)


def _add_probabilities(predictions: Sequence[BasePrediction], answers: Answers) -> None:
    """Adds `review`, and every class's probability or, where that would be too many, the likeliest ones'."""
    most = max(MAX_PROBABILITIES // len(predictions), 1)
    for prediction, row, review in zip(predictions, answers.probabilities, answers.review, strict=True):
        prediction.review = bool(review) if answers.reviews else None
        likeliest = {answers.classes[at]: float(f"{row[at]:.7g}") for at in np.argsort(-row)[:most].tolist()}
        prediction.probabilities = likeliest | (prediction.probabilities or {})


def _known_images(job: JobContext, candidate: CachedPredictor, images: AnsweredImages) -> bytes:
    """An archive of a stratified sample of the test images, with the candidate's answers."""
    task, rows, answers = TASKS[images.task], images.rows, images.answers
    taken: Counter[int] = Counter()
    turns, is_close = [], np.zeros(len(rows), bool)
    if answers.good and answers.anomaly_scores is not None:
        # Rounding can tip these, and an overruled image's probabilities would not show that it was close.
        is_close = np.isclose(answers.anomaly_scores, answers.good.threshold, rtol=_CLOSE_SCORE)
    for index, stratum in enumerate(task.strata(task.labels(rows, len(images.classes))).tolist()):
        turns.append((is_close[index], taken[stratum], index))
        taken[stratum] += 1
    sample = [index for *_, index in sorted(turns)[:KNOWN_IMAGES]]
    rows = [rows[index] for index in sample]
    # The archive holds the cache's copies, which a model of another size does not answer as the originals.
    is_own_size = candidate.is_resized and not candidate.card.backbone_key
    answers = candidate.answer_cached(rows) if is_own_size else answers.take(np.array(sample))
    known = [
        KnownImage(
            name=row.sha256,
            probabilities=answers.probabilities[at].tolist(),
            answer=list(compress(answers.names, answers.given[at])),
            anomaly_score=None if answers.anomaly_scores is None else answers.anomaly_scores[at],
        )
        for at, row in enumerate(rows)
    ]
    pixels = fetch_images(job.bucket, rows)
    files = {image.name: data for image, data in zip(known, pixels, strict=True)}
    document = KnownAnswers(task=images.task, classes=answers.classes, images=known)
    return as_tar(files | {"answers.json": document.model_dump_json().encode()})
