"""The evidence says one thing, in the classes' own names, and can be read on any screen."""

import io
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from nestling.core.models.policy import HeldOutImage, HeldOutSet
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset.manifests import overrides
from tests.api.records import add_evaluated_run, answers, store_pictures
from tests.api.test_edits import project_on
from tests.console.conftest import section
from tests.loop.conftest import ordinary
from tests.upgrade.frozen import FORMAT_2

pytestmark = pytest.mark.ci
RUNS = FORMAT_2.said("runs")
# The value that each series has under the chart's rule, read off its axis, which is a square-root scale.
AT_THE_RULE = """(chart) => {
  const place = (node) => node.transform.baseVal[0].matrix;
  const rule = place(chart.querySelector(".mark-rule.role-mark line")).e;
  const grid = [...chart.querySelectorAll(".role-axis-grid line")].map((line) => place(line).f);
  const top = Number([...chart.querySelectorAll(".role-axis-label")].at(-1).lastChild.textContent);
  return [...chart.querySelectorAll(".mark-symbol.role-mark path")]
    .filter((point) => Math.abs(place(point).e - rule) < 1)
    .map((point) => top * ((grid[0] - place(point).f) / (grid[0] - grid.at(-1))) ** 2);
}"""


def add_cookies(services, anomalous, normal):
    """A version whose held-out answers are often wrong, either way."""
    run, span = (
        add_evaluated_run(services, "p", answers(["anomaly", "normal"])),
        store_pictures(services.bucket)[0],
    )
    chances = np.r_[np.linspace(0.3, 0.99, anomalous), np.linspace(0.01, 0.6, normal)].astype(np.float32)
    images = [
        HeldOutImage(uri=f"s3://b/{n}", numbers=[int(n >= anomalous)], family=n, weight=1, thumbnail=span)
        for n in range(len(chances))
    ]
    about = {
        "task": "single-label",
        "classes": ["anomaly", "normal"],
        "thresholds": None,
        "objects": len(images),
    }
    offsets = np.log([anomalous, normal]).tolist()
    services.bucket.write(RunKeys(run.id).held_out, HeldOutSet(**about, offsets=offsets, images=images))
    np.save(array := io.BytesIO(), np.c_[chances, 1 - chances])
    services.bucket.put(RunKeys(run.id).held_out_probabilities, array.getvalue())


def test_an_even_split_gets_no_guess_and_a_cost_keeps_its_meaning_when_the_class_is_switched(services, ann):
    add_cookies(services, 32, 31)
    page = ann.open("projects/p/versions/1")
    trade = section(page, "Trade-off")
    expect(trade.get_by_role("spinbutton")).to_have_count(1)
    expect(trade).not_to_contain_text("Missed")
    miss = trade.get_by_role("spinbutton", name="Cost of answering 'normal' when it is 'anomaly'")
    alarm = trade.get_by_role("spinbutton", name="Cost of answering 'anomaly' when it is 'normal'")
    trade.get_by_label("Looking for").select_option("anomaly")
    miss.press_sequentially("20")
    expect(trade.locator(".settings")).to_have_text("decision.costs.anomaly.*=20")
    expect(miss).to_be_focused()
    trade.get_by_label("Looking for").select_option("normal")
    expect(trade.get_by_role("spinbutton").first).to_have_value("1")
    assert (miss.input_value(), alarm.input_value()) == ("20", "1")

    precision = trade.get_by_role("spinbutton", name="Precision")
    precision.fill("100")
    expect(trade.get_by_role("alert")).to_contain_text("A precision of 100% cannot be promised")
    precision.fill("0")
    expect(trade.get_by_role("alert")).to_have_count(0)
    trade.get_by_role("button", name="Use this").click()
    page.wait_for_url("**/runs/*")
    started = services.runs.get(page.url.rpartition("/")[2])
    assert overrides(services, started.manifest)[0]["decision"]["costs"] == {"anomaly": {"*": 20}}
    assert not project_on(services, "p").tradeoff(1).has_direction


def test_the_figures_are_the_charts_points_with_no_cost_and_with_one(services, ann):
    add_cookies(services, 20, 80)
    trade = section(ann.open("projects/p/versions/1"), "Trade-off")

    def figures():
        shown = [int(each.split()[0]) for each in trade.locator(".figures dd").all_inner_texts()[:2]]
        assert trade.locator(".chart").first.evaluate(AT_THE_RULE) == pytest.approx(shown, abs=0.4)
        return shown

    miss = trade.get_by_role("spinbutton", name="Cost of answering 'normal'")
    expect(miss).to_have_attribute("placeholder", "not set")
    own, found = figures(), project_on(services, "p").tradeoff(1)
    assert [found.missed, found.false_alarms] == own
    assert found.miss_cost not in [point.miss_cost for point in found.by_cost]
    miss.fill("1")
    expect(trade.locator(".settings")).to_contain_text("=1")
    assert figures()[0] > own[0]


def test_a_missed_tag_opens_with_its_own_heatmap_and_a_choice(old, ann):
    page = ann.open(f"runs/{RUNS['tags']}")
    trade = section(page, "Trade-off")
    trade.get_by_label("Looking for").select_option(index=2)
    tag = trade.get_by_label("Looking for").input_value().removeprefix("only:")
    trade.get_by_role("spinbutton", name=f"Cost of failing to answer '{tag}'").fill("0")
    expect(trade.locator(".settings")).to_contain_text("=0")
    trade.locator("#policy-missed-images").click()
    page.get_by_role("dialog").locator(".tiles a").first.click()
    opened = page.get_by_role("dialog").last
    expect(opened.get_by_role("heading", name=f"Where it sees {tag}")).to_be_visible()
    (other,) = opened.get_by_label("Show the heatmap of").select_option(index=0)
    assert other != tag
    expect(opened.get_by_role("heading", name=f"Where it sees {other}")).to_be_visible()


def test_the_pictures_of_a_policys_trade_off_open_too(old, ann):
    page = ann.open(f"runs/{RUNS['live']}")
    expect(page.locator(".verdict")).to_contain_text("The cost of wrongly answering 'green' is 20.")
    trade = section(page, "Trade-off")
    trade.get_by_role("spinbutton", name="Precision").fill("99.9")
    trade.locator("#policy-review-images").click()
    page.get_by_role("dialog").locator(".tiles a").first.click()
    expect(page.get_by_role("dialog").last.get_by_role("heading", name="Where it sees")).to_be_visible()


def test_an_answer_that_is_not_the_likeliest_says_why(old, ann, monkeypatch):
    live = old.projects.history("old").live.version
    answer = {"label": "red", "confidence": 0.087, "unknown": False}
    answer["probabilities"] = {"red": 0.087, "green": 0.913, "blue": 0}
    monkeypatch.setattr(old.endpoints, "predict", lambda *_: {"version": live, "predictions": [answer]})
    page = ann.open("projects/old/try")
    page.set_input_files("[type=file]", {"name": "a.png", "mimeType": "", "buffer": ordinary([1])[0]})
    expect(page.locator("#prediction .notice")).to_contain_text(
        re.compile("not the likeliest.*The cost of wrongly answering 'green' is 20", re.S)
    )


def test_the_matrix_is_upright_and_its_focus_and_headings_stay_in_view_on_a_phone(services, ann):
    classes = ["ひび割れ", "正常な部品", "a rather long scratch on the lid", "stain", "異物", "dent", "burr"]
    add_evaluated_run(services, "p", answers(classes))
    ann.page.set_viewport_size({"width": 390, "height": 800})
    page = ann.open("projects/p/versions/1")
    heading = page.locator(".matrix thead span").first
    assert heading.evaluate("(span) => getComputedStyle(span).rotate") == "none"
    cells = page.locator(".matrix a")
    cells.last.focus()
    for _ in range(cells.count() - 1):
        page.keyboard.press("Shift+Tab")
        name = page.locator(".matrix tr:focus-within th").bounding_box()
        assert page.locator(":focus").bounding_box()["x"] >= name["x"] + name["width"]
    for table in (page.get_by_role("region", name=name) for name in ("Confusion matrix", "Scores by class")):
        table.evaluate("(region) => (region.scrollLeft = 999)")
        head, first = (table.locator(f"{part} tr > :first-child").first for part in ("thead", "tbody"))
        assert head.bounding_box()["x"] == first.bounding_box()["x"] >= 0
