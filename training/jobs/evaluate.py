"""Evaluate: score the candidate and its rivals on the same test images, and ready a release's inputs."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import compress

import onnx

from nestling.core.dataset.splits import DatasetRow, DatasetSummary
from nestling.core.errors import NestlingError
from nestling.core.gate.statistics import family_sizes
from nestling.core.storage.archives import as_tar, as_tar_gz
from nestling.core.tasks import TASKS as RULES
from nestling.core.tasks.documents import KnownAnswers, KnownImage
from nestling.core.tasks.outcomes import is_notable
from nestling.serving.card import ModelError
from nestling.serving.engines import ORIGINAL_FILE
from nestling.serving.policies import Policy
from training.context import Job, running, say
from training.evaluation import thresholds
from training.evaluation.baselines import BaselineComparison, contestant
from training.evaluation.scoring import fetch_images
from training.export.graph import static_copy
from training.tasks import TASKS
from training.tasks.task import Answered, Labels

KNOWN_IMAGES = 100


def main() -> None:
    with running("--live-run", "--live-version") as job:
        try:
            with ThreadPoolExecutor(2) as pool:
                _evaluate(job, pool)
        except ModelError as error:
            raise NestlingError(f"The trained model cannot be used. {error}") from error


def _evaluate(job: Job, pool: ThreadPoolExecutor) -> None:
    """`pool` moves whole models about, which takes longer than scoring does."""
    summary = job.bucket.read(job.keys.summary, DatasetSummary)
    lines = job.bucket.open(job.keys.split("test", ".jsonl")).read().splitlines()
    rows = [DatasetRow.model_validate_json(line) for line in lines]
    say(f"Scoring {len(rows):,} test images")
    contest = BaselineComparison(job, pool)
    candidate = contestant(job, job.plan.run)
    if sorted(candidate.card.classes) != summary.classes:
        raise ModelError("The classes in its model.json are not those of dataset.json.")
    uploads = [pool.submit(_write_neo_input, job, candidate.graph)]
    held, decision = (
        thresholds.keep_held_out(job, candidate.folder, candidate.card, summary),
        job.plan.settings.decision,
    )
    if fitted := held.fit(decision) if held and decision.is_set else None:
        candidate.adopt(Policy(candidate.card.classes, **fitted.policy))
        uploads.append(pool.submit(thresholds.pack, job, candidate.folder))
    task = TASKS[summary.task]
    given = Answered(candidate.card.classes, candidate.answer(rows, check=True))
    predictions = task.predictions(rows, summary.classes, given)
    size = candidate.card.preprocessing.size
    common = {
        "test_images": len(rows),
        "families": len(family_sizes(row.family for row in rows)),
        "dataset_size": summary.size,
        "unknown_rate": float(given.answers.unknown.mean()),
        "inputs": {"image": [1, 3, size, size]},
    }
    evaluation = task.evaluation(predictions, given, **common, **contest.hold(rows, predictions, given))
    live = evaluation.comparison.version if evaluation.comparison else None
    evaluation.dropped_policy = thresholds.dropped(given, contest.answers[live]) or None if live else None
    if fitted:
        plain, measure = (
            thresholds.without_policy(given, candidate.card),
            thresholds.PolicyScorer(decision, rows, summary.classes),
        )
        evaluation.policy = measure.report(
            given,
            plain,
            plain=task.evaluation(task.predictions(rows, summary.classes, plain), plain, **common).judged,
            held_out=fitted.tally,
            promises=fitted.promises,
            **measure.against(given, contest.answers, live),
        )
    thresholds.note_answers(predictions, given)
    job.bucket.write_lines(job.keys.predictions, RULES[task.name].prediction, predictions)
    job.bucket.write_lines(job.keys.notable, RULES[task.name].prediction, filter(is_notable, predictions))
    strata = task.strata(task.labels(rows, len(summary.classes)))
    job.bucket.put(job.keys.known, _known_images(job, rows, strata, given))
    for upload in uploads:
        upload.result()
    job.bucket.write(job.keys.evaluation, evaluation)
    say(f"{evaluation.measure.capitalize()} is {evaluation.headline}")


def _write_neo_input(job: Job, graph: onnx.ModelProto) -> None:
    files = {ORIGINAL_FILE: static_copy(graph).SerializeToString()}
    job.bucket.put(job.keys.neo_input, as_tar_gz(files, level=0))


def _known_images(job: Job, rows: list[DatasetRow], strata: Labels, given: Answered) -> bytes:
    """Test images with the candidate's answers, taking the classes in turn."""
    taken: Counter[int] = Counter()
    turns = []
    for index, stratum in enumerate(strata.tolist()):
        turns.append((taken[stratum], index))
        taken[stratum] += 1
    chosen = [index for _, index in sorted(turns)[:KNOWN_IMAGES]]
    known = KnownAnswers(
        task=job.plan.task,
        classes=given.classes,
        images=[
            KnownImage(
                name=rows[index].sha256,
                probabilities=given.answers.probabilities[index].tolist(),
                answer=list(compress(given.classes, given.answers.chosen[index])),
            )
            for index in chosen
        ],
    )
    images = fetch_images(job.bucket, [rows[index] for index in chosen])
    files = {image.name: data for image, data in zip(known.images, images, strict=True)}
    return as_tar(files | {"answers.json": known.model_dump_json().encode()})
