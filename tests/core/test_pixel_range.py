import pytest

from nestling.core.dataset.pixel_range import choose_range
from nestling.core.errors import InputError
from nestling.core.settings import resolve


@pytest.mark.parametrize(
    ("levels", "chosen"),
    [
        ([(12, 700), (40, 1001)], (0, 1023)),
        ([(0, 4095)], (0, 4095)),
        ([(300, 61000)], (0, 65535)),
        ([(0.01, 1.01)], (0, 1)),
        ([(3.5, 250.0)], (0, 255)),
        ([(18.3, 25.0), (20.0, 41.2)], (17, 43)),
        ([(29315, 31020)], (29200, 31200)),
        ([(-0.4, 0.83)], (-0.5, 0.9)),
        ([(0, 1200)], (0, 1300)),
        ([(0, 0)], (0, 0.1)),
        ([(5, 990)] * 199 + [(0, 65535)], (0, 1023)),
    ],
)
def test_the_range_is_a_usual_one_or_round_numbers_around_the_values(levels, chosen):
    assert choose_range(levels, len(levels), None) == chosen


def test_a_project_keeps_its_range_until_the_values_leave_it():
    assert choose_range([(16.0, 44.5)], 1, (17, 43)) == (17, 43)
    assert choose_range([(20.0, 25.0)], 1, (17, 43)) == (17, 43)
    assert choose_range([(20.0, 61.0)], 1, (17, 43)) == (17, 64)
    assert choose_range([(0, 1000)], 1, (0, 65535)) == (0, 1023)
    assert choose_range([], 50, (17, 43)) is None


def test_a_stray_16_bit_file_among_photos_sets_a_range_only_if_it_needs_one():
    assert choose_range([(0, 65535)], 200, None) is None
    assert choose_range([(0, 1023)], 200, None) == (0, 1023)


@pytest.mark.parametrize("given", [[5], [5, 5], [9, 1], [0, 1, 2], [0, float("inf")]])
def test_the_setting_is_two_rising_numbers(given):
    with pytest.raises(InputError, match=r"dataset\.pixel_range"):
        resolve({"dataset": {"pixel_range": given}})
