import weakref

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from nestling.analysis.sampling import stratified_sample
from nestling.serving.postprocessing import EmbeddingBank
from tests.heads.synthetic import of_embeddings
from training.cluster import Cluster
from training.export.artifact import distance_threshold
from training.heads import probe
from training.heads.probe import LinearProbe
from training.tasks.single_label import TASK


def blobs(counts, seed, width=20, gap=2.5):
    """Overlapping classes, in features of unlike scales and offsets."""
    labels = np.repeat(np.arange(len(counts)), counts)
    points = np.random.default_rng(seed).normal(size=(len(labels), width)) + gap * np.eye(width)[labels]
    return (points * np.linspace(1, 5, width) + 3).astype(np.float32), labels


@pytest.mark.parametrize("counts", [[200, 60, 20], [12_000, 6_000, 200]], ids=["one chunk", "three chunks"])
@pytest.mark.parametrize("cluster", [None, Cluster()], ids=["NumPy", "TensorFlow"])
def test_the_probe_is_scikit_learns_balanced_logistic_regression(counts, cluster):
    (embeddings, labels), (test, _) = blobs(counts, seed=0), blobs([50, 50, 50], seed=1)
    scaler, data = StandardScaler().fit(embeddings), of_embeddings((embeddings, labels))
    reference = LogisticRegression(C=1 / (0.01 * sum(counts)), class_weight="balanced", tol=1e-6)
    reference.fit(scaler.transform(embeddings), labels)
    probabilities = softmax(LinearProbe(data, 0.01, cluster=cluster).fit(data.train).logits(test), axis=1)
    assert probabilities == pytest.approx(reference.predict_proba(scaler.transform(test)), abs=0.01)


def test_the_best_regularisation_is_kept_and_naming_it_gives_the_same_head():
    data = of_embeddings(blobs([30, 30, 30], seed=0), blobs([100, 100, 100], seed=1))
    history = LinearProbe(data).learning_curves()
    fixed = LinearProbe(data, history.l2).learning_curves()
    losses = {trial.l2: trial.validation.loss for trial in history.trials}
    assert history.l2 == min(losses, key=losses.get)
    assert min(losses) < history.l2 < max(losses)
    assert [trial.l2 for trial in fixed.trials] == [history.l2]
    assert len(fixed.epochs) > 1
    assert (fixed.epochs, fixed.temperature) == (history.epochs, history.temperature)


def test_label_smoothing_caps_the_confidence_on_separable_classes():
    data = of_embeddings((np.eye(2, dtype=np.float32)[np.arange(20) % 2], np.arange(20) % 2))
    head = LinearProbe(data, 0, 0.2, Cluster()).fit(data.train)
    assert softmax(data.logits([head], data.train), axis=1).max(axis=1) == pytest.approx(0.9, abs=1e-3)


def test_identical_images_give_a_head_that_is_unsure():
    data = of_embeddings((np.ones((10, 4), np.float32), np.arange(10) % 2))
    trainer = LinearProbe(data)
    temperature = trainer.learning_curves().temperature
    assert softmax(data.logits([trainer.fit(data.train)], data.all) / temperature, axis=1) == pytest.approx(
        0.5
    )


def test_answering_only_the_majority_class_scores_chance_when_balanced():
    scores = TASK.score(np.tile(np.float32([1, 0]), (100, 1)), np.repeat([0, 1], [95, 5]))
    assert (scores.accuracy, scores.balanced_accuracy) == pytest.approx((0.95, 0.5))


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4)).astype(np.float32)
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert TASK.calibrate(logits * 3, labels)[0] == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("count", [8, 198])
def test_a_faultless_validation_split_earns_only_the_confidence_of_its_size(count):
    labels = np.arange(count) % 2
    logits = np.eye(2, dtype=np.float32)[labels] * 5
    confidence = softmax(logits[0] / TASK.calibrate(logits, labels)[0]).max()
    assert confidence == pytest.approx((count + 1) / (count + 2), abs=1e-3)


def test_a_stratified_sample_is_bounded_and_keeps_every_image_of_a_rare_class():
    labels = np.repeat([0, 1], [20_000, 7])
    assert np.bincount(labels[stratified_sample(labels, 4096)]).tolist() == [4096 - 7, 7]


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_familiar_images_are_marked_unknown_at_the_chosen_rate(rate):
    bank, validation, new = (blobs([count] * 2, seed)[0] for seed, count in enumerate((100, 1500, 2000)))
    threshold = distance_threshold(bank, np.zeros(200), validation, np.ones(3000), rate)
    assert np.mean(EmbeddingBank(bank).distances(new) > threshold) == pytest.approx(rate, rel=0.4)


def test_a_small_validation_split_sets_the_threshold_at_its_farthest_image():
    bank, validation = blobs([9, 9], seed=0)[0], blobs([3, 3], seed=1)[0]
    threshold = distance_threshold(bank, np.zeros(18), validation, np.ones(6), 0.02)
    assert threshold == pytest.approx(EmbeddingBank(bank).distances(validation).max(), abs=1e-6)


def test_a_regressions_copy_of_the_embeddings_goes_as_soon_as_the_regression_does():
    data = of_embeddings(blobs([30, 30], seed=0))
    regression = probe.LogisticRegression(data, data.train, cluster=Cluster())
    regression.fit(0.01)
    left = weakref.ref(regression)
    del regression
    assert left() is None
