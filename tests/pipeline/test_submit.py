import json
from collections import Counter

import pytest

from nestling.core.labels.folders import open_path
from nestling.core.settings.schema import LabelSettings
from nestling.pipeline.dataset import manifests, submit
from nestling.pipeline.dataset.current import project_dataset
from nestling.pipeline.train import control


@pytest.mark.long
def test_public_layouts_mean_the_same_once_they_are_uploaded(services, shared_data):
    for name, meant in json.loads((shared_data / "layouts/readings.json").read_text()).items():
        labels = dict(pair.removeprefix("labels.").split("=") for pair in meant.get("set", ()))
        with open_path(shared_data / "layouts" / name / meant["source"], LabelSettings(**labels)) as reading:
            examples = submit.upload_images(services.bucket, name, reading.examples, lambda: None)
        upload = submit.upload_manifest(services.bucket, name, meant["source"], examples, {"labels": labels})
        run = control.on_object(services, upload.key, upload.version_id)
        settings = services.projects.settings(
            name, manifests.overrides(services, upload)[0], {"dataset": {"train_on_guesses": True}}
        )
        dataset = project_dataset(services, name, settings, run)
        rows = dataset.rows
        classes = Counter(label for row in rows for label in row.labels)
        splits = Counter(row.split for row in rows if row.split)
        assert (name, dataset.task, classes, splits) == (
            name,
            meant["task"],
            meant["classes"],
            meant.get("splits", {}),
        )
