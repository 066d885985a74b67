from collections import defaultdict

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nestling.analysis.splits.assign import assign
from nestling.analysis.splits.ledger import Ledger
from nestling.core.dataset.splits import SPLITS
from nestling.core.settings.schema import Split

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
# Files 0 to 39 show pictures 0 to 24, so some are near duplicates.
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


def items_of(item, rows):
    items = [
        item(file, label, picture=file % 25, group=group, split=split, confirmed=confirmed)
        for file, label, group, split, confirmed in rows
    ]
    return items + [item(f"{label}{at}", label) for label in "ab" for at in range(6)]


def used(items, result):
    return {(item.sha256, split) for item, split in zip(items, result.splits, strict=True) if split}


@seeded
@given(st.lists(ROWS, min_size=1, max_size=3))
def test_no_history_of_runs_moves_an_image_or_lets_relatives_straddle(item, history):
    # The plain images come first, so that every later run has two classes to train.
    ledger = assign(items_of(item, []), Ledger.empty(), Split()).ledger
    ever = defaultdict(set)
    for seed, rows in enumerate(history):
        items = items_of(item, rows)
        result = assign(items, Ledger.from_bytes(ledger.to_bytes()), Split(seed=seed))
        assert result.changed == (result.ledger.to_bytes() != ledger.to_bytes())
        ledger = result.ledger
        reported = {finding.item for finding in result.findings}
        groups, classes = defaultdict(set), defaultdict(set)
        for at, (each, split) in enumerate(zip(items, result.splits, strict=True)):
            assert split or at in reported
            assert each.confirmed or split != "test"
            if split:
                ever[each.fingerprint].add(split)
                groups[each.group or at].add(split)
                classes[each.label].add(split)
        assert all(len(splits) == 1 for splits in [*ever.values(), *groups.values()])
        assert all(splits == set(SPLITS) for splits in classes.values())
        assert len(used(items, result)) == sum(map(bool, result.splits))


@seeded
@given(ROWS, st.randoms(use_true_random=False))
def test_neither_row_order_nor_a_second_run_changes_anything(item, rows, random):
    ledger = assign(items_of(item, []), Ledger.empty(), Split()).ledger
    items = items_of(item, rows)
    shuffled = random.sample(items, len(items))
    first, other = assign(items, ledger, Split()), assign(shuffled, ledger, Split())
    assert used(items, first) == used(shuffled, other)
    assert first.ledger.to_bytes() == other.ledger.to_bytes()
    again = assign(items, first.ledger, Split())
    assert (again.splits, again.changed) == (first.splits, False)
