import pytest

from nestling.core.gate.statistics import effective_sample_size, net_changes


@pytest.mark.parametrize(
    ("families", "expected"),
    [([None] * 5, 5), ([0, 1, 2] * 6, 3), ([7] * 9 + [None], 100 / 82)],
)
def test_a_family_counts_once_and_one_that_outweighs_the_rest_leaves_little(families, expected):
    assert effective_sample_size(families) == pytest.approx(expected)


def test_a_family_changes_once_by_the_sum_of_its_gains():
    assert net_changes([-1, -1, -1, 1, -1, 1, 1, 0], [0, 0, 0, 1, 1, None, None, 2]) == (1, 2)
