"""Whatever a card says, a portable file decides as serving does."""

from typing import get_args

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from nestling.core.tasks import TASK_NAMES
from nestling.portable import PortableFormat, files
from nestling.serving.calibration import Calibration, DetectorCard, PriorCorrection
from nestling.serving.card import Card
from nestling.serving.images import Preprocessing, normalise
from nestling.serving.policies import Policy
from nestling.serving.postprocessing import Postprocessor
from nestling.serving.sessions import open_session
from nestling.serving.tasks import answer_types

_NETWORK = """
<ir_version: 7, opset_import: ["": OPSET]>
tiny (float[batch, 3, 1, 1] image)
    => (float[batch, width] logits, float[batch, 3] embedding, float[batch, 1] anomaly_score)
{
    embedding = Flatten(image)
    logits = MatMul(embedding, kernel)
    anomaly_score = MatMul(embedding, strange)
}"""
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 1, 1, 3), np.uint8)


def floats(low, high):
    # st.floats also draws the constants of whatever modules are loaded, so its cases depend on other tests.
    return st.sampled_from(np.linspace(low, high, 98).round(4).tolist())


def optional(strategy):
    return st.one_of(strategy, st.none())


@st.composite
def cards(draw, task):
    answers = answer_types()[task]
    classes = ["anomaly", "good", "c", "d", "e"][: draw(st.integers(2, 5)) if answers.names_defects else 2]
    if answers.names_defects and draw(st.booleans()):
        classes[0] = "a"

    def each(strategy, of=classes):
        return st.lists(strategy, min_size=len(of), max_size=len(of))

    names, cost = st.sampled_from([*classes, "*"]), st.sampled_from([0, 0.1, 1, 3, 50, 10_000])
    sure = optional(st.one_of(floats(0, 1), st.sampled_from([0.999, 1 - 1e-9])))
    correction = draw(optional(st.builds(PriorCorrection, floats(0.5, 2), each(floats(-3, 3)))))
    correction = None if answers.has_thresholds else correction
    # A card of format 2 has its prior correction in its policy.
    former = correction if correction and draw(st.booleans()) else PriorCorrection()
    policy = st.builds(
        Policy,
        classes=st.just(classes),
        costs=st.dictionaries(names, st.dictionaries(names, cost, min_size=1), max_size=3),
        inverse_temperature=st.just(former.inverse_temperature),
        bias=st.just(former.bias),
        confidence_thresholds=st.one_of(each(sure, answers.decisions(classes)), st.just(())),
    )
    normal = st.just(None) if answers.has_thresholds else st.sampled_from(["good", None])
    detector = st.builds(
        DetectorCard,
        normal=normal if answers.names_defects else st.just("good"),
        threshold=floats(0.1, 2),
        rate=floats(0.01, 0.2),
        families=st.just(30),
    )
    calibration = Calibration(
        temperature=draw(floats(0.2, 5)),
        unknown_threshold=draw(optional(floats(0.05, 0.5))),
        thresholds=draw(optional(each(floats(0.01, 1)).map(tuple))) if answers.has_thresholds else None,
        prior_correction=None if former is correction else correction,
    )
    return Card(
        classes,
        Preprocessing(1),
        calibration,
        task=task,
        policy=draw(optional(policy)),
        detector=draw(optional(detector) if answers.names_defects else detector),
    )


def write(folder, card, seed, scale, opset):
    chance, model = (
        np.random.default_rng(seed),
        onnx.parser.parse_model(_NETWORK.replace("OPSET", str(opset))),
    )
    for name, values in {
        "kernel": scale * chance.normal(size=(3, len(card.classes))),
        "strange": np.ones((3, 1)),
    }.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "reference.npy", chance.normal(size=(5, 3)).astype(np.float16))
    card.write(folder)


@pytest.mark.parametrize("task", TASK_NAMES)
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    max_examples=40,
    phases=[Phase.generate],
)
@given(
    data=st.data(),
    seed=st.integers(0, 99),
    scale=st.sampled_from([1, 4, 20]),
    opset=st.sampled_from([12, 9, 18]),
)
def test_a_file_decides_as_serving_does(tmp_path, task, data, seed, scale, opset):
    assert_decides_as_serving(tmp_path, data.draw(cards(task)), seed, scale, opset)


def test_costs_that_float32_cannot_tell_apart_are_a_tie_in_both(tmp_path):
    classes, correction = ["a", "good", "c", "d"], PriorCorrection(1.4772, [2.0, 0.0, 0.6325, 0.0])
    policy = Policy(classes, {"a": {"c": 0, "*": 0.1, "d": 10_000, "good": 50}})
    calibration = Calibration(temperature=4.0962, prior_correction=correction)
    assert_decides_as_serving(
        tmp_path, Card(classes, Preprocessing(1), calibration, policy=policy), 65, 20, 9
    )


def assert_decides_as_serving(tmp_path, card, seed, scale, opset):
    write(tmp_path, card, seed, scale, opset)
    session = open_session(tmp_path / "model.onnx")
    values = session.run(None, {"image": normalise(PIXELS, card.preprocessing)})
    outputs = {end.name: value for end, value in zip(session.get_outputs(), values, strict=True)}
    served = Postprocessor.load(tmp_path).postprocess(outputs)

    for format in get_args(PortableFormat):
        answers = list(map(files.load(files.build(tmp_path, format), format), PIXELS))
        for ours, theirs in zip(answers, served.predictions(), strict=True):
            assert ours.keys() == theirs.keys()
            assert files.decision_of(ours, served.names) == files.served_decision(theirs)
            # Of tags whose probabilities differ only by rounding, either is the likeliest.
            label = served.names[ours["label"]]
            assert label == theirs["label"] or (
                "labels" in ours
                and theirs["probabilities"][label] == pytest.approx(theirs["confidence"], abs=2e-7)
            )
            for number in ours.keys() & {"confidence", "anomaly_score"}:
                assert ours[number] == pytest.approx(theirs[number], abs=1e-4)
        np.testing.assert_allclose(
            [each["probabilities"] for each in answers], served.probabilities, atol=1e-4
        )
