"""Saying how a window of traffic differs from the images that a version knows."""

from collections.abc import Iterator, Sequence

import numpy as np

from nestling.analysis.drift.images import Images, Marks
from nestling.analysis.drift.shifts import Shift, changed_shares, shifts
from nestling.analysis.drift.strangers import Strangers, strangers
from nestling.core.tasks.rules import names
from nestling.core.traffic.documents import DriftFinding

# The least changes that are alarms, as shares of the traffic.
LEAST_STRANGE = 0.05
LEAST_UNKNOWN = 0.1
LEAST_MIX = 0.15
# A rare answer's share matters from a smaller change, if it has been multiplied or divided by this much.
LEAST_RARE, TIMES_RARE = 0.05, 3
# Past this share, strangers are no new class among the old ones: the images as a whole have changed.
_MOST_OF_A_CLASS = 0.5
_HOW = {
    "apart": "are a group that is new",
    "between": "lie between the known classes",
    "detail": "share a detail that is new",
}


def find_drift(window: Images, known: Images, held_out: Marks, classes: Sequence[str]) -> list[DriftFinding]:
    """The plainest cause that fits. Changed images change the answers too, which is then no news.

    `held_out` marks the known images that the version did not train on. Only their answers are typical.
    """
    measured = [_measured(shift) for shift in shifts(window, known) if shift.is_alarm]
    # The model sees every image at one size, so another size alone explains nothing else.
    if any(finding.kind != "size" for finding in measured):
        return measured
    if found := strangers(window, known, LEAST_STRANGE):
        return [*measured, _strange(found, window, known, classes)]
    tested = known.only(held_out)
    return measured + ([*_unknowns(window, tested)] or [*_mix(window, tested, classes)])


def _measured(shift: Shift) -> DriftFinding:
    reason = f"The images are {shift.word}: their {shift.measure.name} is {shift.ratio:.0%} of the usual."
    return DriftFinding(
        kind=shift.measure.name, reason=reason, size=shift.ratio, examples=shift.order.tolist()
    )


def _strange(found: Strangers, window: Images, known: Images, classes: Sequence[str]) -> DriftFinding:
    group = window.only(found.rows)
    if found.share > _MOST_OF_A_CLASS:
        kind, reason = (
            "images",
            f"The images have changed: about {found.share:.0%} are unlike the known ones.",
        )
    else:
        kind = "new class"
        reason = f"Possibly a new class: about {found.share:.0%} of the images {_HOW[found.how]}."
    answered = [classes[int(column)] for column in np.flatnonzero(group.answers.mean(axis=0) > 0.5)]
    reason += f" The model marks {group.unknown.mean():.0%} of them unknown"
    reason += f", and answers {names(answered)} for most." if answered else "."
    if words := [shift.word for shift in shifts(group, known) if shift.is_alarm]:
        reason += f" They are {' and '.join(words)} than usual."
    return DriftFinding(kind=kind, reason=reason, size=found.share, examples=found.rows.tolist())


def _unknowns(window: Images, held_out: Images) -> Iterator[DriftFinding]:
    now, before = window.unknown.mean(), held_out.unknown.mean()
    (is_clear,) = changed_shares(window.unknown[:, None], window, held_out.unknown[:, None], held_out)
    if is_clear and now - before >= LEAST_UNKNOWN:
        yield DriftFinding(
            kind="unknown",
            reason=f"{now:.0%} of the images are marked unknown, against {before:.0%} of held-out ones.",
            size=now - before,
            examples=np.flatnonzero(window.unknown).tolist(),
        )


def _mix(window: Images, held_out: Images, classes: Sequence[str]) -> Iterator[DriftFinding]:
    now, before = window.answers.mean(axis=0), held_out.answers.mean(axis=0)
    change, is_multiple = (
        np.abs(now - before),
        np.maximum(now, before) >= TIMES_RARE * np.minimum(now, before),
    )
    is_large = change >= np.where(is_multiple, LEAST_RARE, LEAST_MIX)
    changed = np.flatnonzero(is_large & changed_shares(window.answers, window, held_out.answers, held_out))
    if changed.size:
        # What has grown comes first, since there are images to show for it.
        changed = changed[np.argsort((before - now)[changed], kind="stable")]
        moves = [f"{classes[at]} from {before[at]:.0%} to {now[at]:.0%}" for at in changed[:5]]
        yield DriftFinding(
            kind="class mix",
            reason=f"The images are familiar, but the class mix has changed: {', '.join(moves)}.",
            size=change[changed].max(),
            examples=np.flatnonzero(window.answers[:, (now - before).argmax()]).tolist(),
        )
