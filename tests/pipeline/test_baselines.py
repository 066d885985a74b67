"""Which earlier versions a candidate meets, and what approving a version that met none of today's says."""

from nestling.core.gate.regression import BestBaseline
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.single_label.metrics import MulticlassEvaluation
from nestling.pipeline.release import decisions
from nestling.pipeline.review.views import approval_warnings
from nestling.pipeline.train.evaluation import choose_former_baselines
from nestling.pipeline.train.records import plan_of
from tests.api.records import add_evaluated_run

LOW = {"gate": {"min_accuracy": 0}}


def add_version(services, number, right, classes="ab"):
    """Of 100 test images in each class, it gets `right` right."""
    triples = [(c, c if n < right else "?", None) for c in classes for n in range(100)]
    return add_evaluated_run(services, "p", triples, number=number, overrides=LOW)


def go_live(services, number):
    decisions.decide(services, "p", number, "approved", by="test")
    services.projects.update_history("p", lambda history: history.open_release(number).finish("live"))


def former(services, run):
    found = choose_former_baselines(services, plan_of(services, run), decisions.observe(services, "p"))
    return [rival.version for rival in found.former]


def test_the_last_winner_and_the_highest_figures_are_met_unless_rejected_or_never_live(services):
    runs = [add_version(services, n, right) for n, right in enumerate([97, 85, 99, 98, 96, 100, 90])]
    for number in (1, 2, 3, 4, 5, 7):
        go_live(services, number)
    assert former(services, runs[0]) == [3, 4, 1]

    key = RunKeys(runs[-1].id).evaluation
    best = BestBaseline(version=2, images=200, candidate=0.9, other=0.94)
    services.bucket.write(
        key, services.bucket.read(key, MulticlassEvaluation).model_copy(update={"best": best})
    )
    decisions.decide(services, "p", 3, "rejected", by="test")
    assert former(services, runs[0]) == [2, 4, 1]


def test_a_version_that_knew_fewer_classes_than_the_live_one_is_not_met(services):
    runs = [add_version(services, n, 90, classes) for n, classes in enumerate(["ab", "abc", "abc"])]
    for run in runs:
        go_live(services, run.version)
    assert former(services, runs[-1]) == [2]


def test_approving_warns_once_another_version_has_gone_live_since_the_verdict(services):
    first, second = (add_version(services, number, 90).version for number in range(2))
    assert approval_warnings(services, "p", second) == []
    go_live(services, first)
    (warning,) = approval_warnings(services, "p", second)
    assert "judged when none was live, so its verdict says nothing of live version 1" in warning
    assert approval_warnings(services, "p", first) == []
