"""How well the detector finds defects that it was never shown, and what it costs.

python -m benchmarks.anomaly WORK SOURCE... --normal CLASS [--group COLUMN] [--size N | --size HEIGHT WIDTH]
    [--splits N] [--ranked N] [--anomalib PYTHON] [--left-out] [--cost]

Each SOURCE is what `nestling run` takes, and WORK a folder that keeps the backbone and each image's outputs.
A split knows half of the good families and no defect, and tests on every other family. All the splits count
false alarms, and the first `--ranked` also score the defects. `--anomalib` names an interpreter that has
anomalib, whose PatchCore gets the first split. `--left-out` trains a classifier without each defect in turn.
Times are CPU seconds.
"""

import argparse
import json
import subprocess
import time
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from benchmarks.photos import Photos, embedder_in, folder_of
from nestling.analysis.arrays import Floats, Indices, Mask
from nestling.analysis.patch_memory import conformal_threshold
from nestling.core.labels.folders import open_path
from nestling.core.models.backbones import BackboneConfig
from nestling.core.settings.schema import LabelSettings, ModelSettings
from nestling.core.storage.archives import digest
from nestling.serving.images import prepare
from nestling.serving.outputs import EMBEDDING
from nestling.serving.postprocessing import EmbeddingBank
from nestling.serving.sessions import open_session
from training.backbones.prepared import GRAPH_FILE
from training.export.graph import attach_detector, attach_heads
from training.heads.detector import Detector, descriptors, fit_detector, fit_novelty_detector
from training.heads.linear import LinearHead
from training.heads.probe import LinearProbe
from training.heads.selection import select_heads

RATES = (ModelSettings().unknown_rate, 0.05)
# How many tested images are given to anomalib, are counted for false alarms alone, and are timed.
COMPARED, COUNTED, TIMED = 400, 250, 30


class Inspection:
    def __init__(self, photos: Photos, normal: str, config: BackboneConfig) -> None:
        self.photos, self.config, self.normal = photos, config, photos.classes.index(normal)
        self.data = photos.data(config, photos.whole.all, photos.whole.all[:0])
        self.good, self.families = self.data.labels == self.normal, self.data.families

    def split(self, seed: int) -> tuple[Indices, Indices]:
        """The known rows, and the tested ones."""
        families = np.random.default_rng(seed).permutation(np.unique(self.families[self.good]))
        is_known = np.isin(self.families, families[: len(families) // 2])
        return np.flatnonzero(is_known & self.good), np.flatnonzero(~is_known)

    def fit(self, known: Indices, seed: int, rate: float = RATES[0]) -> Detector:
        data = replace(self.data, patches={row: self.data.patches[row] for row in known.tolist()})
        return fit_detector(data, known, self.config, rate, seed)

    def scores(self, detector: Detector, rows: Indices) -> Floats:
        images = (descriptors(self.data.levels(row), self.config.shape) for row in rows.tolist())
        return np.array(list(map(detector.memory.score, images)), np.float32)

    def ranking(self, rows: Indices, scores: Floats) -> str:
        """The AUROC, with a 95% interval from resampling families, and the share caught."""
        bad, rng = ~self.good[rows], np.random.default_rng(0)
        _, family = np.unique(self.families[rows], return_inverse=True)
        draws = rng.multinomial(count := family.max() + 1, np.ones(count) / count, 300)
        low, high = np.quantile(
            [roc_auc_score(bad, scores, sample_weight=w[family]) for w in draws], [0.025, 0.975]
        )
        return (
            f"AUROC {roc_auc_score(bad, scores):.3f} ({low:.3f} to {high:.3f}), "
            f"{caught(scores, bad):.0%} caught at 5% false alarms"
        )


def caught(scores: Floats, bad: Mask) -> float:
    return float(np.mean(scores[bad] > np.quantile(scores[~bad], 0.95)))


def either(first: Floats, second: Floats, good: Mask) -> Floats:
    """The higher of two scores, each as its rank among the good images."""
    return np.maximum(*(np.searchsorted(np.sort(each[good]), each) for each in (first, second)))


def over_splits(inspection: Inspection, splits: int, ranked: int) -> None:
    outcomes = {rate: list[tuple[float, float]]() for rate in RATES}
    for seed in range(splits):
        known, tested = inspection.split(seed)
        if seed >= ranked:
            tested = np.random.default_rng(seed).permutation(tested[inspection.good[tested]])[:COUNTED]
        detector = inspection.fit(known, seed)
        scores, suspects = inspection.scores(detector, tested), np.isin(known, detector.suspects)
        for rate, found in outcomes.items():
            threshold, promise = conformal_threshold(
                detector.scores, inspection.families[known], suspects, rate
            )
            found.append((np.mean(scores[inspection.good[tested]] > threshold), promise))
        ranking = ""
        if seed < ranked:
            flagged = np.mean(scores[~inspection.good[tested]] > detector.threshold)
            ranking = f"; {flagged:.0%} of defects flagged; {inspection.ranking(tested, scores)}"
        print(
            f"split {seed}: {len(known)} known, {suspects.sum()} suspects; "
            "false alarms {:.1%}, promised {:.1%}".format(*outcomes[RATES[0]][-1])
            + ranking,
            flush=True,
        )
    for rate, found in outcomes.items() if splits > 1 else ():
        alarms, promised = np.transpose(found)
        print(
            f"asked for {rate:.0%}: promised {promised.mean():.1%} on average, and got {alarms.mean():.1%} "
            f"({alarms.min():.1%} to {alarms.max():.1%}); {np.sum(alarms > promised)} of {splits} were above"
        )


def beside_anomalib(inspection: Inspection, python: str) -> None:
    photos, (known, tested) = inspection.photos, inspection.split(0)
    tested = np.sort(np.random.default_rng(0).permutation(tested)[:COMPARED])
    rows = {"known": known, "tested": tested}
    split = json.dumps({name: [str(photos.paths[row]) for row in part] for name, part in rows.items()})
    result = photos.work / f"anomalib-{digest(split)}.json"
    if not result.exists():
        (given := photos.work / "split.json").write_text(split)
        subprocess.run([python, Path(__file__).with_name("anomalib_patchcore.py"), given, result], check=True)
    theirs, started = json.loads(result.read_text()), time.process_time()
    detector = inspection.fit(known, 0)
    fitting, seconds = time.process_time() - started, cost(inspection, detector)
    print(
        f"On {len(tested)} images, from {len(known)} good ones:\n"
        f"nestling: {inspection.ranking(tested, inspection.scores(detector, tested))}; "
        f"{len(known) * seconds['classifier'] + fitting:.0f} s to train ({fitting:.0f} s on the memory); "
        f"{1000 * seconds['detector']:.0f} ms to answer\n"
        f"anomalib on {theirs['backbone']}: {inspection.ranking(tested, np.array(theirs['scores']))}; "
        f"{theirs['train']:.0f} s to train; {1000 * theirs['answer']:.0f} ms to answer"
    )


def cost(inspection: Inspection, detector: Detector) -> dict[str, float]:
    """The median time from a file's bytes to the logits, for a classifier and a detector, taking turns."""
    photos, config, data = inspection.photos, inspection.config, inspection.data
    preprocessing = embedder_in(photos.work, config).preprocessing
    models = {
        name: onnx.load(folder_of(photos.work, config) / GRAPH_FILE) for name in ("classifier", "detector")
    }
    kernel = np.ones((data.read(EMBEDDING, data.all[:1]).shape[1], 2), np.float32)
    attach_heads(models["classifier"], [LinearHead(EMBEDDING, kernel, kernel[0])])
    attach_detector(models["detector"], detector, 0)
    sessions = {name: open_session(model.SerializeToString()) for name, model in models.items()}
    times = {name: list[float]() for name in models}
    for path in photos.paths[:TIMED]:
        for name, session in sessions.items():
            started = time.process_time()
            session.run(["logits"], {"image": prepare(path.read_bytes(), preprocessing)[None]})
            times[name].append(time.process_time() - started)
    seconds = {name: float(np.median(each)) for name, each in times.items()}
    print(
        f"At {config}, answers take {seconds['detector'] / seconds['classifier']:.2f} times a classifier's "
        f"{1000 * seconds['classifier']:.0f} ms, and the memory adds "
        f"{(models['detector'].ByteSize() - models['classifier'].ByteSize()) / 1e6:.1f} MB"
    )
    return seconds


def left_out(inspection: Inspection) -> None:
    """The classifier knows the first split's good parts, and half of the families of each other defect."""
    data, photos, (known, tested) = inspection.data, inspection.photos, inspection.split(0)
    detector, shares = inspection.fit(known, 0), []
    score = dict(zip(tested, inspection.scores(detector, tested), strict=True))
    for defect in np.unique(data.labels[~inspection.good]):
        hidden = np.isin(data.families, data.families[data.labels == defect])
        trained = np.union1d(known, np.flatnonzero(~inspection.good & ~hidden & (data.families % 2 == 0)))
        rows = tested[(data.labels[tested] == defect) | inspection.good[tested]]
        rows = rows[~np.isin(data.families[rows], data.families[trained])]
        validation = data.folds(trained)[0]
        own = photos.data(inspection.config, trained[~validation], trained[validation])
        own = replace(own, classes=own.classes - 1, labels=own.labels - (own.labels > defect))
        with redirect_stdout(StringIO()):
            heads = select_heads(own, LinearProbe(own))[0].reweighted(own).fit(own.all)
        normal, bad = inspection.normal - (inspection.normal > defect), ~inspection.good[rows]
        logits, scores = data.logits(heads, rows), np.array([score[row] for row in rows])
        doubts = 1 - softmax(logits.astype(float), axis=1)[:, normal]
        distances = EmbeddingBank(data.read(EMBEDDING, trained)).distances(data.read(EMBEDDING, rows))
        novelty = fit_novelty_detector(replace(own, earlier_patches={}), inspection.config, 0.05).memory
        details = [novelty.score(descriptors([data.patches[row]], inspection.config.shape)) for row in rows]
        served = (logits.argmax(axis=1) != normal) | (scores > detector.threshold)
        shares.append(
            {
                "whole-image unknown": caught(distances, bad),
                "patch unknown": caught(np.array(details), bad),
                "both unknowns": caught(either(distances, np.array(details), ~bad), bad),
                "classifier": caught(doubts, bad),
                "detector": caught(scores, bad),
                "classifier and detector": caught(either(doubts, scores, ~bad), bad),
                "as served": served[bad].mean(),
                "its false alarms": served[~bad].mean(),
            }
        )
        print(f"{photos.classes[defect]}, {bad.sum()} images: {in_words(shares[-1])}", flush=True)
    print(f"On average: {in_words({name: np.mean([each[name] for each in shares]) for name in shares[0]})}")


def in_words(shares: dict[str, float]) -> str:
    return ", ".join(f"{name} {share:.0%}" for name, share in shares.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--normal", required=True)
    parser.add_argument("--group", default="none")
    parser.add_argument("--size", type=int, nargs="+", default=[224])
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--ranked", type=int, default=5)
    parser.add_argument("--anomalib")
    parser.add_argument("--left-out", action="store_true")
    parser.add_argument("--cost", action="store_true")
    options, examples = parser.parse_args(), []
    for source in options.sources:
        with open_path(source, LabelSettings(group=options.group)) as reading:
            examples += reading.examples
    config = BackboneConfig.of(ModelSettings().backbone, (options.size[0], options.size[-1]))
    inspection = Inspection(Photos(examples, options.sources[0].parent, options.work), options.normal, config)
    over_splits(inspection, options.splits, options.ranked)
    if options.anomalib:
        beside_anomalib(inspection, options.anomalib)
    if options.cost:
        cost(inspection, inspection.fit(inspection.split(0)[0], 0))
    if options.left_out:
        left_out(inspection)


if __name__ == "__main__":
    main()
