"""A finished multi-label run, scored by the real task from made-up answers."""

import numpy as np

from nestling.core.dataset.rows import DataReport, Row, Suspect
from nestling.core.dataset.splits import DatasetRow
from nestling.serving.tasks.multi_label import TagAnswers
from tests.api.records import add_run, finish_run, store_pictures
from training.tasks.multi_label.evaluation import EVALUATOR


def answered(given):
    """Each later image is answered more surely."""
    classes = sorted({tag for tags in given for tag in tags})
    sure = np.linspace(0.6, 0.99, len(given), dtype=np.float32)[:, None]
    chances = np.where([[tag in tags for tag in classes] for tags in given], sure, 1 - sure)
    return TagAnswers.from_probabilities(classes, chances)


def add_tagged_run(services, project, triples, *, number=0, overrides=None):
    """From each image's tags, the candidate's, and the live version's or None."""
    bucket, run = services.bucket, add_run(services, project, number, "running")
    truths, ours, theirs = zip(*triples, strict=True)
    classes, spans = sorted({tag for tags in truths for tag in tags}), store_pictures(bucket)
    rows, tested = [], []
    for line, tags in enumerate(truths, start=1):
        key, span = f"images/{project}/{line}.jpg", spans[line % len(spans)]
        row = Row(bucket.uri(key), "", line, manifest=run.manifest.name, etag=str(line)).with_tags(tags)
        rows.append(row)
        numbers = list(map(classes.index, row.tags))
        tested.append(DatasetRow(sha256=str(line), uri=row.uri, tags=numbers, pixels=span, thumbnail=span))
    given = answered(ours)
    made = EVALUATOR.predictions(tested, classes, given)
    comparison = None if None in theirs else EVALUATOR.compare(made, given, answered(theirs), 1, 1)
    sizes = {"test_images": len(rows), "dataset_size": len(rows)}
    evaluation = EVALUATOR.evaluation(made, given, unknown_rate=0, inputs={}, comparison=comparison, **sizes)
    suspects = [
        Suspect(
            manifest=row.manifest,
            line=row.line,
            label=row.label,
            tags=row.tags,
            suggested=min(set(each.labels) ^ set(each.predicted)),
            score=0.97,
            **each.model_dump(include={"uri", "pixels", "thumbnail"}),
        )
        for row, each in zip(rows, made, strict=True)
        if each.outcome().wrong
    ]
    report = DataReport(images=len(rows), suspects=suspects)
    return finish_run(services, run, rows, made, evaluation, report, overrides)
