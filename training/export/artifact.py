"""Writes a trained model's artifact: its graph, card, held-out probabilities and bank of known embeddings."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nestling.analysis.arrays import Floats, Indices
from nestling.core.models.references import REFERENCES_FILE, Reference, References
from nestling.serving.calibration import Calibration
from nestling.serving.card import Card
from nestling.serving.engines import ORIGINAL_FILE
from nestling.serving.images import Preprocessing, normalise
from nestling.serving.outputs import EMBEDDING, LOGITS
from nestling.serving.postprocessing import BANK_FILE, unit_rows
from nestling.serving.sessions import cores, open_session
from training.data.channels import Channels
from training.export.graph import attach_detector, attach_heads
from training.export.heatmaps import write_heatmaps
from training.export.held_out import write_calibrated_card
from training.heads.data import FeatureSet
from training.heads.detector import Detector
from training.heads.linear import LinearHead
from training.tasks.task import Labels, SplitScores

# The bank is a stratified sample, so that a rare class is not crowded out and then called unknown.
BANK_ROWS = 4096
THRESHOLD_ROWS = 4096


def write_frozen_model(
    folder: Path,
    channels: Channels,
    heads: Sequence[LinearHead],
    rows: Indices,
    logits: Floats,
    detector: Detector | None = None,
    normal: str | None = None,
    **lineage: Any,
) -> tuple[float, SplitScores]:
    """Writes the frozen backbone with these heads, from cached outputs. Returns the temperature and scores.

    It is calibrated on `logits`, which are held-out predictions for `rows`. `detector` remembers `normal`,
    or without that every class.
    """
    model, data, seed = (
        onnx.load(channels.backbone_graph),
        channels.data,
        channels.plan.settings.training.seed,
    )
    attach_heads(model, heads)
    if detector:
        attach_detector(model, detector)
    _write_graph(folder, model)
    write_heatmaps(folder, model, heads, data)
    known = data.stratified_sample(data.all, BANK_ROWS, seed)
    bank, threshold = _write_bank(folder, channels, known, data.read(EMBEDDING, known)), None
    if rate := channels.plan.settings.model.unknown_rate:
        if detector and normal is None:
            rate /= 2  # The detector marks images unknown too, and has the other half.
        sample = np.sort(np.random.default_rng(seed).permutation(data.all)[:THRESHOLD_ROWS])
        embeddings = data.read(EMBEDDING, sample)
        threshold = distance_threshold(bank, data.families[known], embeddings, data.families[sample], rate)
    card = {"preprocessing": channels.preprocessing, "backbone_key": channels.dataset.backbone_key}
    return calibrate(
        folder,
        data,
        channels.dataset.classes,
        rows,
        logits,
        threshold,
        lineage=channels.lineage(**lineage),
        detector=detector and detector.card(normal),
        **card,
    )


def write_detector(
    folder: Path, channels: Channels, detector: Detector, classes: list[str], normal: str, **lineage: Any
) -> Card:
    """Writes the frozen backbone with a detector alone, which answers with one of two `classes`.

    It marks no image unknown, since a strange image is an anomaly. Its bank serves only to show similar ones.
    """
    model, data = onnx.load(channels.backbone_graph), channels.data
    attach_detector(model, detector, classes.index(normal))
    _write_graph(folder, model)
    known = data.stratified_sample(data.all, BANK_ROWS, channels.plan.settings.training.seed)
    _write_bank(folder, channels, known, data.read(EMBEDDING, known))
    card = Card(
        classes,
        channels.preprocessing,
        backbone_key=channels.dataset.backbone_key,
        lineage=channels.lineage(**lineage),
        task=data.task.name,
        detector=detector.card(normal),
    )
    card.write(folder)
    return card


def write_model(
    folder: Path,
    channels: Channels,
    model: onnx.ModelProto,
    preprocessing: Preprocessing,
    bank_rows: int = BANK_ROWS,
    held_out: Floats | None = None,
    **lineage: Any,
) -> tuple[float, SplitScores]:
    """Writes any other graph, calibrated by running it on validation. Returns the temperature and scores.

    If its head has learnt from the validation split, it is calibrated on that split's `held_out` logits.
    """
    _write_graph(folder, model)
    data, seed = channels.data, channels.plan.settings.training.seed
    outputs = run_graph(model, channels, data.validation, preprocessing)
    threshold = None
    if EMBEDDING in outputs and (rate := channels.plan.settings.model.unknown_rate):
        known = data.stratified_sample(data.train, bank_rows, seed)
        bank = _write_bank(
            folder, channels, known, run_graph(model, channels, known, preprocessing)[EMBEDDING]
        )
        sample = np.random.default_rng(seed).permutation(len(data.validation))[:THRESHOLD_ROWS]
        # No family lies in both splits, so each image counts as its own.
        threshold = distance_threshold(bank, known, outputs[EMBEDDING][sample], data.validation[sample], rate)
    card = {"preprocessing": preprocessing, "lineage": channels.lineage(**lineage)}
    logits = outputs[LOGITS] if held_out is None else held_out
    return calibrate(folder, data, channels.dataset.classes, data.validation, logits, threshold, **card)


def distance_threshold(
    bank: Floats, bank_families: Labels, embeddings: Floats, families: Labels, rate: float
) -> float:
    """The out-of-distribution threshold: a conformal quantile of cosine distance to the nearest in the bank.

    A new image of a known class exceeds it with a chance of at most `rate`. Fewer than 1 / rate - 1 images
    cannot promise that, and give their largest distance. `bank` and `embeddings` have shape (images, width),
    and an image is measured against other families only.
    """
    cosines = unit_rows(embeddings) @ unit_rows(bank).T
    cosines[families[:, None] == bank_families] = -1
    rank = math.ceil((len(cosines) + 1) * (1 - rate))
    return float(np.sort(1 - cosines.max(axis=1))[min(rank, len(cosines)) - 1])


def _write_graph(folder: Path, model: onnx.ModelProto) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / ORIGINAL_FILE)
    onnx.checker.check_model(folder / ORIGINAL_FILE)


def calibrate(
    folder: Path,
    data: FeatureSet,
    classes: list[str],
    rows: Indices,
    logits: Floats,
    unknown_threshold: float | None = None,
    **fields: Any,
) -> tuple[float, SplitScores]:
    """Writes a card that is calibrated on held-out logits for `rows`. Returns the temperature and scores.

    A model's own labels would only confirm its confidence, so just the scores, which rank models, use those.
    """
    task, labels, confirmed = data.task, data.labels[rows], data.is_confirmed(rows)
    temperature, scores = task.calibrate(logits, labels)
    if not confirmed.all():
        temperature = task.calibrate(logits[confirmed], labels[confirmed])[0] if confirmed.any() else 1.0
    # Thresholds choose labels and promise nothing, so they take every label, as training does.
    thresholds = task.thresholds(logits / np.float32(temperature), labels)
    calibration = Calibration(temperature, unknown_threshold, thresholds)
    card = Card(task=task.name, classes=classes, calibration=calibration, **fields)
    probabilities = card.answers.from_outputs(
        {LOGITS: logits}, card, np.zeros(len(logits), bool)
    ).probabilities
    write_calibrated_card(folder, card, data, classes, rows, probabilities)
    return temperature, scores


def _write_bank(folder: Path, channels: Channels, rows: Indices, embeddings: Floats) -> Floats:
    """Writes the embeddings of `rows`, and which image each one is. Returns them as they are stored."""
    bank, wanted, classes = (
        unit_rows(embeddings).astype(np.float16),
        set(rows.tolist()),
        channels.dataset.classes,
    )
    np.save(folder / BANK_FILE, bank)
    images = [
        Reference(uri=row.uri, labels=[classes[number] for number in row.numbers], thumbnail=row.thumbnail)
        for row in channels.rows(wanted)
    ]
    (folder / REFERENCES_FILE).write_text(References(images=images).model_dump_json(), "utf-8")
    return bank.astype(np.float32)


def run_graph(
    model: onnx.ModelProto, channels: Channels, rows: Indices, preprocessing: Preprocessing
) -> dict[str, Floats]:
    """A graph's logits, and its embeddings if it gives any, for these rows of the data."""
    session, images = open_session(model.SerializeToString()), channels.all_images()
    names = [end.name for end in model.graph.output if end.name in (LOGITS, EMBEDDING)]

    def run(row: int) -> Any:
        return session.run(
            names, {"image": normalise(images.pixels(row, preprocessing)[None], preprocessing)}
        )

    with ThreadPoolExecutor(cores()) as pool:
        outputs = zip(*pool.map(run, rows), strict=True)
    return dict(zip(names, map(np.concatenate, outputs), strict=True))
