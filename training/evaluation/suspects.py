"""Adds the good parts that a model's detector takes for defects to the run's data report, for review."""

from pathlib import Path

import numpy as np

from nestling.analysis.label_audit import MAX_SUSPECTS
from nestling.core.dataset.rows import DataReport, Row
from nestling.core.tasks import ANOMALY
from training.context import JobContext
from training.data.suspects import suspect_of
from training.export.held_out import SUSPECTS_FILE


def list_suspect_good_parts(job: JobContext, model: Path) -> None:
    """The model's file has `rows` of train and validation, worst first, and the `chances` of a defect."""
    # A promoted model brings its origin's report, and no manifest's rows.
    if not ((model / SUSPECTS_FILE).is_file() and job.bucket.head(job.keys.rows)):
        return
    with np.load(model / SUSPECTS_FILE, allow_pickle=False) as file:
        chances = dict(zip(file["rows"][:MAX_SUSPECTS].tolist(), file["chances"].tolist(), strict=False))
    if not chances:
        return
    suspects = job.bucket.read_splits(job.keys.run, "train", "validation", only=chances)
    images = dict(zip(sorted(chances), suspects, strict=True))
    report = job.bucket.read(job.keys.data_report, DataReport)
    wanted = {image.uri for image in images.values()} - {each.uri for each in report.suspects}
    rows = {row.uri: row for row in job.bucket.read_lines(job.keys.rows, Row) if row.uri in wanted}
    for at, chance in chances.items():
        if row := rows.get(images[at].uri):
            report.suspects.append(suspect_of(row, images[at], chance, ANOMALY))
    job.bucket.write(job.keys.data_report, report)
