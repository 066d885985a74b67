"""What a model takes to run, and the trade between that and its score when the model is a student."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel


class Footprint(BaseModel):
    megabytes: float
    """Of its graph, and of the embeddings by which it tells unknown images."""
    milliseconds: float
    """For one image's forward pass, on one core of the host that evaluated it."""

    def __str__(self) -> str:
        return describe_footprint(self.megabytes, self.milliseconds)


def describe_footprint(megabytes: float, milliseconds: float) -> str:
    return f"{megabytes:g} MB and {milliseconds:g} ms an image"


class TeacherScore(BaseModel):
    """The headline figures of a student and its teacher, on the same test images and with no policy."""

    student: float
    teacher: float
    footprint: Footprint
    """The teacher's."""


def describe_teacher(scores: TeacherScore, measure: str, student: Footprint) -> str:
    return (
        f"The student's {measure} is {scores.student:.1%}, and its teacher's is {scores.teacher:.1%} on the "
        f"same test images. The student takes {student} on one core, and the teacher {scores.footprint}."
    )


def trade_holds(
    headlines: tuple[float, float],
    footprints: tuple[Footprint, Footprint],
    measure: str,
    live: int,
    losses: Sequence[str],
) -> Iterator[str]:
    """Holds a project's first student if it loses anything. Each pair has the student's, then the live one's.

    `losses` are the comparisons with the live version that would decline any other candidate.
    """
    if losses or round(headlines[1] - headlines[0], 9) > 0:
        yield (
            f"It needs a person's approval, as it gives something up to be small. Its {measure} is "
            f"{headlines[0]:.1%} against {headlines[1]:.1%} for live version {live}, and it takes "
            f"{footprints[0]} against {footprints[1]}."
        )
        yield from losses
