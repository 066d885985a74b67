"""The expected calibration error on unseen images, when defects are rare.

python -m benchmarks.calibration SOURCE WORK --good CLASS [--group COLUMN] [--share SHARE]... [--no-patches]

SOURCE and WORK are as for benchmarks.recipes. Every class but CLASS is a defect. For each of five folds,
which keep an object's photos together, whole defective objects are left out of the other four until defects
have SHARE of the images. A run's own code then chooses the heads and calibrates them. Every image of the fold
is answered, and weighted so that defects have that share there too.
"""

import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np

from benchmarks.decisions import part_of
from benchmarks.photos import arguments, read_photos
from nestling.analysis.arrays import Floats, Indices, Mask
from nestling.serving.answers import Answers
from nestling.serving.images import Preprocessing
from nestling.serving.outputs import LOGITS
from nestling.serving.postprocessing import Postprocessor
from training.export.artifact import calibrate
from training.heads.data import FeatureSet
from training.heads.probe import LinearProbe
from training.heads.selection import select_heads

BINS = 10


def calibration_error(probabilities: Floats, outcomes: Mask, weights: Floats | None = None) -> float:
    """The mean gap between probability and frequency, in bins of equal width. Shapes are (images,)."""
    weights = np.ones(len(outcomes), np.float32) if weights is None else weights
    bins = np.minimum(probabilities * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, weights * (probabilities - outcomes))).sum() / weights.sum())


def thinned(whole: FeatureSet, rows: Indices, good: int, share: float, seed: int) -> Indices:
    """The good images, and defective objects of each class in turn until they have their share."""
    kept, defects = rows[whole.labels[rows] == good], rows[whole.labels[rows] != good]
    wanted, chance = len(kept) / (1 - share), np.random.default_rng(seed)
    classes = np.unique(whole.labels[defects])
    queues = [
        chance.permutation(np.unique(whole.families[defects[whole.labels[defects] == c]])) for c in classes
    ]
    for _, family in sorted((turn, family) for queue in queues for turn, family in enumerate(queue)):
        if len(kept) < wanted:
            kept = np.union1d(kept, defects[whole.families[defects] == family])
    return kept


def answers_for(
    whole: FeatureSet, classes: list[str], known: Indices, unseen: Indices, patches: bool
) -> Answers:
    validation = whole.folds(known)[0]
    data = part_of(whole, known[~validation], known[validation])
    data = data if patches else replace(data, patches={})
    with redirect_stdout(StringIO()):
        selected, _ = select_heads(data, LinearProbe(data))
    with tempfile.TemporaryDirectory() as folder:
        calibrate(
            Path(folder),
            data,
            classes,
            selected.rows,
            selected.ensemble.logits,
            preprocessing=Preprocessing(),
        )
        logits = whole.logits(selected.fit(data.all), unseen)
        return Postprocessor.load(Path(folder)).postprocess({LOGITS: logits})


def report(
    name: str, probabilities: Floats, labels: Indices, truth: Indices, good: int, share: float
) -> None:
    is_defect, called = truth != good, labels != good
    weights = np.where(is_defect, share / is_defect.sum(), (1 - share) / (~is_defect).sum()).astype(
        np.float32
    )
    confidences, right = probabilities[np.arange(len(labels)), labels], labels == truth
    figures = {
        "error of confidence": calibration_error(confidences, right, weights),
        "in answers of a defect": calibration_error(confidences[called], right[called], weights[called]),
        "of the chance of a defect": calibration_error(1 - probabilities[:, good], is_defect, weights),
        "defects found": called[is_defect].mean(),
        "and named rightly": right[is_defect].mean(),
    }
    print(f"  {name}: {', '.join(f'{key} {value:.1%}' for key, value in figures.items())}", flush=True)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--good", required=True)
    parser.add_argument("--share", type=float, action="append", help="0.05 and 0.1 unless given")
    parser.add_argument("--no-patches", action="store_true", help="leave out the head that takes longest")
    options = parser.parse_args()
    photos = read_photos(options)
    whole, good = photos.as_split_sees_them, photos.classes.index(options.good)
    folds = whole.folds(whole.all)
    truth = np.concatenate([whole.labels[held] for held in folds])
    for share in options.share or (0.05, 0.1):
        parts = []
        for seed, held in enumerate(folds):
            known = thinned(whole, whole.all[~held], good, share, seed)
            parts.append(answers_for(whole, photos.classes, known, whole.all[held], not options.no_patches))
        print(f"{share:.0%} defects, {len(truth):,} unseen images")
        before = np.concatenate([each.balanced_probabilities for each in parts])
        report("with no prior correction", before, before.argmax(axis=1), truth, good, share)
        served = np.concatenate([each.probabilities for each in parts])
        report("as served", served, np.concatenate([each.labels for each in parts]), truth, good, share)


if __name__ == "__main__":
    main()
