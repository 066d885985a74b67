"""Runs on moto whose model tells colours apart. Plan, the Evaluate job, Gate and Register are real."""

import io
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from scipy.special import expit, softmax

from nestling.core.dataset.splits import DatasetRow, DatasetSummary, Span
from nestling.core.runs.run import Plan
from nestling.core.storage.archives import as_tar_gz
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.train import control
from nestling.serving.calibration import Calibration
from nestling.serving.card import Card
from nestling.serving.images import Preprocessing
from tests.pipeline.uploads import act, upload, with_dataset
from tests.serving.models import SIZE, colour_graph, encoded, plain
from training.export.held_out import write_calibrated_card
from training.heads.data import FeatureSet
from training.jobs import evaluate
from training.tasks import TASKS

CLASSES = ["=crack()", "fine", "st.ain <b>"]
CRACK, FINE, STAIN = CLASSES
LABELS = {f"{number}-{copy}.jpg": name for number, name in enumerate(CLASSES) for copy in range(5)}
SPLITS = {"train": 700, "validation": 100, "test": 200}
NOISE = 20


def pictures(count, seed, skill=2.5, tags=False):
    """The truth, and colours in which a channel is brighter if the image has that class."""
    chance = np.random.default_rng(seed)
    truth = (
        chance.random((count, 3)) < 0.4
        if tags
        else np.eye(3, dtype=bool)[chance.choice(3, count, p=[0.15, 0.7, 0.15])]
    )
    colours = 128 + NOISE * (skill * (truth - 0.5) + chance.normal(size=truth.shape))
    return truth, colours.round().clip(0, 255).astype(np.uint8)


def trained(services, name="labels.csv", skill=2.5, splits=SPLITS, tags=False, **options):
    """A run as its training job leaves it."""
    run = upload(services, LABELS, name=name, project="tiles", **options)
    act(run, "plan")
    run, bucket, keys = with_dataset(services, run), services.bucket, RunKeys(run.id)
    truth, colours = pictures(sum(splits.values()), 0, skill, tags)
    rows, start, task = _rows(bucket, truth, colours, tags), 0, "multi-label" if tags else "single-label"
    for split, count in splits.items():
        lines = (f"{row.model_dump_json()}\n" for row in rows[start : start + count])
        bucket.put(keys.split(split, ".jsonl"), "".join(lines).encode())
        start += count
    summary = DatasetSummary(
        digest="d", classes=CLASSES, splits=splits, class_counts={}, backbone_key="", task=task
    )
    bucket.write(keys.summary, summary)
    bucket.write(keys.plan, plan := bucket.read(keys.plan, Plan).model_copy(update={"task": task}))
    embeddings = (colours.astype(np.float32) - 128) / NOISE
    np.save(array := io.BytesIO(), embeddings[-splits["test"] :])
    bucket.put(keys.split("test", ".npy"), array.getvalue())
    key = f"{keys.training}job/output/model.tar.gz"
    bucket.put(
        key, _model(embeddings[: -splits["test"]], truth[: -splits["test"]], skill, task, plan.backbone_key)
    )

    def finish_training(stored):
        stored.model, stored.splits, stored.task = bucket.uri(key), splits, task
        stored.step("train").end()

    return services.runs.update(run.id, finish_training)


def _rows(bucket, truth, colours, tags):
    shard, rows, key = io.BytesIO(), [], f"cache/{hash(colours.tobytes())}.tar"
    for number, (marks, colour) in enumerate(zip(truth, colours, strict=True)):
        span = Span(shard=key, offset=shard.tell(), length=shard.write(encoded(plain(colour))))
        label = {"tags": np.flatnonzero(marks).tolist()} if tags else {"label": marks.argmax()}
        rows.append(
            DatasetRow(sha256=str(number), uri=f"s3://b/{number}.png", pixels=span, thumbnail=span, **label)
        )
    bucket.put(key, shard.getvalue())
    return rows


def _model(held_out, truth, skill, task, backbone_key):
    logits = skill * held_out
    probabilities = (expit(logits) if task == "multi-label" else softmax(logits, axis=1)).astype(np.float32)
    rows = np.arange(len(logits))
    labels = truth.astype(np.int8) if task == "multi-label" else truth.argmax(axis=1)
    data = FeatureSet(TASKS[task], 3, labels, rows, {}, {})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        onnx.save(colour_graph(np.eye(3) * skill), folder / "model.onnx")
        preprocessing = Preprocessing(SIZE, (128 / 255,) * 3, (NOISE / 255,) * 3)
        card = Card(CLASSES, preprocessing, Calibration(), backbone_key, task=task)
        write_calibrated_card(folder, card, data, CLASSES, rows, probabilities)
        return as_tar_gz({file.name: file.read_bytes() for file in folder.iterdir()})


def to_the_end(services, run):
    """What the state machine would do, from wherever the run stands. Any job but Evaluate is a failure."""
    for step in run.steps:
        if services.runs.get(run.id).status != "running":
            break
        move = act(run, step.name)
        if move.get("request"):
            assert step.name == "evaluate", f"{step.name} asked for a job"
            with mock.patch.object(
                sys, "argv", ["job", *move["request"]["AppSpecification"]["ContainerArguments"]]
            ):
                evaluate.main()
            services.clients["sagemaker"].create_processing_job(**move["request"])
            act(run, step.name)
        elif move["next"] == "Gate" and not move["passed"]:
            act(run, "decline")
    act(run, "track")
    return services.runs.get(run.id)


def started_by(services, manifest):
    return to_the_end(services, control.on_object(services, manifest.key, manifest.version_id))


def stored(services, run, name):
    return json.loads(services.bucket.get(getattr(RunKeys(run.id), name)))
