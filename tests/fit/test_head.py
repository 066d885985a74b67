import weakref

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from nestling.serving.answers import Bank
from training.data.examples import Examples
from training.export.calibration import BANK_ROWS, choose_bank, fit_temperature, unknown_threshold
from training.fit.metrics import score
from training.heads.trainer import HeadTrainer, train_head


def blobs(counts, seed, width=20, gap=2.5):
    """Overlapping classes, in features of unlike scales and offsets."""
    labels = np.repeat(np.arange(len(counts)), counts)
    points = np.random.default_rng(seed).normal(size=(len(labels), width)) + gap * np.eye(width)[labels]
    return Examples((points * np.linspace(1, 5, width) + 3).astype(np.float32), labels)


@pytest.mark.parametrize("counts", [[200, 60, 20], [12_000, 6_000, 200]], ids=["one chunk", "three chunks"])
def test_the_head_is_scikit_learns_balanced_logistic_regression(counts):
    train, test = blobs(counts, seed=0), blobs([50, 50, 50], seed=1)
    scaler = StandardScaler().fit(train.embeddings)
    reference = LogisticRegression(C=1 / (0.01 * sum(counts)), class_weight="balanced", tol=1e-6)
    reference.fit(scaler.transform(train.embeddings), train.labels)
    probabilities = softmax(HeadTrainer(train, 3).fit(0.01).logits(test.embeddings), axis=1)
    assert probabilities == pytest.approx(
        reference.predict_proba(scaler.transform(test.embeddings)), abs=0.01
    )


def test_the_best_regularisation_is_kept_and_naming_it_gives_the_same_head():
    train, validation = blobs([30, 30, 30], seed=0), blobs([100, 100, 100], seed=1)
    head, history = train_head(train, validation, 3, None)
    again, fixed = train_head(train, validation, 3, history.l2)
    losses = {trial.l2: trial.validation.loss for trial in history.trials}
    assert history.l2 == min(losses, key=losses.get)
    assert min(losses) < history.l2 < max(losses)
    assert [trial.l2 for trial in fixed.trials] == [history.l2]
    assert np.array_equal(head.kernel, again.kernel)


def test_label_smoothing_caps_the_confidence_on_separable_classes():
    train = Examples(np.eye(2, dtype=np.float32)[np.arange(20) % 2], np.arange(20) % 2)
    head = HeadTrainer(train, 2, smoothing=0.2).fit(0)
    assert softmax(head.logits(train.embeddings), axis=1).max(axis=1) == pytest.approx(0.9, abs=1e-3)


def test_identical_images_give_a_head_that_is_unsure():
    same = Examples(np.ones((10, 4), np.float32), np.arange(10) % 2)
    head, history = train_head(same, same, 2, None)
    assert softmax(head.logits(same.embeddings) / history.temperature, axis=1) == pytest.approx(0.5)


def test_answering_only_the_majority_class_scores_chance_when_balanced():
    scores = score(np.tile(np.float32([1, 0]), (100, 1)), np.repeat([0, 1], [95, 5]))
    assert (scores.accuracy, scores.balanced_accuracy) == pytest.approx((0.95, 0.5))


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4)).astype(np.float32)
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(logits * 3, labels) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("count", [8, 198])
def test_a_faultless_validation_split_earns_only_the_confidence_of_its_size(count):
    labels = np.arange(count) % 2
    logits = np.eye(2, dtype=np.float32)[labels] * 5
    confidence = softmax(logits[0] / fit_temperature(logits, labels)).max()
    assert confidence == pytest.approx((count + 1) / (count + 2), abs=1e-3)


def test_the_bank_is_bounded_and_keeps_every_image_of_a_rare_class():
    labels = np.repeat([0, 1], [20_000, 7])
    bank = choose_bank(Examples(np.eye(2, dtype=np.float32)[labels], labels), seed=0)
    assert bank.sum(axis=0, dtype=np.float32).tolist() == [BANK_ROWS - 7, 7]


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_familiar_images_are_marked_unknown_at_the_chosen_rate(rate):
    bank = choose_bank(blobs([100, 100], seed=0), seed=0)
    threshold = unknown_threshold(bank, blobs([1500, 1500], seed=1), rate, seed=0)
    marked = Bank(bank).distances(blobs([2000, 2000], seed=2).embeddings) > threshold
    assert marked.mean() == pytest.approx(rate, rel=0.4)


def test_a_small_validation_split_sets_the_threshold_at_its_farthest_image():
    bank, validation = choose_bank(blobs([9, 9], seed=0), seed=0), blobs([3, 3], seed=1)
    assert unknown_threshold(bank, validation, 0.02, 0) == Bank(bank).distances(validation.embeddings).max()


def test_a_trainers_copy_of_the_embeddings_goes_as_soon_as_the_trainer_does():
    trainer = HeadTrainer(blobs([30, 30], seed=0), 2)
    trainer.fit(0.01)
    left = weakref.ref(trainer)
    del trainer
    assert left() is None
