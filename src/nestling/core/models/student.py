"""How long a student trains."""

# A small dataset gets about this many augmented images in all, and a large one the fewest epochs.
VIEWS = 6500
FEWEST_EPOCHS, MOST_EPOCHS = 4, 30
_MINUTES_A_VIEW = 0.045 / 60
_MINUTES_TO_START = 1


def student_epochs(images: int) -> int:
    """For this many training images, labelled or not."""
    return min(max(round(VIEWS / max(images, 1)), FEWEST_EPOCHS), MOST_EPOCHS)


def student_minutes(images: int) -> float:
    """An estimate of the CPU time, on a recent server's core."""
    return _MINUTES_TO_START + student_epochs(images) * images * _MINUTES_A_VIEW
