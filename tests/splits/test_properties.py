from collections import defaultdict

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nestling.core.dataset.splits import SPLITS
from tests.splits.made_up import row, run

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
# Files 0 to 39 show pictures 0 to 24, so some are near duplicates, which may differ in label or group.
ROWS = st.lists(
    st.tuples(
        st.integers(0, 39),
        st.sampled_from("aabbc"),
        st.sampled_from([None, None, None, "g", "h", "i"]),
        st.sampled_from([None, None, None, *SPLITS]),
        st.sampled_from([True, True, False]),
    ),
    min_size=10,
    max_size=30,
)


def rows_of(drawn):
    rows = [
        row(file, label, picture=file % 25, group=group, split=split, confirmed=confirmed)
        for file, label, group, split, confirmed in drawn
    ]
    return rows + [row(f"{label}{at}", label) for label in "ab" for at in range(6)]


def used(rows, result):
    return {(each.sha256, split) for each, split in zip(rows, result.splits, strict=True) if split}


@seeded
@given(st.lists(ROWS, min_size=1, max_size=3))
def test_no_history_of_runs_moves_an_image_or_lets_relatives_straddle(history):
    # The plain images come first, so that every later run has two classes to train.
    before = run(rows_of([]))
    ever, grouped = defaultdict(set), set()
    for seed, drawn in enumerate(history):
        rows = rows_of(drawn)
        result = run(rows, before, seed=seed)
        assert result.changed == (result.ledger.to_bytes() != before.ledger.to_bytes())
        before = result
        reported = {finding.row for finding in result.findings}
        groups, classes, pictures = defaultdict(set), defaultdict(set), defaultdict(set)
        grouped |= {each.sha256 for each in rows if each.example.group}
        for at, (each, split) in enumerate(zip(rows, result.splits, strict=True)):
            assert split or at in reported
            assert each.example.confirmed or split != "test"
            if split:
                ever[each.sha256].add(split)
                if each.sha256 not in grouped:
                    pictures[each.fingerprint, each.example.label].add(split)
                groups[each.example.group or at].add(split)
                classes[each.example.label].add(split)
        assert all(len(splits) == 1 for splits in [*ever.values(), *groups.values(), *pictures.values()])
        assert all(splits == set(SPLITS) for splits in classes.values())
        assert len(used(rows, result)) == sum(map(bool, result.splits))


@seeded
@given(ROWS, st.randoms(use_true_random=False))
def test_neither_row_order_nor_a_second_run_changes_anything(drawn, random):
    before = run(rows_of([]))
    rows = rows_of(drawn)
    shuffled = random.sample(rows, len(rows))
    first, other = run(rows, before), run(shuffled, before)
    assert used(rows, first) == used(shuffled, other)
    assert first.ledger.to_bytes() == other.ledger.to_bytes()
    again = run(rows, first)
    assert (again.splits, again.changed) == (first.splits, False)
