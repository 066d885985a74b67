"""Compares a student with its teacher, and with an ordinary fine-tuning of the same network for as long.

python -m benchmarks.student WORK SET... [--digits BACKGROUNDS] [--folds 5]

A SET has class folders, or a labels.csv of image, label and family, or a one-hot.csv of tags. --digits adds a
made-up set of printed digits, over the photos in that folder. WORK keeps the teacher's outputs and each
finished model. Each model is trained by the job's own code, in a process of its own, with no setting.

The ordinary fine-tuning has no teacher and chooses nothing. It trains every layer at 224 px, with flips and
crops, from a fitted head, and keeps an epoch as the student does. It is scored as it is, and again with its
head refitted as the student's is, which leaves the teacher as the main difference.
Each is tested on a fifth of the set. --folds tests the student and teacher on more fifths, pooled.
Intervals are 95% bootstrap intervals over families.
"""

import argparse
import json
import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.photos import folder_of, outputs_of
from benchmarks.student_sets import LabelledSet, load, write_digits
from nestling.core.dataset.patches import PATCHES_FILE, PatchIndex, features_key
from nestling.core.dataset.splits import DatasetRow, DatasetSummary, Span
from nestling.core.models.backbones import DEFAULT_CONFIG, SIZE, STUDENT
from nestling.core.settings import Settings
from nestling.core.tasks.task import TASKS
from nestling.serving.classifier import Classifier
from nestling.serving.images import pixels_of
from nestling.serving.outputs import EMBEDDING, FEATURES, LOGITS, PATCHES
from nestling.serving.postprocessing import Postprocessor
from training.backbones.weights import locate
from training.cluster import Cluster
from training.data.channels import Channels
from training.diagnostics.monitor import TrainingMonitor
from training.export.artifact import write_frozen_model, write_model
from training.export.student import write_student
from training.finetune.recipe import SIZES
from training.finetune.student import train_student
from training.heads.linear import LinearHead
from training.heads.probe import LinearProbe
from training.heads.selection import select_heads
from training.host import TrainingHost
from training.tasks.multi_label.ranking import average_precision

ORDINARY = {"unfreeze_blocks": 100, "learning_rate": 3e-4, "augment": ["flip", "crop"]}
REFITTED = "ordinary, refitted"
DRAWS = 2000


def write_channels(photos: LabelledSet, fold: int, folder: Path, work: Path) -> None:
    """What Process and Split would leave, had they been told the families."""
    for name in ("dataset", "pixels", "patches", "plan"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    splits, index, dataset = photos.splits(fold), {}, folder / "dataset"
    exclusive = TASKS[photos.task.name].exclusive_classes
    with (folder / "pixels/all").open("wb") as pixels, (folder / "patches/all").open("wb") as patches:
        for split in ("train", "validation"):
            rows, lines = splits[split].tolist(), []
            seen = outputs_of([photos.paths[row] for row in rows], DEFAULT_CONFIG, work)
            for row, outputs in zip(rows, seen, strict=True):
                span = Span(
                    shard="all", offset=pixels.tell(), length=pixels.write(photos.paths[row].read_bytes())
                )
                index[str(row)] = Span(
                    shard="all", offset=patches.tell(), length=patches.write(outputs[PATCHES].tobytes())
                )
                label = photos.labels[row]
                fields = {"label": label} if exclusive else {"tags": np.flatnonzero(label).tolist()}
                fields |= {"sha256": str(row), "uri": str(row), "pixels": span, "thumbnail": span}
                line = DatasetRow.model_validate(fields | {"family": photos.families[row]})
                lines.append(f"{line.model_dump_json()}\n")
            (dataset / f"{split}.jsonl").write_text("".join(lines))
            np.save(dataset / f"{split}.npy", [each[EMBEDDING] for each in seen])
            np.save(dataset / features_key(f"{split}.npy"), [each[FEATURES] for each in seen])
    (dataset / PATCHES_FILE).write_text(PatchIndex(images=index).model_dump_json())
    counts = {name: len(rows) for name, rows in splits.items()}
    summary = {"digest": "", "classes": photos.classes, "splits": counts, "class_counts": {}}
    summary |= {"backbone_key": DEFAULT_CONFIG.backbone_key(), "task": photos.task.name}
    (dataset / "dataset.json").write_text(DatasetSummary.model_validate(summary).model_dump_json())
    plan = {"run": "benchmark", "project": "benchmark", "manifest": {}, "settings": Settings().as_json()}
    (folder / "plan/plan.json").write_text(json.dumps(plan))


def fold_folder(source: Path, fold: int, work: Path) -> Path:
    return work / (f"{source.name}-{fold}" if fold else source.name)


def train(source: Path, fold: int, work: Path, kind: str, changes: dict[str, Any]) -> None:
    """Leaves the model, its log and its answers for the test split in a folder named `kind`."""
    photos, folder = load(source), fold_folder(source, fold, work)
    shutil.rmtree(out := folder / kind, ignore_errors=True)
    out.mkdir()
    os.environ |= {
        f"SM_CHANNEL_{n.upper()}": str(folder / n) for n in ("dataset", "pixels", "patches", "plan")
    }
    os.environ["SM_CHANNEL_BACKBONE"] = str(folder_of(work, DEFAULT_CONFIG))
    scratch = Path(tempfile.mkdtemp())
    host = TrainingHost("host", True, out, out, out / "failure", scratch / "checkpoints", scratch / "board")
    channels, monitor = Channels.from_environment(), TrainingMonitor()
    tests = [photos.paths[row] for row in photos.splits(fold)["test"]]
    settings = channels.plan.settings.training.model_copy(update=changes)
    with (out / "log.txt").open("w") as log, redirect_stdout(log):
        teacher = train_teacher(channels, folder / "teacher", tests, work) if kind == "student" else None
        started, (weights, _) = time.process_time(), locate(STUDENT, None)
        student = train_student(
            host,
            Cluster(),
            channels,
            settings,
            monitor,
            teacher,
            weights=weights,
            sizes=SIZES if teacher else [SIZE],
            may_crop=bool(teacher),
        )
        assert student
        write_student(out, channels, student, {})
    shutil.rmtree(scratch)
    facts = student.about | {
        "seconds": round(time.process_time() - started),
        "seconds_in_all": round(time.process_time()),
        "time": monitor.diagnostics.time and monitor.diagnostics.time.model_dump(),
        "peak_gigabytes": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2),
        "findings": [finding.rule for finding in monitor.diagnostics.findings],
    }
    models = [out]
    if not teacher:
        models.append(shutil.copytree(out, folder / REFITTED, dirs_exist_ok=True))
        write_model(out, channels, student.graph, student.preprocessing)
    for model in models:
        images = (pixels_of(path.read_bytes(), student.preprocessing) for path in tests)
        np.save(model / "test.npy", Classifier.load(model).predict(images).probabilities)
    (out / "facts.json").write_text(json.dumps(facts))


def train_teacher(channels: Channels, folder: Path, tests: list[Path], work: Path) -> list[LinearHead]:
    """Writes the default model, which learns from the validation split too. Returns heads that do not."""
    data = channels.data
    selected, _ = select_heads(data, LinearProbe(data))
    heads = selected.fit(data.all)
    write_frozen_model(folder, channels, heads, selected.rows, selected.ensemble.logits)
    seen = outputs_of(tests, DEFAULT_CONFIG, work)
    outputs = {
        name: np.array([each[name] for each in seen], np.float32) for name in (EMBEDDING, FEATURES, PATCHES)
    }
    logits = np.sum([head.logits(outputs[head.input_name]) for head in heads], axis=0)
    answers = Postprocessor(Classifier.load(folder).card, None).postprocess({LOGITS: logits})
    np.save(folder / "test.npy", answers.probabilities)
    return selected.fit(data.train)


def trained(source: Path, fold: int, work: Path, kind: str, changes: dict[str, Any]) -> dict[str, Any]:
    if not ((folder := fold_folder(source, fold, work)) / "plan/plan.json").exists():
        write_channels(load(source), fold, folder, work)
    if not (path := folder / kind / "facts.json").exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            fresh.submit(train, source, fold, work, kind, changes).result()
    facts: dict[str, Any] = json.loads(path.read_text())
    print(f"{folder.name}, {kind}: {facts}", flush=True)
    return facts


def report(source: Path, folds: range, work: Path, kinds: list[str]) -> None:
    photos, folders = load(source), [fold_folder(source, fold, work) for fold in folds]
    rows = np.concatenate([photos.splits(fold)["test"] for fold in folds])
    labels, members = (
        photos.labels[rows],
        [np.flatnonzero(photos.families[rows] == f) for f in np.unique(photos.families[rows])],
    )
    picks = np.random.default_rng(0).integers(len(members), size=(DRAWS, len(members)))
    draws = [np.arange(len(rows)), *(np.concatenate([members[each] for each in pick]) for pick in picks)]

    def scores(answers: np.ndarray, truth: np.ndarray) -> dict[str, float]:
        if truth.ndim > 1:
            return {
                "mean average precision": float(np.mean(list(map(average_precision, answers.T, truth.T > 0))))
            }
        right = answers.argmax(axis=1) == truth
        return {"accuracy": right.mean(), "balanced accuracy": right @ photos.task.sample_weights(truth)}

    def interval(values: np.ndarray) -> str:
        return "{:.1f} ({:.1f} to {:.1f})".format(
            100 * values[0], *np.percentile(100 * values[1:], [2.5, 97.5])
        )

    answers = {
        kind: np.concatenate([np.load(each / kind / "test.npy") for each in folders]) for kind in kinds
    }
    drawn = {kind: [scores(each[draw], labels[draw]) for draw in draws] for kind, each in answers.items()}
    print(f"{source.name}: {len(rows)} test images in {len(members)} families")
    for measure in drawn["student"][0]:
        values = {kind: np.array([each[measure] for each in drawn[kind]]) for kind in kinds}
        for kind, own in values.items():
            lead = "" if kind == "student" else f"; the student leads by {interval(values['student'] - own)}"
            print(f"  {measure}, {kind}: {interval(own)}{lead}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", type=Path, nargs="*")
    parser.add_argument("--digits", type=Path, metavar="BACKGROUNDS")
    parser.add_argument(
        "--ordinary-ms", type=float, default=46, help="its CPU time for an image, to match the times by"
    )
    parser.add_argument("--folds", type=int, choices=range(1, 6), default=1)
    options = parser.parse_args()
    work, digits = options.work.resolve(), options.work.resolve() / "made-up/digits"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if options.digits and not digits.exists():
        write_digits(options.digits, digits)
    for source in [*(each.resolve() for each in options.sets), *([digits] if options.digits else [])]:
        student, images = trained(source, 0, work, "student", {}), len(load(source).splits()["train"])
        epochs = round(1000 * student["seconds"] / options.ordinary_ms / images)
        trained(source, 0, work, "ordinary", ORDINARY | {"epochs": epochs, "patience": epochs})
        report(source, range(1), work, ["teacher", "student", "ordinary", REFITTED])
        for fold in range(1, options.folds):
            trained(source, fold, work, "student", {})
            report(source, range(fold + 1), work, ["teacher", "student"])


if __name__ == "__main__":
    main()
