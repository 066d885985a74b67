import numpy as np
import pytest

from nestling.analysis.label_audit import MAX_SUSPECTS, Audit, audit_labels, suspect_classes


def clusters(sizes, width=32):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    centres = random.normal(size=(len(sizes), width))
    return (centres[labels] + random.normal(size=(len(labels), width)) * 0.6).astype(np.float32), labels


def test_flipped_labels_lead_the_list_with_their_true_class():
    embeddings, truth = clusters([100] * 4)
    labels = truth.copy()
    labels[::20] = (labels[::20] + 1) % 4
    suspects = audit_labels(embeddings, labels * 10, suspect_classes, seed=0).suspects
    assert {(s.index, s.suggested) for s in suspects} == {(at, truth[at] * 10) for at in range(0, 400, 20)}
    given = [suspect.given_probability for suspect in suspects]
    assert given == sorted(given)
    assert all(suspect.suggested_probability > 0.5 for suspect in suspects)


def test_clean_labels_give_no_findings_even_for_a_rare_class():
    assert audit_labels(*clusters([500, 300, 5]), suspect_classes, seed=0).suspects == []
    assert audit_labels(*clusters([100, 100]), suspect_classes, seed=0) == Audit([], [])


def test_labels_that_mean_nothing_accuse_no_image():
    embeddings, labels = clusters([100] * 4)
    assert (
        audit_labels(
            embeddings, np.random.default_rng(1).permutation(labels), suspect_classes, seed=0
        ).suspects
        == []
    )


def test_a_large_dataset_is_audited_throughout_up_to_the_cap():
    embeddings, truth = clusters([3000] * 3)
    labels = truth.copy()
    labels[5::30] = (labels[5::30] + 1) % 3
    embeddings[8888] = -embeddings.mean(axis=0)
    result = audit_labels(embeddings, labels, suspect_classes, seed=0)
    assert len(result.suspects) == MAX_SUSPECTS
    assert all(suspect.index % 30 == 5 for suspect in result.suspects)
    assert result.outliers[0].index == 8888
    assert result == audit_labels(embeddings, labels, suspect_classes, seed=0)


# Garbage that earlier tests left can be collected during this one.
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize(("count", "value"), [(0, 1), (6, 1), (40, 0), (40, 1)])
def test_tiny_or_featureless_datasets_give_nothing(count, value):
    assert audit_labels(
        np.full((count, 8), value, np.float32), np.arange(count) % 2, suspect_classes, seed=0
    ) == Audit([], [])
