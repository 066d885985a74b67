"""The figures of a report, and the images behind them."""

import base64
import io
import json
from urllib.parse import urlencode

from PIL import Image

from nestling.core.tasks.single_label.review import MATRIX_CLASSES
from nestling.pipeline.review.evidence import Evidence
from nestling.reports.offline import render_report
from tests.api.records import AWKWARD, add_evaluated_run, add_run, answers

# Live knows a and b. The candidate fixes one, breaks two, shares one mistake, and adds c.
MEETING = [
    *[("a", "a", "a")] * 5,
    ("a", "a", "b"),
    *[("b", "a", "b")] * 2,
    ("b", "c", "a"),
    *[("b", "b", "b")] * 3,
    *[("c", "c", "a")] * 4,
]


def test_the_galleries_hold_what_the_comparison_counts(call, services):
    run = add_evaluated_run(services, "p", MEETING, live_classes=["a", "b"]).id
    scores = call("GET", f"/runs/{run}/report")["scores"]
    sets = {name: call("GET", f"/runs/{run}/images?set={name}") for name in ("fixed", "broken", "mistakes")}
    assert [page["total"] for page in sets.values()] == [1, 2, 3]
    assert [scores["comparison"]["fixed"], scores["comparison"]["broken"], scores["mistakes"]] == [1, 2, 3]
    confidences = [image["confidence"] for image in sets["mistakes"]["items"]]
    assert confidences == sorted(confidences, reverse=True)
    weakest, *_, added = scores["classes"]
    assert (weakest["name"], weakest["recall"]["value"], weakest["live_recall"]["value"]) == ("b", 0.5, 5 / 6)
    assert (added["name"], added["live_recall"]) == ("c", None)
    assert [check["passed"] for check in scores["checks"]] == [True] * 4


def test_a_hold_that_is_not_the_gates_own_is_shown_with_the_verdict(services):
    run = add_evaluated_run(services, "p", MEETING).id
    services.runs.update(run, lambda stored: stored.held.append("Live version 1 could not be scored."))
    page = render_report(services, [Evidence(services, run)], None)
    assert all(words in page for words in ("but was held for a person", "1 could not be scored."))
    assert "No version was live" not in page


def test_each_cell_opens_its_own_images(call, services):
    run = add_evaluated_run(services, "p", answers(AWKWARD)).id
    matrix = call("GET", f"/runs/{run}/report")["scores"]["matrix"]
    for label, row in zip(matrix["classes"], matrix["counts"], strict=True):
        for predicted, count in zip(matrix["classes"], row, strict=True):
            cell = {"label": label, "predicted": predicted}
            page = call("GET", f"/runs/{run}/images?limit=2&{urlencode(cell)}")
            assert page["total"] == count
            for image in page["items"]:
                assert image.items() >= cell.items()
                assert Image.open(io.BytesIO(base64.b64decode(image["thumbnail"]))).size == (96, 96)


def test_only_the_runs_own_images_can_be_read(call, services):
    run, other = (add_evaluated_run(services, project, MEETING).id for project in ("p", "q"))
    uri = call("GET", f"/runs/{run}/images?limit=1")["items"][0]["uri"]
    assert base64.b64decode(call("GET", f"/runs/{run}/image?uri={uri}")["image"]).startswith(b"\xff\xd8")
    call("GET", f"/runs/{other}/image?uri={uri}", status=404)
    call("GET", f"/runs/{run}/image?uri={services.bucket.uri('cache/pictures.tar')}", status=404)


def test_a_thousand_classes_give_a_small_report_that_shows_the_worst_confusion(call, services):
    triples = answers([f"class {number}" for number in range(1000)], each=2)
    run = add_evaluated_run(services, "p", [*triples, *[("class 900", "class 77", None)] * 5]).id
    report = call("GET", f"/runs/{run}/report")
    matrix = report["scores"]["matrix"]
    assert (len(matrix["classes"]), matrix["left_out"]) == (MATRIX_CLASSES, 1000 - MATRIX_CLASSES)
    assert matrix["counts"][matrix["classes"].index("class 900")][matrix["classes"].index("class 77")] == 5
    assert len(json.dumps(report)) < 300_000


def test_a_reused_run_shows_the_evidence_of_the_run_that_did_the_work(call, services):
    first, second = add_evaluated_run(services, "p", MEETING), add_run(services, "p", 1, "registered")

    def reuse(run):
        run.reused, run.steps, run.model = first.id, first.steps, first.model

    services.runs.update(second.id, reuse)
    assert call("GET", f"/runs/{second.id}/images?set=mistakes")["total"] == 3
    assert len(call("GET", f"/runs/{second.id}/training")["epochs"]) == 8


def test_a_scripts_own_history_is_thinned_or_declined(call, services):
    epochs = [{"epoch": number, "train": {"loss": 1}} for number in range(1, 2002)]
    outputs = {"history.json": json.dumps({"epochs": epochs}).encode(), "diagnostics.json": b"[1]"}
    run = add_evaluated_run(services, "p", MEETING, outputs=outputs).id
    training = call("GET", f"/runs/{run}/training")
    assert (len(training["epochs"]), training["epochs"][-1]["epoch"]) == (401, 2001)
    assert training["notes"] == ["The job's diagnostics.json is not in nestling's form, so it is not shown."]
