"""Writes a trained model: its graph, its card, and the bank that `unknown` is measured against."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nestling.core.dataset.splits import DatasetRow
from nestling.core.models.references import REFERENCES_FILE, Reference, References
from nestling.serving.answers import BANK_FILE, Calibrated, unit_rows
from nestling.serving.card import Calibration, Card
from nestling.serving.engines import ORIGINAL_FILE, OnnxEngine
from nestling.serving.images import Floats, Preprocessing, normalise
from nestling.serving.outputs import EMBEDDING
from nestling.serving.sessions import cores
from training.data.examples import Examples, Labels
from training.data.pixels import Images
from training.export.calibration import (
    THRESHOLD_ROWS,
    bank_rows,
    choose_bank,
    threshold_by_families,
    unknown_threshold,
)
from training.export.graph import graft_parts
from training.export.heatmaps import heatmaps_of
from training.export.held_out import write_held_out
from training.fit.channels import Channels
from training.fit.host import channel
from training.fit.metrics import History, Scores
from training.heads.data import Data, HeldOut
from training.heads.linear import Part
from training.heads.reading import read_data
from training.heads.trainer import Head


def write_parts(
    folder: Path, channels: Channels, data: Data, parts: Sequence[Part], held: HeldOut, **head: Any
) -> tuple[float, Scores]:
    """The prepared backbone with these heads, for which the cache stands. Returns the calibration."""
    model, labels = onnx.load(channels.backbone_graph), data.labels[held.rows]
    graft_parts(model, parts)
    _write_graph(folder, model)
    write_heatmaps(folder, model, parts, data)
    temperature, scores = data.task.calibrate(held.logits, labels)
    thresholds = data.task.thresholds(held.logits / np.float32(temperature), labels)
    Card(
        task=channels.task.name,
        classes=channels.dataset.classes,
        preprocessing=channels.preprocessing,
        calibration=Calibration(temperature, _write_bank_of_both(folder, channels, data), thresholds),
        backbone_key=channels.dataset.backbone_key,
        lineage=channels.lineage(head=head),
    ).write(folder)
    write_held_out(folder, channels, _probabilities(folder, held.logits), held.rows)
    return temperature, scores


def write_heatmaps(folder: Path, model: onnx.ModelProto, parts: Sequence[Part], data: Data) -> None:
    if heatmaps := heatmaps_of(model, parts, data):
        heatmaps.write(folder)


def write_head(folder: Path, channels: Channels, head: Head, history: History) -> None:
    """The same, for a lone probe that did not train on the validation split."""
    data, parts = read_data(channels), [Part(EMBEDDING, head.kernel, head.bias)]
    held = HeldOut(data.validation, data.logits(parts, data.validation))
    write_parts(folder, channels, data, parts, held, l2=history.l2)


def write_model(
    folder: Path, channels: Channels, model: onnx.ModelProto, preprocessing: Preprocessing, **lineage: Any
) -> tuple[float, Scores]:
    """Any other graph, calibrated on what that very graph makes of the images. Returns the calibration."""
    _write_graph(folder, model)
    engine, images = OnnxEngine(folder / ORIGINAL_FILE), channels.images("validation")
    outputs = _run(engine, images, np.arange(len(images)), preprocessing)
    temperature, scores = channels.task.calibrate(outputs["logits"], images.labels)
    threshold = None
    if "embedding" in outputs and channels.plan.settings.model.unknown_rate:
        train = channels.images("train")
        rows = bank_rows(train.task.strata(train.labels), channels.plan.settings.training.seed)
        known = Examples(
            _run(engine, train, rows, preprocessing)["embedding"], train.labels[rows], train.task
        )
        threshold = _write_bank(folder, channels, known, Examples(outputs["embedding"], images.labels))
        _write_references(folder, channels, rows)
    thresholds = channels.task.thresholds(outputs["logits"] / np.float32(temperature), images.labels)
    Card(
        task=channels.task.name,
        classes=channels.dataset.classes,
        preprocessing=preprocessing,
        calibration=Calibration(temperature, threshold, thresholds),
        lineage=channels.lineage(**lineage),
    ).write(folder)
    write_held_out(folder, channels, _probabilities(folder, outputs["logits"]))
    return temperature, scores


def _probabilities(folder: Path, logits: Floats) -> Floats:
    return Calibrated(Card.read(folder), None).answer(logits).probabilities


def _write_graph(folder: Path, model: onnx.ModelProto) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / ORIGINAL_FILE)
    onnx.checker.check_model(folder / ORIGINAL_FILE)


def _run(engine: OnnxEngine, images: Images, rows: Labels, preprocessing: Preprocessing) -> dict[str, Floats]:
    def run(row: int) -> dict[str, Floats]:
        return engine.run(normalise(images.pixels(row, preprocessing)[None], preprocessing), alone=False)

    with ThreadPoolExecutor(cores()) as pool:
        outputs = list(pool.map(run, rows))
    return {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}


def _write_bank(folder: Path, channels: Channels, train: Examples, validation: Examples) -> float | None:
    """Returns the threshold. At a rate of 0 no image may be marked, so there is no bank."""
    settings = channels.plan.settings
    if settings.model.unknown_rate == 0:
        return None
    bank = choose_bank(train, settings.training.seed)
    np.save(folder / BANK_FILE, bank)
    return unknown_threshold(bank, validation, settings.model.unknown_rate, settings.training.seed)


def _write_bank_of_both(folder: Path, channels: Channels, data: Data) -> float | None:
    rate, seed = channels.plan.settings.model.unknown_rate, channels.plan.settings.training.seed
    rows = bank_rows(data.task.strata(data.labels), seed)
    bank = unit_rows(data.read(EMBEDDING, rows)).astype(np.float16)
    np.save(folder / BANK_FILE, bank)
    _write_references(folder, channels, rows)
    if rate == 0:
        return None
    sample = np.sort(np.random.default_rng(seed).permutation(data.all)[:THRESHOLD_ROWS])
    embeddings = data.read(EMBEDDING, sample)
    return threshold_by_families(bank, data.families[rows], embeddings, data.families[sample], rate)


def _write_references(folder: Path, channels: Channels, rows: Labels) -> None:
    """`rows` count through the train split, and then the validation split."""
    wanted, classes, dataset = set(rows.tolist()), channels.dataset.classes, channel("dataset")
    with (
        (dataset / "train.jsonl").open("rb") as train,
        (dataset / "validation.jsonl").open("rb") as validation,
    ):
        lines = (line for number, line in enumerate(chain(train, validation)) if number in wanted)
        images = [
            Reference(
                uri=row.uri, labels=[classes[number] for number in row.numbers], thumbnail=row.thumbnail
            )
            for row in map(DatasetRow.model_validate_json, lines)
        ]
    (folder / REFERENCES_FILE).write_text(References(images=images).model_dump_json(), "utf-8")
