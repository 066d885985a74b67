"""A policy is chosen in the console, and then decides alike wherever its version runs."""

import csv
import json
import subprocess
import sys
from datetime import timedelta

import pytest
from PIL import Image
from playwright.sync_api import expect

from nestling.core.storage.documents import now
from tests.e2e.laptop import FAST, eventually
from tests.e2e.shapes import draw
from tests.e2e.test_console import browser, console, page  # noqa: F401

# ruff: noqa: F811

pytestmark = [pytest.mark.long, pytest.mark.timeout(3000)]
PROJECT = ("-p", "costs")


@pytest.fixture(scope="module")
def first(laptop, shapes):
    run = laptop("run", shapes, *PROJECT, *FAST)
    yield run
    laptop("endpoint", "--stop", *PROJECT)


def test_the_trade_off_follows_its_controls_and_use_this_makes_a_version(laptop, first, console, page):
    page.goto(f"{console}projects/costs/versions/{first['version']}")
    page.get_by_role("heading", name="Trade-off").scroll_into_view_if_needed()
    form, outcome = page.locator("[data-steers]"), page.locator("#policy-outcome")
    expect(form).to_contain_text("out-of-fold answers")
    expect(form.get_by_role("button", name="Use this")).to_have_count(0)
    form.get_by_label("Looking for").select_option("but:stripes")
    expect(form.get_by_label("Looking for")).to_be_focused()
    form.get_by_role("slider", name="Cost of wrongly answering 'stripes'").press("End")
    expect(outcome).to_contain_text("decision.costs.*.stripes=1000")
    tried = laptop("tradeoff", first["id"], *PROJECT, "--set", "decision.costs.*.stripes=1000")
    expect(page.locator("#policy-false_alarms-images")).to_have_text(str(tried["false_alarms"]))
    page.locator("#policy-false_alarms-images").click()
    expect(page.get_by_role("dialog").get_by_role("img")).to_have_count(tried["false_alarms"])
    page.get_by_role("button", name="Close").click()

    form.get_by_role("spinbutton", name="Cost of wrongly answering 'stripes'").fill("-1")
    expect(form.get_by_role("alert")).to_contain_text("cannot be -1")
    form.get_by_role("spinbutton", name="Cost of wrongly answering 'stripes'").fill("2")
    form.get_by_role("spinbutton", name="Precision").fill("99")
    expect(outcome).to_contain_text("A precision of 99% cannot be promised")
    form.get_by_role("spinbutton", name="Precision").fill("80")
    expect(outcome).to_contain_text("decision.min_precision=0.8")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    form.get_by_role("button", name="Use this").click()
    page.wait_for_url("**/runs/*")
    run = laptop.ended(page.url.rpartition("/")[2])
    assert (run.status, run.trained_by) == (
        "registered",
        first["trained_by"] or first["reused"] or first["id"],
    )
    settings = laptop("tradeoff", run.version, *PROJECT)["decision"]
    assert settings == {"costs": {"*": {"stripes": 2}}, "min_precision": 0.8}
    expect(page.locator(".verdict")).to_contain_text("A constant answer costs")
    assert laptop.denied() == []


def test_the_endpoint_a_batch_and_the_export_decide_alike(laptop, first, tmp_path):
    policy = ("--set", "decision.costs.circle.*=10", "--set", "decision.min_precision=0.8")
    run = laptop("policy", first["version"], *PROJECT, *policy)
    # No other test sets this policy, so nothing can be reused, and only Evaluate has work to do.
    assert [step["name"] for step in run["steps"] if step["jobs"]] == ["evaluate"]
    assert laptop("approve", run["version"], *PROJECT)["live"] == run["version"]
    (photos := tmp_path / "photos").mkdir()
    for step in range(33):
        Image.blend(draw("circle", 900), draw("stripes", 900), step / 32).save(photos / f"{step:02}.png")
    files = sorted(photos.iterdir())

    served = laptop("predict", *files, *PROJECT)["predictions"]
    laptop("label", photos, *PROJECT, "-o", tmp_path / "labelled")
    with (tmp_path / "labelled/predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        batch = sorted(csv.DictReader(file), key=lambda row: row["file"])
    laptop("export", run["version"], *PROJECT, "-o", tmp_path / "out")
    lines = subprocess.check_output([sys.executable, tmp_path / "out/predict.py", "--json", *files])
    decided = [(each["label"], each["review"]) for each in served]
    assert [(row["label"], row["review"] == "True") for row in batch] == decided
    assert [(each["label"], each["review"]) for each in map(json.loads, lines.splitlines())] == decided
    assert {review for _, review in decided} == {True, False}
    assert any(p["label"] != max(p["probabilities"], key=p["probabilities"].get) for p in served)

    def reviewed():
        found = laptop.clients["cloudwatch"].get_metric_statistics(
            Namespace="nestling/nestling/endpoints",
            MetricName="costs review",
            StartTime=now() - timedelta(hours=1),
            EndTime=now() + timedelta(minutes=5),
            Period=3600,
            Statistics=["Sum"],
        )
        return sum(point["Sum"] for point in found["Datapoints"])

    eventually(lambda: reviewed() >= sum(review for _, review in decided), seconds=120)
    scored = laptop("evaluate", run["version"], as_circles(tmp_path, files), *PROJECT)["policy"]["test"]
    assert scored["review"] == pytest.approx(sum(review for _, review in decided) / len(files))
    assert scored["cost"] == pytest.approx(sum(10 for label, _ in decided if label != "circle") / len(files))
    assert laptop.denied() == []


def as_circles(folder, files):
    (folder / "circles.csv").write_text("image,label\n" + "".join(f"{file},circle\n" for file in files))
    return folder / "circles.csv"
