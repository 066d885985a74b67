from dataclasses import replace

import numpy as np
import onnx
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from nestling.core.dataset.patches import MAX_IMAGES, patch_sample
from nestling.core.dataset.rows import Row
from nestling.serving.sessions import open_session
from tests.heads.synthetic import PLACES, WIDTH, made_up
from training.export.artifact import distance_threshold
from training.export.graph import attach_heads, head_inputs, restore_features, static_copy
from training.heads.lda import ShrinkageLDA
from training.heads.linear import LinearHead
from training.heads.patch import PatchClassifier
from training.heads.probe import LinearProbe
from training.heads.ridge import MultiLayerRidge
from training.heads.selection import cross_validate, select_heads


class FixedLogits:
    """A head whose out-of-fold logits are given."""

    def __init__(self, data, sharpness, seed):
        noise = np.random.default_rng(seed).normal(size=(len(data.labels), 3))
        self.logits = (sharpness * data.task.targets(data.labels, 3) + noise).astype(np.float32)

    def out_of_fold(self, rows):
        return self.logits[rows]


def accuracy(heads, data):
    return data.task.score(data.logits(heads, data.all), data.labels).accuracy


@pytest.mark.parametrize(
    ("shown_in", "name", "task"),
    [
        ("embedding", "probe", "single-label"),
        ("features", "blocks", "single-label"),
        ("patches", "patches", "multi-label"),
    ],
)
def test_the_head_that_can_see_the_classes_is_chosen_and_answers_new_images(shown_in, name, task):
    data = made_up([shown_in], task=task)
    selected, _ = select_heads(data, LinearProbe(data))
    heads = selected.fit(data.all)
    tried = 7 if task == "multi-label" else 11
    assert (list(selected.trainers), len(selected.tried), len(selected.rows)) == ([name], tried, 240)
    assert accuracy(heads, made_up([shown_in], task=task, seed=1)) > 0.8


def test_beyond_the_sample_the_validation_split_calibrates_and_the_hottest_patch_is_the_one_that_shows():
    data = made_up(["patches"])
    data = replace(data, patches={row: values for row, values in data.patches.items() if row % 3})
    selected = select_heads(data, LinearProbe(data))[0].reweighted(data)
    (head,) = selected.fit(data.all)
    assert selected.rows.tolist() == data.with_patches(data.validation).tolist()
    unseen = made_up(["patches"], seed=1)
    rows = np.flatnonzero(unseen.labels)
    scores = (unseen.read("patches", rows) @ head.kernel)[np.arange(len(rows)), :, unseen.labels[rows]]
    assert np.mean(scores.argmax(axis=1) == rows % PLACES) > 0.95


@pytest.mark.parametrize(("shown_in", "trials"), [("embedding", [True]), ("patches", [True, False])])
def test_the_patch_head_is_tried_in_full_only_if_a_short_trial_shows_promise(shown_in, trials, monkeypatch):
    data, seen, out_of_fold = made_up([shown_in], 450), [], PatchClassifier.out_of_fold

    def noted(self, rows, rough=False):
        seen.append(rough)
        return out_of_fold(self, rows, rough)

    monkeypatch.setattr(PatchClassifier, "out_of_fold", noted)
    selected, _ = select_heads(data, LinearProbe(data))
    assert (seen, "patches" in selected.trainers) == (trials, shown_in == "patches")


def test_a_head_that_only_recognises_relatives_earns_nothing():
    data = made_up([], count=132, relatives=11)
    leaky = replace(data, families=data.all)
    honest, flattered = (
        MultiLayerRidge(each).out_of_fold(each.all).argmax(axis=1) == data.labels for each in (data, leaky)
    )
    assert honest.mean() < 0.6 < 0.8 < flattered.mean()


def test_the_simpler_head_wins_a_tie_the_live_one_stays_unless_clearly_beaten_and_two_good_ones_join():
    data = made_up([])

    def chosen(probe, blocks, live=()):
        return tuple(cross_validate(data, {"probe": probe, "blocks": blocks}, live).trainers)

    good, useless = FixedLogits(data, 2, seed=1), FixedLogits(data, 0, seed=2)
    assert chosen(good, good) == ("probe",)
    assert chosen(good, good, live=("blocks",)) == ("blocks",)
    assert chosen(good, useless, live=("blocks",)) == ("probe",)
    assert chosen(good, FixedLogits(data, 2, seed=3)) == ("probe", "blocks")


@pytest.mark.parametrize("count", [10, 240], ids=["more features than images", "fewer"])
def test_the_ridge_head_is_scikit_learns_weighted_ridge(count):
    data = made_up(["features"], count)
    features = data.read("features", data.all)
    standard = features / features.std(axis=0)
    reference = Ridge(MultiLayerRidge.grid[0] * WIDTH).fit(
        standard, 10 * data.task.targets(data.labels, 3), data.task.sample_weights(data.labels) * count
    )
    assert MultiLayerRidge(data).fit(data.all).logits(features) == pytest.approx(
        reference.predict(standard), abs=1e-3
    )


def test_the_lda_head_ranks_the_classes_as_scikit_learns_discriminant_analysis_does():
    data = made_up(["embedding"])
    embeddings = data.read("embedding", data.all)
    standard = embeddings / embeddings.std(axis=0)
    reference = LinearDiscriminantAnalysis("lsqr", ShrinkageLDA.grid[0], priors=np.ones(3) / 3)
    expected = reference.fit(standard, data.labels).decision_function(standard)
    ours = ShrinkageLDA(data).fit(data.all).logits(embeddings)
    expected, ours = (logits - logits[:, :1] for logits in (expected, ours))
    assert ours / ours.std() == pytest.approx(expected / expected.std(), abs=1e-3)


BACKBONE = """
<ir_version: 7, opset_import: ["": 12]>
made_up (float[batch, 16, 12] image)
=> (float[batch, 12] embedding, float[batch, 12] features, float[batch, 16, 12] patches) {
    embedding = ReduceMean<axes = [1], keepdims = 0>(image)
    features = ReduceMax<axes = [1], keepdims = 0>(image)
    patches = Identity(image)
}
"""


@pytest.mark.parametrize("reads", [["patches"], ["embedding"], ["embedding", "features", "patches"]])
def test_the_graph_computes_what_the_heads_do_and_nothing_that_they_do_not_read(reads):
    rng = np.random.default_rng(0)
    # Large enough to overflow an exponential.
    image = rng.normal(0, 50, (2, PLACES, WIDTH)).astype(np.float32)
    values = {"embedding": image.mean(axis=1), "features": image.max(axis=1), "patches": image}
    heads = [
        LinearHead(name, np.float32(rng.normal(size=(WIDTH, 3))), np.float32([1, 2, 3])).scaled(0.5)
        for name in reads
    ]
    model = onnx.parser.parse_model(BACKBONE)
    attach_heads(model, heads)
    onnx.checker.check_model(static_copy(model), full_check=True)
    session = open_session(model.SerializeToString())
    expected = sum(head.logits(values[head.input_name]) for head in heads)
    assert session.run(["logits"], {"image": image})[0] == pytest.approx(expected, abs=1e-2)
    assert head_inputs(model) == reads
    assert any("features" in node.output for node in model.graph.node) == ("features" in reads)

    restore_features(model, onnx.parser.parse_model(BACKBONE))
    onnx.checker.check_model(model, full_check=True)
    logits, features = open_session(model.SerializeToString()).run(["logits", "features"], {"image": image})
    assert logits == pytest.approx(expected, abs=1e-2)
    assert features == pytest.approx(values["features"])


def test_the_unknown_threshold_is_not_fooled_by_an_images_own_relatives():
    objects = np.random.default_rng(0).normal(size=(400, 8)).astype(np.float32)
    bank, families = objects[np.arange(600) % 200], np.arange(600) % 200
    threshold = distance_threshold(bank, families, bank, families, 0.1)
    unit = objects / np.linalg.norm(objects, axis=1, keepdims=True)
    assert np.mean(1 - (unit[200:] @ unit[:200].T).max(axis=1) > threshold) == pytest.approx(0.1, abs=0.06)


def test_patches_are_kept_for_a_bounded_sample_that_favours_rare_classes_and_only_new_images_join():
    rows = [
        Row(f"s3://b/{number}", "rare" if number % 100 == 0 else "common", number, manifest="m")
        for number in range(9000)
    ]
    before, after = patch_sample(rows[:8000]), patch_sample(rows)
    assert len(before) == len(after) == MAX_IMAGES
    assert {row.uri for row in rows if row.label == "rare"} <= after
    assert after - before <= {row.uri for row in rows[8000:]}
