"""A detector's answers, its scores and the gate's verdict on them, from made-up anomaly scores."""

from dataclasses import replace

import numpy as np
import pytest

from nestling.core.dataset.splits import DatasetRow, Span
from nestling.core.gate.verdict import check_set, judge
from nestling.core.settings.decision import DecisionSettings
from nestling.core.settings.schema import GateSettings
from nestling.core.tasks.review import REVIEWS
from nestling.core.tasks.task import TASKS
from nestling.reports import rendering
from nestling.serving.calibration import DetectorCard
from nestling.serving.card import Card
from nestling.serving.images import Preprocessing
from nestling.serving.postprocessing import Postprocessor
from training.evaluation.scoring import EVALUATORS, AnsweredImages
from training.evaluation.thresholds import dropped_settings, score_policy

DETECTOR = DetectorCard("good", threshold=2.0, rate=0.02, families=100)
CLASSES, NOWHERE = ["crack", "good", "hole"], Span(shard="", offset=0, length=0)
LOW, HIGH = 1.0, 3.0


def answer(card, logits, scores):
    outputs = {"logits": np.float32(logits), "anomaly_score": np.float32(scores)[:, None]}
    return Postprocessor(card, None).postprocess(outputs)


def detector(scores):
    card = Card(["anomaly", "good"], Preprocessing(), task="anomaly", detector=DETECTOR)
    return answer(card, [[score - DETECTOR.threshold, 0] for score in scores], scores)


def classifier(names, scores, classes=CLASSES):
    logits = 9 * (np.array(names)[:, None] == np.array(classes))
    return answer(Card(classes, Preprocessing(), detector=DETECTOR), logits, scores)


def images(labels, answers):
    rows = [
        DatasetRow(sha256="", uri=str(at), label=CLASSES.index(name), pixels=NOWHERE, thumbnail=NOWHERE)
        for at, name in enumerate(labels)
    ]
    return AnsweredImages("single-label" if answers.names_defects else "anomaly", rows, CLASSES, answers)


def evaluate(labels, answers, live=None):
    tested = images(labels, answers)
    predictions = tested.predictions()
    comparison = live and EVALUATORS[tested.task].compare(predictions, answers, live, 1, len(labels))
    found = tested.evaluation(comparison=comparison)
    return type(found).model_validate_json(found.model_dump_json()), predictions


def verdict(labels, answers, live=None):
    return judge(evaluate(labels, answers, live)[0], GateSettings())


@pytest.mark.parametrize("defect", ["crack", "anomaly"])
def test_a_detector_overrules_only_the_good_class(defect):
    answers = classifier(["good", "good", defect], [LOW, HIGH, HIGH], [defect, "good"])
    predictions = answers.predictions()
    assert [(p["label"], p["anomaly_score"]) for p in predictions] == [
        ("good", 1),
        ("anomaly", 3),
        (defect, 3),
    ]
    assert predictions[1]["confidence"] == pytest.approx(0.98)
    assert [answers.names[at] for at in answers.given.argmax(axis=1)] == ["good", "anomaly", defect]
    mistake, recorded = TASKS["single-label"].mistake, predictions[1]["probabilities"]
    assert mistake(recorded, ["anomaly"], predictions[1]) is None
    assert "answered 'good'" in mistake(recorded, ["anomaly"], predictions[0])


def test_with_no_defect_the_verdict_says_so_and_only_the_first_version_waits():
    answers = detector([LOW] * 40)
    first, later = verdict(["good"] * 40, answers), verdict(["good"] * 40, answers, answers)
    assert first.passed
    assert "first version" in first.holds[0]
    assert "has no defect" in first.reasons[0]
    assert later.passed
    assert not later.holds
    assert "has no defect" in later.reasons[0]


def test_false_alarms_decline_only_beyond_chance():
    assert verdict(["good"] * 3, detector([HIGH, LOW, LOW])).passed
    assert verdict(["good"] * 100, detector([HIGH] * 4 + [LOW] * 96)).passed
    declined = verdict(["good"] * 100, detector([HIGH] * 9 + [LOW] * 91))
    assert not declined.passed
    assert "over the promised 2.0% by more than chance" in declined.reasons[0]


def test_every_defect_is_an_anomaly_and_each_class_has_its_share_caught():
    labels, scores = ["good"] * 50 + ["crack"] * 8 + ["hole"] * 2, [HIGH] + [LOW] * 49 + [HIGH] * 9 + [1.5]
    evaluation, predictions = evaluate(labels, detector(scores))
    expected = {"false_alarm_rate": 0.02, "share_caught": 0.9, "auroc": 0.989, "balanced_accuracy": 0.94}
    assert evaluation.figures == pytest.approx(expected)
    assert [each.label for each in predictions if each.outcome().wrong] == ["good", "hole"]
    shown = REVIEWS["anomaly"].figures(evaluation)
    assert [(each["name"], each["caught"]["value"]) for each in shown["defects"]] == [
        ("hole", 0.5),
        ("crack", 1),
    ]
    assert (judge(evaluation, GateSettings()).passed, judge(evaluation, GateSettings()).holds) == (True, ())
    assert not judge(evaluation, GateSettings(min_recall=0.6)).passed
    assert [check.passed for check in check_set(evaluation, GateSettings(min_accuracy=0.95))] == [True, False]


def test_one_missed_defect_holds_and_a_detector_at_chance_is_declined():
    unlucky = verdict(["good"] * 30 + ["crack"], detector([1.2] * 10 + [LOW] * 20 + [1.1]))
    assert unlucky.passed
    assert "share of defects caught is 0.0%" in unlucky.holds[0]
    assert not verdict(["good"] * 30 + ["crack"] * 30, detector([LOW] * 60)).passed


def test_a_detector_that_catches_clearly_fewer_than_the_live_one_is_declined():
    labels = ["good"] * 30 + ["crack"] * 20
    found = verdict(
        labels, detector([LOW] * 30 + [1.5] * 10 + [HIGH] * 10), detector([LOW] * 30 + [HIGH] * 20)
    )
    assert not found.passed
    assert "defects caught 50.0% against 100.0%" in found.reasons[0]


def test_a_classifier_meets_the_live_detector_on_telling_good_from_defective():
    labels, scores = ["good"] * 40 + ["crack"] * 10 + ["hole"] * 10, [LOW] * 40 + [HIGH] * 12 + [LOW] * 8
    ours, live = classifier(["good"] * 40 + ["hole"] + labels[41:], scores), detector(scores)
    evaluation, predictions = evaluate(labels, ours, live)
    found = evaluation.comparison
    assert (found.images, found.fixed, found.broken, found.lost_classes) == (60, 8, 0, [])
    assert sum(each.outcome().gain for each in predictions) == 8
    assert judge(evaluation, GateSettings()).passed
    decision = DecisionSettings(costs={"*": {"good": 15}})
    costs = score_policy(decision, images(labels, ours), {1: live}, 1).live
    assert (costs.images, costs.candidate, costs.other) == (60, 0, 2)


def test_a_classifier_with_more_false_alarms_than_the_detector_waits_for_a_person():
    labels, scores = ["good"] * 60 + ["crack"] * 30, [LOW] * 80 + [HIGH] * 10
    found = verdict(labels, classifier(["crack"] * 8 + labels[8:], scores), detector(scores))
    assert found.passed
    assert "fewer good parts passed than live version 1" in found.holds[0]


@pytest.mark.parametrize("has_live", [False, True])
@pytest.mark.parametrize("labels", [["good"] * 4, ["crack", "hole"] * 2, ["good", "crack"] * 2])
def test_the_scores_page_shows_what_the_images_allow(labels, has_live):
    answers = detector([LOW, HIGH, HIGH, LOW])
    scores = REVIEWS["anomaly"].figures(evaluate(labels, answers, answers if has_live else None)[0])
    template = rendering.environment().get_template("tasks/anomaly/scores.html")
    page = template.render(report={"scores": scores, "run": {"id": None}}, offline=None)
    shown = ["Good parts flagged" in page, "Defects caught" in page, "Beside version 1" in page]
    assert shown == ["good" in labels, "crack" in labels, has_live]


def test_losing_the_classes_or_the_detector_of_the_live_version_is_noticed():
    labels, scores = ["good"] * 9 + ["crack"] * 9, [LOW] * 9 + [HIGH] * 9
    live = classifier(labels, scores)
    assert "lacks classes" in verdict(labels, detector(scores), live).reasons[0]
    assert dropped_settings(replace(live, good=None, anomaly_scores=None), live) == ["labels.normal"]
