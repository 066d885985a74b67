"""What Plan and Split make of a class of good parts, on the in-memory AWS. Each run stops at Train."""

import pytest

from nestling.aws.plans import read_plan
from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset import submit
from tests.simulation import programs
from tests.simulation.acts import SETTINGS
from tests.simulation.programs import CLASSES, photo

GOOD, COMMON, RARE = CLASSES


@pytest.fixture
def plan_and_split(operator, monkeypatch):
    def stop(*_):
        raise SystemExit("Not trained.")

    def run(project, counts, group=None, normal=None, **overrides):
        bucket, examples = operator.services.bucket, []
        for label, count in zip(CLASSES, counts, strict=False):
            for number in range(count):
                operator.s3.write(key := f"photos/{label}-{number}.png", photo(label, number))
                examples.append(
                    Example(bucket.uri(key), label, len(examples) + 1, group if label == COMMON else None)
                )
        layer = SETTINGS | overrides
        upload = operator.do(
            lambda: submit.upload_manifest(bucket, project, "p", examples, layer, normal=normal)
        )
        record = operator.services.runs.get(upload.run_id)
        assert record.step("split").status == "done", record.reasons
        assert read_plan(bucket, record.id).task == record.task
        return record, bucket.read(RunKeys(record.id).summary, DatasetSummary)

    monkeypatch.setattr(programs, "_train", stop)
    return run


def test_a_project_remembers_its_good_class_and_leaves_rare_defects_to_the_detector(plan_and_split):
    first, _ = plan_and_split("line", [9], labels={"normal": GOOD})
    grown, dataset = plan_and_split("line", [9, 20, 15])
    assert (first.task, grown.task) == ("anomaly", "single-label")
    assert (dataset.normal, dataset.classes, dataset.unlearnt) == (GOOD, [GOOD, COMMON], {RARE: 15})
    assert dataset.size == 44


def test_many_photos_of_one_defective_object_make_no_classifier(plan_and_split):
    run, dataset = plan_and_split("line", [9, 20], group="one part", labels={"normal": GOOD})
    assert (run.task, dataset.class_counts[COMMON]["test"]) == ("anomaly", 20)
    assert any("left to the detector" in warning for warning in run.warnings)


def test_a_layout_gives_a_good_class_only_to_a_new_project(plan_and_split):
    assert plan_and_split("line", [6, 6], normal=GOOD)[0].task == "anomaly"
    run, dataset = plan_and_split("parts", [6, 6], normal=GOOD)
    assert (run.task, dataset.normal) == ("single-label", None)
