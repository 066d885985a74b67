"""Runs the drift tests in order, and explains the simplest cause that fits."""

from collections.abc import Iterator, Sequence

import numpy as np

from nestling.analysis.arrays import Mask
from nestling.analysis.drift.images import ImageSet
from nestling.analysis.drift.permutation_tests import Margins, Novelty, TestName, find_novelty
from nestling.analysis.drift.z_tests import MeasureShift, measure_shifts, proportions_differ
from nestling.core.tasks import ANOMALY
from nestling.core.traffic.documents import DriftFinding
from nestling.core.wording import quote_names

# The smallest changes that are alarms, as shares of the traffic.
_MIN_NOVEL, _MIN_UNKNOWN, _MIN_CLASS_CHANGE = 0.05, 0.1, 0.15
# A rare answer's share matters from a smaller change, if it has been multiplied or divided by this factor.
_MIN_RARE_CHANGE, _RARE_FACTOR = 0.05, 3
# Past this share, the novel images are no new class among the old ones: the images as a whole have changed.
_MAX_NEW_CLASS = 0.5
_NOVELTY_WORDS: dict[TestName, str] = {
    "classifier": "are a group that is new",
    "margin": "lie between the known classes",
    "patch": "share a detail that is new",
}


def find_drift(
    window: ImageSet, reference: ImageSet, held_out: Mask, classes: Sequence[str], margins: Margins
) -> list[DriftFinding]:
    """Looks for covariate shift, then more anomalies, novel images, more unknowns, and label shift.

    It stops at the first, since each causes the later ones too. `held_out` marks the reference images that
    the version did not train on, as only their answers are typical.
    """
    shifted = [_shift_finding(shift) for shift in measure_shifts(window, reference) if shift.is_alarm]
    # The model sees every image at one size, so another size alone explains nothing else.
    if any(finding.kind != "size" for finding in shifted):
        return shifted
    test = reference.subset(held_out)
    if ANOMALY in classes and (found := [*_more_anomalies(window, test, classes.index(ANOMALY))]):
        return shifted + found
    for novelty in find_novelty(window, reference, margins):
        if novelty.share >= _MIN_NOVEL:
            return [*shifted, _novelty_finding(novelty, window, reference, classes)]
    return shifted + ([*_more_unknowns(window, test)] or [*_label_shift(window, test, classes)])


def _shift_finding(shift: MeasureShift) -> DriftFinding:
    reason = f"The images are {shift.word}: their {shift.measure.name} is {shift.ratio:.0%} of the usual."
    return DriftFinding(
        kind=shift.measure.name, reason=reason, size=shift.ratio, examples=shift.rows.tolist()
    )


def _novelty_finding(
    novelty: Novelty, window: ImageSet, reference: ImageSet, classes: Sequence[str]
) -> DriftFinding:
    test, rows, share = novelty
    if share > _MAX_NEW_CLASS:
        kind, reason = "images", f"The images have changed: about {share:.0%} are unlike the known ones."
    else:
        kind = "new class"
        reason = f"Possibly a new class: about {share:.0%} of the images {_NOVELTY_WORDS[test]}."
    novel = window.subset(rows)
    answered = [classes[int(column)] for column in np.flatnonzero(novel.answers.mean(axis=0) > 0.5)]
    reason += f" The model marks {novel.unknown.mean():.0%} of them unknown"
    reason += f", and answers {quote_names(answered)} for most." if answered else "."
    if words := [shift.word for shift in measure_shifts(novel, reference) if shift.is_alarm]:
        reason += f" They are {' and '.join(words)} than usual."
    return DriftFinding(kind=kind, reason=reason, size=share, examples=rows.tolist())


def _more_anomalies(window: ImageSet, test: ImageSet, column: int) -> Iterator[DriftFinding]:
    flags, usual = window.answers[:, [column]], test.answers[:, [column]]
    now, before = flags.mean(), usual.mean()
    if now - before >= _MIN_NOVEL and proportions_differ(flags, usual, window, test)[0]:
        reason = (
            f"Possibly a new defect, or a change to the good parts: {now:.0%} of the images are answered as "
            f"anomalies, against {before:.0%} of held-out ones."
        )
        examples = np.flatnonzero(flags).tolist()
        yield DriftFinding(kind="anomalies", reason=reason, size=now - before, examples=examples)


def _more_unknowns(window: ImageSet, test: ImageSet) -> Iterator[DriftFinding]:
    now, before = window.unknown.mean(), test.unknown.mean()
    (is_significant,) = proportions_differ(window.unknown[:, None], test.unknown[:, None], window, test)
    if is_significant and now - before >= _MIN_UNKNOWN:
        reason = f"{now:.0%} of the images are marked unknown, against {before:.0%} of held-out ones."
        examples = np.flatnonzero(window.unknown).tolist()
        yield DriftFinding(kind="unknown", reason=reason, size=now - before, examples=examples)


def _label_shift(window: ImageSet, test: ImageSet, classes: Sequence[str]) -> Iterator[DriftFinding]:
    now, before = window.answers.mean(axis=0), test.answers.mean(axis=0)
    change = np.abs(now - before)
    is_multiple = np.maximum(now, before) >= _RARE_FACTOR * np.minimum(now, before)
    is_large = change >= np.where(is_multiple, _MIN_RARE_CHANGE, _MIN_CLASS_CHANGE)
    changed = np.flatnonzero(is_large & proportions_differ(window.answers, test.answers, window, test))
    if changed.size:
        # What has grown comes first, since there are images to show for it.
        changed = changed[np.argsort((before - now)[changed], kind="stable")]
        moves = [f"{classes[at]} from {before[at]:.0%} to {now[at]:.0%}" for at in changed[:5]]
        reason = f"The images are familiar, but the class mix has changed: {', '.join(moves)}."
        examples = np.flatnonzero(window.answers[:, (now - before).argmax()]).tolist()
        yield DriftFinding(kind="class mix", reason=reason, size=change[changed].max(), examples=examples)
