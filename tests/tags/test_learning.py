"""The sigmoid head, its thresholds, and the audit of tags."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.preprocessing import StandardScaler

from nestling.analysis.label_audit import audit_labels
from tests.heads.synthetic import of_embeddings
from training.cluster import Cluster
from training.heads.probe import LinearProbe
from training.tasks.multi_label import TASK as MULTI_LABEL


def blobs(count, seed, shares=(0.5, 0.2, 0.03), gap=2.5, width=12):
    chance = np.random.default_rng(seed)
    labels = (chance.random((count, len(shares))) < shares).astype(np.int8)
    points = chance.normal(size=(count, width)) + gap * labels @ np.eye(len(shares), width)
    return SimpleNamespace(
        embeddings=(points * np.linspace(1, 5, width) + 3).astype(np.float32), labels=labels
    )


def test_the_head_is_a_logistic_regression_for_each_tag():
    train, test = blobs(400, 0), blobs(100, 1)
    scaler = StandardScaler().fit(train.embeddings)
    data = of_embeddings((train.embeddings, train.labels), task="multi-label")
    probabilities = expit(LinearProbe(data, 0.01, cluster=Cluster()).fit(data.train).logits(test.embeddings))
    for tag in range(3):
        reference = LogisticRegression(C=1 / (0.01 * 400), tol=1e-6)
        reference.fit(scaler.transform(train.embeddings), train.labels[:, tag])
        expected = reference.predict_proba(scaler.transform(test.embeddings))[:, 1]
        assert probabilities[:, tag] == pytest.approx(expected, abs=0.01)


def honest_logits(count, seed, centres=(0, -5)):
    chance = np.random.default_rng(seed)
    logits = chance.normal(centres, 2, (count, len(centres))).astype(np.float32)
    return logits, (chance.random(logits.shape) < expit(logits)).astype(np.int8)


def test_the_temperature_undoes_overconfidence():
    logits, labels = honest_logits(5000, 0)
    assert MULTI_LABEL.calibrate(logits * 3, labels)[0] == pytest.approx(3, rel=0.06)


def test_a_rare_tags_threshold_is_low_and_finds_more_of_it_in_new_images():
    common, rare = MULTI_LABEL.thresholds(*honest_logits(2000, 0))
    logits, labels = honest_logits(50_000, 1)
    assert rare < 0.25 < common < 0.6
    at_threshold, at_even_odds = (f1_score(labels[:, 1], expit(logits[:, 1]) >= cut) for cut in (rare, 0.5))
    assert at_threshold > at_even_odds + 0.1


def test_a_tag_that_is_clear_or_absent_keeps_even_odds():
    labels = np.int8([[1, 0], [0, 0], [0, 0]])
    assert MULTI_LABEL.thresholds(np.float32([[9, -3], [-4, -3], [-30, -3]]), labels) == (0.5, 0.5)


def test_an_image_counts_under_its_rarest_tag():
    labels = np.int8([[1, 0], [1, 0], [1, 1], [0, 0]])
    assert MULTI_LABEL.strata(labels).tolist() == [0, 0, 1, 2]


def test_the_audit_names_the_tag_to_add_or_remove():
    examples = blobs(600, 0, shares=(0.5, 0.3, 0.05), gap=8)
    assert (
        audit_labels(examples.embeddings, examples.labels, MULTI_LABEL.suspect_labels, seed=0).suspects == []
    )
    labels, slips = examples.labels.copy(), {(row, row % 2) for row in range(0, 600, 45)}
    for row, tag in slips:
        labels[row, tag] ^= 1
    assert {
        (s.index, s.suggested)
        for s in audit_labels(examples.embeddings, labels, MULTI_LABEL.suspect_labels, seed=0).suspects
    } == slips


def test_tags_that_mean_nothing_accuse_no_image():
    examples = blobs(600, 0, gap=0)
    assert (
        audit_labels(examples.embeddings, examples.labels, MULTI_LABEL.suspect_labels, seed=0).suspects == []
    )
