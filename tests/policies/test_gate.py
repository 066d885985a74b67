"""The gate's rules on cost, from each test image's truth, its answer and the live version's."""

import numpy as np

from nestling.core.dataset.splits import DatasetRow
from nestling.core.gate.verdict import judge
from nestling.core.settings.decision import DecisionSettings
from nestling.core.settings.schema import GateSettings
from nestling.serving.tasks.single_label import MulticlassAnswers
from tests.core.test_gate import SPAN, evaluation
from training.evaluation.scoring import AnsweredImages
from training.evaluation.thresholds import score_policy

CLASSES = ["bad", "ok"]
DEAR_MISS = DecisionSettings(costs={"bad": {"ok": 50}})
NO_FLOOR = GateSettings(min_accuracy=0)


def priced(counts, *, live=True, shots=1, classes=CLASSES):
    """Without its costs, the candidate would answer as the live version does."""
    triples = [triple for triple, count in counts.items() for _ in range(count)]
    rows = [
        DatasetRow(
            sha256="", uri="", label=classes.index(t), pixels=SPAN, thumbnail=SPAN, family=row // shots
        )
        for row, (t, _, _) in enumerate(triples)
    ]

    def answered(side, known):
        marks = np.eye(len(known), dtype=np.float32)[[known.index(each[side]) for each in triples]]
        return MulticlassAnswers.from_probabilities(known, marks)

    images, theirs = AnsweredImages("single-label", rows, classes, answered(1, classes)), answered(2, CLASSES)
    report = score_policy(DEAR_MISS, images, {3: theirs} if live else {}, 3)
    report.plain = evaluation({(t, v, None): count for (t, _, v), count in counts.items()}).judged
    return evaluation(counts, live_classes=CLASSES if live else None).model_copy(update={"policy": report})


def test_a_less_accurate_model_that_costs_less_passes_and_is_not_held():
    counts = {
        ("ok", "ok", "ok"): 500,
        ("ok", "bad", "ok"): 300,
        ("bad", "bad", "bad"): 170,
        ("bad", "bad", "ok"): 30,
    }
    assert not judge(evaluation(counts, live_classes=CLASSES), GateSettings()).passed
    verdict = judge(priced(counts), GateSettings())
    assert (verdict.passed, verdict.holds) == (True, ())
    said = " ".join(verdict.reasons)
    assert (
        "cost 0.3 an image on 1,000 test images, which is no more than the 0.8 of always answering 'bad'"
        in said
    )
    assert "It costs less than live version 3: 0.3 an image against 1.5" in said
    assert (
        judge(priced(counts), GateSettings(min_accuracy=0.99))
        .reasons[0]
        .startswith("The gate declined it. Without the costs, accuracy")
    )


def test_a_more_accurate_model_that_costs_more_is_declined():
    counts = {
        ("ok", "ok", "ok"): 780,
        ("ok", "ok", "bad"): 20,
        ("bad", "bad", "bad"): 190,
        ("bad", "ok", "bad"): 10,
    }
    (reason,) = judge(priced(counts), NO_FLOOR).reasons
    assert "It costs more than live version 3: 0.5 an image against 0.02" in reason
    # If the ten misses are photos of one tile, they prove nothing, and a person decides.
    verdict = judge(priced(counts, shots=10), NO_FLOOR)
    assert verdict.passed
    assert "as it costs more than live version 3" in verdict.holds[0]


def test_a_constant_answer_that_costs_less_on_either_set_declines_it():
    counts = {("ok", "ok", "ok"): 80, ("bad", "bad", "bad"): 18, ("bad", "ok", "ok"): 2}
    dear = priced(counts, live=False)
    assert (
        "cost 1 an image on 100 test images, which is more than the 0.8" in judge(dear, NO_FLOOR).reasons[0]
    )
    lucky = priced({("ok", "ok", "ok"): 40, ("bad", "bad", "bad"): 10}, live=False)
    assert "one more mistake that costs 50 would reverse that" in judge(lucky, NO_FLOOR).doubt
    lucky.policy.held_out = dear.policy.test
    (reason,) = judge(lucky, NO_FLOOR).reasons
    assert "On 100 held-out images" in reason


def test_a_class_that_the_live_version_lacks_is_left_out_of_the_comparison():
    counts = {("ok", "ok", "ok"): 50, ("bad", "bad", "bad"): 50, ("new", "new", "ok"): 50}
    live = priced(counts, classes=[*CLASSES, "new"]).policy.live
    assert (live.images, live.candidate, live.other, live.p_worse) == (100, 0, 0, 1)
