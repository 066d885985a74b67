"""Chooses the images on which a promoted model is judged."""

from concurrent.futures import ThreadPoolExecutor
from itertools import compress

from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetRow, DatasetSummary
from nestling.core.storage.layout import RunKeys
from nestling.serving.sessions import cores
from training.context import JobContext, say
from training.evaluation.leakage import find_leakage
from training.evaluation.predictor import PredictedImage, Predictor


def unseen_test_images(job: JobContext, run: str) -> tuple[list[DatasetRow], list[str]]:
    """The test images of `run` that the job's model learnt nothing of, and the classes that they index."""
    keys, predictor = RunKeys(run), Predictor(job)
    classes = job.bucket.read(keys.summary, DatasetSummary).classes
    rows = list(job.bucket.read_splits(run, "test"))

    def predict(row: DatasetRow) -> PredictedImage:
        labelled = Row(row.uri, "", 0, manifest=run).with_tags(classes[number] for number in row.numbers)
        return PredictedImage(labelled, row.sha256, predictor.run(job.bucket.get_span(row.pixels)))

    say(f"Looking for the model's training images among this project's {len(rows):,} test images")
    with ThreadPoolExecutor(2 * cores()) as pool:
        leakage = find_leakage(job, predictor, pool, list(pool.map(predict, rows)), {})
    if leakage.itself is None:
        return [], classes
    leaked = leakage.itself if leakage.relative is None else leakage.itself | leakage.relative
    families = {row.family for row in compress(rows, leaked)} - {None}
    return [row for row in compress(rows, ~leaked) if row.family not in families], classes
