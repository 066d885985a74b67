"""The regression guard, which keeps a version that passed the gate from being approved automatically.

The gate declines only a loss that its test can prove, and only against the live version. Small losses would
add up, and labels that are wrong in the test too would look like a gain.
"""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from itertools import product

from pydantic import BaseModel, Field

from nestling.core.models.policy import PolicyReport
from nestling.core.storage.documents import Document
from nestling.core.wording import format_cost, format_percent

# Corrections touch a few images here and there. A slip in a script moves much of a class, or of everything.
MANY_OF_A_CLASS = 0.25
MANY_OF_ALL = 0.1
FEWEST_IMAGES = 5
MOVES_KEPT = 50
_MOVES_LISTED = 5


class Baseline(BaseModel):
    """A version that the candidate is compared with."""

    version: int
    run: str


class FormerBaselines(Document):
    """`rivals.json`: versions that were live before the present one, for Evaluate to score too."""

    former: list[Baseline] = Field(default_factory=list)


class BestBaseline(BaseModel):
    """Of the versions that have been live, the one that the candidate does worst against."""

    version: int
    images: int
    candidate: float
    other: float

    @property
    def loss(self) -> float:
        return round(self.other - self.candidate, 9)


class LabelMove(BaseModel):
    """`new` is None where a tag was only removed, and `old` where one was only added."""

    old: str | None
    new: str | None
    images: int

    def __str__(self) -> str:
        if self.old is None or self.new is None:
            return f"{self.images:,} {f'lost {self.old!r}' if self.old else f'gained {self.new!r}'}"
        return f"{self.images:,} from {self.old!r} to {self.new!r}"


class LabelChanges(BaseModel):
    """The images whose labels differ from those that the live version's run had for them."""

    known: int
    changed: int
    many: bool
    moves: list[LabelMove]
    """The largest first."""


def count_label_changes(labels: Iterable[tuple[Set[str], Set[str]]]) -> LabelChanges:
    """From the classes that each known image had, and has now."""
    known = 0
    sizes: Counter[str] = Counter()
    changes: list[tuple[Set[str], Set[str]]] = []
    for before, after in labels:
        known += 1
        sizes.update(before)
        if before != after:
            changes.append((before - after, after - before))
    # Giving images a tag that is new to the project changes nothing that the live version learnt.
    changes = [(lost, gained if lost else gained & sizes.keys()) for lost, gained in changes]
    changes = [(lost, gained) for lost, gained in changes if lost or gained]
    changed, left = len(changes), Counter(name for lost, _ in changes for name in lost)
    moves = Counter(move for lost, gained in changes for move in product(lost or [None], gained or [None]))
    emptied = any(
        n >= min(FEWEST_IMAGES, sizes[c]) and n > MANY_OF_A_CLASS * sizes[c] for c, n in left.items()
    )
    swollen = any(
        n >= FEWEST_IMAGES and n > MANY_OF_A_CLASS * sizes[c] for c in sizes if (n := moves[None, c])
    )
    return LabelChanges(
        known=known,
        changed=changed,
        many=emptied or swollen or (changed >= FEWEST_IMAGES and changed > MANY_OF_ALL * known),
        moves=[
            LabelMove(old=old, new=new, images=images)
            for (old, new), images in sorted(moves.items(), key=lambda m: (-m[1], str(m[0])))[:MOVES_KEPT]
        ],
    )


def score_regression(best: BestBaseline, measure: str, live: int | None, max_loss: float) -> str | None:
    if best.loss <= max_loss:
        return None
    which = f"live version {live}" if best.version == live else f"version {best.version}, which was once live"
    return (
        f"It needs a person's approval, as its {measure} is {best.loss * 100:.1f} points under that of "
        f"{which}: {best.candidate:.1%} against {best.other:.1%} on the same {best.images:,} test images. "
        f"gate.max_loss allows {max_loss * 100:g} points."
    )


def cost_regression(report: PolicyReport, max_loss: float) -> str | None:
    best, allowed = report.best, max_loss * report.test.constant_cost
    if not best or round(best.candidate - best.other - allowed, 9) <= 0:
        return None
    live = report.live and report.live.version == best.version
    which = f"live version {best.version}" if live else f"version {best.version}, which was once live"
    return (
        f"It needs a person's approval, as it costs more than {which}: {format_cost(best.candidate)} an "
        f"image against {format_cost(best.other)} on the same {best.images:,} test images. gate.max_loss "
        f"allows {format_cost(allowed)} more, which is {format_percent(max_loss)} of what a constant answer "
        "costs."
    )


def dropped_policy(settings: Sequence[str], live: int) -> str:
    return (
        f"It needs a person's approval, as it lacks the {' and '.join(settings)} of live version {live}. "
        "To give every run a policy, use `nestling settings set`."
    )


def too_many_changes(labels: LabelChanges, live: int) -> str | None:
    if not labels.many:
        return None
    moves = ", ".join(map(str, labels.moves[:_MOVES_LISTED]))
    return (
        f"It needs a person's approval, as {labels.changed:,} of the {labels.known:,} images that it shares "
        f"with live version {live} have changed their labels: {moves}"
        f"{', and others' if labels.moves[_MOVES_LISTED:] else ''}. The test uses the new labels, so it "
        "cannot tell whether they are right. If a class was renamed or merged, say so in labels.rename."
    )
