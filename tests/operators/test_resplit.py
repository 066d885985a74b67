"""A project that was split without its groups is split afresh, and old versions are compared only fairly."""

import pytest

from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import SPLITS, DatasetRow
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.task import TASKS
from nestling.pipeline.dataset import resplits
from tests.operators.conftest import KEYS, PROJECT
from tests.simulation.programs import CLASSES, photo


def splits_of(operator, run):
    bucket, keys = operator.services.bucket, RunKeys(run.id)
    return {
        DatasetRow.model_validate_json(line).uri: split
        for split in SPLITS
        for line in bucket.open_buffered(keys.split(split, ".jsonl"))
    }


@pytest.fixture
def grouped(operator):
    """Version 2 is live, and each patient has an image in its train split."""
    run = operator.run(photos=12, approval="automatic")
    splits, examples = splits_of(operator, run), []
    for label in CLASSES[:2]:
        uris = sorted((uri for uri in splits if label in uri), key=lambda uri: SPLITS.index(splits[uri]))
        for place, uri in enumerate(uris):
            examples.append(Example(uri, label, len(examples) + 1, group=f"{label}-{place % 4}"))
    assert operator.history.live.version == 2
    return examples


def resplit(operator):
    operator.do(lambda: resplits.resplit(operator.services.bucket, PROJECT, "a person"))


def test_the_failure_names_the_command_which_keeps_groups_together(operator, grouped):
    assert "use `nestling resplit`" in operator.submit(grouped).reasons[0]
    resplit(operator)
    assert not resplits.has_splits(operator.services.bucket, PROJECT)
    run = operator.submit(grouped, approval="automatic")
    splits = splits_of(operator, run)
    assert len(splits) == len(grouped)
    assert len({(each.group, splits[each.uri]) for each in grouped}) == 8
    assert (run.status, operator.history.live.version) == ("registered", 2)
    assert "version 2, which was trained on other splits" in run.held[0]
    assert not [warning for warning in run.warnings if "ledger" in warning]

    for key in (KEYS.ledger_of(1), KEYS.resplits):
        operator.delete(key, for_good=key != KEYS.resplits)
    assert splits_of(operator, operator.submit(grouped, split={"seed": 5})) == splits


def test_an_old_version_is_compared_only_on_objects_that_it_never_trained_on(operator, grouped):
    bucket = operator.services.bucket
    for example in grouped:
        example.split = "test" if example.group.endswith("0") else "train"
    for label in CLASSES[:2]:
        operator.s3.write(key := f"photos/{label}-new.png", photo(label, 50))
        grouped.append(Example(bucket.uri(key), label, len(grouped) + 1, key, "test"))
    resplit(operator)
    run = operator.submit(grouped)
    evaluation = bucket.read(RunKeys(run.id).evaluation, TASKS[run.task].evaluation)
    assert (evaluation.test_images, evaluation.comparison.images) == (8, 2)
    assert "objects it never trained on: 2 of 8." in " ".join(run.reasons)
