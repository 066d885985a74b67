"""Whether a policy keeps its promises on images that took no part in it, over seeded splits.

python -m benchmarks.decisions SOURCE WORK --set KEY=VALUE... [--group COLUMN] [--splits N] [--unseen SHARE]

SOURCE and WORK are as for benchmarks.recipes. Each split keeps an object's photos together, and gives 15%
each to validation and test. Heads are chosen and the policy is fitted by a run's own code. The figures are
from the test split or, with --unseen, from that share of the objects set aside first, while the gate's rules
on cost judge the test. WORK keeps each split's probabilities, so another policy takes seconds.
"""

from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np

from benchmarks.photos import arguments, read_photos
from nestling.analysis.arrays import Indices
from nestling.analysis.thresholds.costs import LabelledSample
from nestling.analysis.thresholds.fitting import PolicyFitter
from nestling.core.dataset.splits import Span
from nestling.core.gate.rules import check_costs, guarantee_refusal
from nestling.core.models.policy import HeldOutImage, HeldOutSet, PolicyReport
from nestling.core.settings import parse_assignments, resolve
from nestling.core.settings.decision import DecisionSettings
from nestling.core.tasks.task import TASKS
from nestling.serving.images import Floats
from nestling.serving.policies import softmax
from nestling.serving.tasks.single_label import MulticlassAnswers
from training.export.held_out import HeldOutAnswers
from training.heads.data import FeatureSet
from training.heads.probe import LinearProbe
from training.heads.selection import select_heads

NOWHERE = Span(shard="", offset=0, length=0)


def split(whole: FeatureSet, seed: int, unseen: float) -> list[Indices]:
    """Train, validation, test and unseen, with each class's objects shared out alike."""
    _, first, family = np.unique(whole.families, return_index=True, return_inverse=True)
    place, chance = np.empty(len(first)), np.random.default_rng(seed)
    for label in range(whole.classes):
        own = np.flatnonzero(whole.labels[first] == label)
        place[own] = (chance.permutation(len(own)) + chance.random()) / max(len(own), 1)
    part = np.searchsorted(np.array([0.7, 0.85, 1]) * (1 - unseen), place[family])
    return [np.flatnonzero(part == number) for number in range(4)]


def part_of(whole: FeatureSet, train: Indices, validation: Indices) -> FeatureSet:
    rows = np.r_[train, validation]
    vectors = {name: (values[train], values[validation]) for name, (values, _) in whole.vectors.items()}
    patches = {new: whole.patches[old] for new, old in enumerate(rows.tolist())}
    return FeatureSet(whole.task, whole.classes, whole.labels[rows], whole.families[rows], vectors, patches)


def probabilities_of(
    whole: FeatureSet, train: Indices, validation: Indices, patches: bool, kept: Path
) -> Floats:
    """For every image: out of fold if it is in those splits, and otherwise from the final heads."""
    if not kept.exists():
        data = part_of(whole, train, validation)
        data = data if patches else replace(data, patches={})
        with redirect_stdout(StringIO()):
            selected, _ = select_heads(data, LinearProbe(data))
        temperature, _ = whole.task.calibrate(selected.ensemble.logits, data.labels[selected.rows])
        assert len(selected.rows) == len(data.all), "The set is too large for every image to be held out."
        logits = whole.logits(selected.fit(data.all), whole.all)
        logits[np.r_[train, validation]] = selected.ensemble.logits
        np.save(kept, softmax(logits.astype(float) / temperature).astype(np.float32))
    return np.asarray(np.load(kept))


def held_out(whole: FeatureSet, classes: list[str], rows: Indices, probabilities: Floats) -> PolicyFitter:
    answers = HeldOutAnswers.of(whole.labels[rows], np.arange(len(rows)), probabilities[rows])
    images = [
        HeldOutImage(
            uri="", numbers=[whole.labels[row]], family=whole.families[row], weight=weight, thumbnail=NOWHERE
        )
        for row, weight in zip(rows[answers.rows], answers.weights, strict=True)
    ]
    objects = len(np.unique(whole.families))
    about = HeldOutSet(
        task="single-label",
        classes=classes,
        thresholds=None,
        objects=objects,
        images=images,
    )
    return PolicyFitter(about, answers.probabilities).with_prior_correction()


def reports(
    whole: FeatureSet, held: PolicyFitter, decision: DecisionSettings, given: Floats, *sets: Indices
) -> list[PolicyReport]:
    fitted, classes, made = held.fit(decision), held.about.classes, []
    for rows in sets:
        sample = LabelledSample.of(classes, whole.labels[rows, None].tolist(), whole.families[rows].tolist())
        plain, answers = (
            MulticlassAnswers.from_probabilities(classes, given[rows], policy=each).corrected(
                fitted.answers.prior_correction
            )
            for each in (None, fitted.policy)
        )
        made.append(
            PolicyReport(
                decision=decision,
                test=sample.score(answers.chosen, answers.review, fitted.costs, decision.min_precision),
                dearest=fitted.costs.table.max(),
                plain_cost=sample.mean_cost(plain.chosen, fitted.costs),
                held_out=fitted.scores,
                promises=fitted.guarantees,
            )
        )
    return made


def tell_costs(judged: list[PolicyReport], measured: list[PolicyReport]) -> None:
    kept = 0
    for seed, (verdict, report) in enumerate(zip(judged, measured, strict=True)):
        passed, test = all(check.passed for check in check_costs(verdict)), report.test
        kept += not passed or (test.cost < report.plain_cost and test.cost <= test.constant_cost)
        print(
            f"split {seed}: {test.images} images cost {test.cost:.3f} each; the likeliest answer "
            f"{report.plain_cost:.3f}, a constant {test.constant_cost:.3f}; "
            f"{'passed' if passed else 'declined'}"
        )
    means = np.mean([(r.test.cost, r.plain_cost, r.test.constant_cost) for r in measured], axis=0)
    print("on average {:.3f}; the likeliest answer {:.3f}, a constant {:.3f}".format(*means))
    print(f"cheaper than both, or declined, in {kept} of {len(measured)}")


def tell_precision(measured: list[PolicyReport], promised: float) -> None:
    answered, wrong, held = [], 0, 0
    for seed, report in enumerate(measured):
        if not (precision := report.test.precision):
            print(f"split {seed}: {guarantee_refusal(report.promises, promised) or 'nothing was answered'}")
            continue
        answered.append(count := round(report.test.images * (1 - report.test.review)))
        wrong, held = wrong + round(count * (1 - precision.value)), held + (precision.value >= promised)
        print(f"split {seed}: {count} of {report.test.images} answered, with precision {precision}")
    refused = len(measured) - len(answered)
    print(f"held in {held}, refused in {refused}, and missed in {len(answered) - held}")
    if answered:
        share = sum(answered) / sum(r.test.images for r in measured if r.test.precision)
        print(
            f"where promised, {share:.1%} were answered, and {1 - wrong / sum(answered):.2%} of those right"
        )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--set", action="append", required=True)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--unseen", type=float, default=0)
    parser.add_argument("--no-patches", action="store_true", help="leave out the head that takes longest")
    options = parser.parse_args()
    decision = resolve(parse_assignments(options.set)).decision
    photos = read_photos(options)
    decision.check(photos.classes, TASKS["single-label"].exclusive_classes)
    whole = photos.as_split_sees_them
    print(f"{len(whole.labels):,} images of {len(np.unique(whole.families)):,} objects")
    judged, measured = [], []
    for seed in range(options.splits):
        train, validation, test, unseen = split(whole, seed, options.unseen)
        kept = f"{photos.name}-split-{seed}-{options.unseen:g}-{options.group}-{options.no_patches}.npy"
        given = probabilities_of(whole, train, validation, not options.no_patches, options.work / kept)
        held = held_out(whole, photos.classes, np.r_[train, validation], given)
        verdict, report = reports(whole, held, decision, given, test, unseen if options.unseen else test)
        judged.append(verdict)
        measured.append(report)
    if decision.costs:
        tell_costs(judged, measured)
    if decision.min_precision:
        tell_precision(measured, decision.min_precision)


if __name__ == "__main__":
    main()
