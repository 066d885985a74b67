"""A detector's pages, without a browser."""

from nestling.core.dataset.rows import DataReport, Row
from tests.anomaly.test_judging import HIGH, LOW, detector, evaluate
from tests.api.conftest import call, console_over  # noqa: F401
from tests.api.records import add_run, finish_run, store_pictures
from tests.api.test_pages import crawl
from tests.pipeline.conftest import services  # noqa: F401

# ruff: noqa: F811


def add_detector_run(services):
    """It flags one of 60 good parts, and misses one of 20 defects."""
    run, (span, *_) = add_run(services, "line", status="running"), store_pictures(services.bucket)
    labels = ["good"] * 60 + ["crack", "hole"] * 10
    evaluation, predictions = evaluate(labels, detector([HIGH, *[LOW] * 60, *[HIGH] * 19]))
    predictions = [each.model_copy(update={"pixels": span, "thumbnail": span}) for each in predictions]
    rows = [Row(each.uri, each.label, 1, manifest="m", etag=each.uri) for each in predictions]
    return finish_run(services, run, rows, predictions, evaluation, DataReport(images=len(rows)))


def test_every_page_that_a_detectors_run_leads_to_opens(services, call):
    run = add_detector_run(services).id
    pages = crawl(console_over(call, services.clients), f"/runs/{run}")
    assert "False alarms, and defects caught" in pages[f"/runs/{run}"]
    assert pages[f"/runs/{run}/images?set=mistakes&limit=10"].count("<img") == 2
