"""The gate's evidence, from a manifest to a run's record, through the real jobs."""

from types import SimpleNamespace

from nestling.client.progress import ProgressReporter
from nestling.client.project import Project
from nestling.core.dataset.examples import Example
from nestling.pipeline.review.evidence import Evidence
from nestling.reports.offline import render_report
from tests.operators.conftest import PROJECT
from tests.simulation.programs import CLASSES, photo


def examples(operator, label, numbers, looks_like=None, **fields):
    for number in numbers:
        operator.s3.write(key := f"photos/{label}-{number}.png", photo(looks_like or label, number))
        yield Example(operator.services.bucket.uri(key), label, 1, **fields)


def known(operator):
    return [each for label in CLASSES[:2] for each in examples(operator, label, range(5))]


def test_a_run_that_left_out_a_class_is_never_released_unattended(operator):
    one_object = examples(operator, CLASSES[2], range(6), group="one")
    run = operator.submit([*known(operator), *one_object], approval="automatic")
    assert (run.status, run.inconclusive, operator.ask()[0]) == ("registered", True, 1)
    assert f"had to leave out {CLASSES[2]!r} (6 images)" in run.reasons[0]


def test_a_supplier_whose_images_go_wrong_is_named_in_the_verdict_and_the_report(operator):
    first, second = CLASSES[:2]
    rows = [
        *known(operator),
        *examples(operator, first, range(10, 20), split="test", columns={"supplier": "acme"}),
        *examples(operator, first, range(20, 26), second, split="test", columns={"supplier": "<b>"}),
    ]
    run = operator.submit(rows, gate={"min_accuracy": 0.5, "max_shrink": 1})
    assert [(each.value, each.images, each.accuracy, each.worse) for each in run.slices] == [
        ("<b>", 6, 0, True),
        ("acme", 10, 1, False),
    ]
    assert any("clearly worse where supplier is '<b>'" in reason for reason in run.reasons)
    page = render_report(operator.services, [Evidence(operator.services, run.id)], None)
    assert '&lt;b&gt; <span class="badge warn">clearly worse' in page


def test_approve_warns_of_a_version_that_never_met_the_live_one_before_it_decides(operator):
    second, third = operator.run(photos=6), operator.run(photos=7)
    operator.decide(third.version)
    said = []

    class Listener(ProgressReporter):
        def note(self, message, style=""):
            said.append((message, operator.services.registry.version(PROJECT, second.version).approval))

    project = Project(SimpleNamespace(open=lambda: operator.services, progress=Listener()), PROJECT)
    (warning,) = operator.do(lambda: project.approve(second.version, wait=False)).warnings
    assert said[0] == (warning, "pending")
