"""The saved page, in a real browser with the network off."""

import pytest
from playwright.sync_api import expect

from nestling.reports.tuning import to_html, tuning_chart, tuning_frames
from tests.browser import chromium
from tests.tuning.account import Account, warm_start

HOVERED = "#e11d48"
PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a chart. No page may complain, or ask for anything but itself."""
    context = browser.new_context(viewport={"width": 1320, "height": 2200}, offline=True)
    context.set_default_timeout(PATIENCE)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))

    def show(chart, width=1320, **options):
        page.set_viewport_size({"width": width, "height": 2200})
        path = tmp_path / "report.html"
        path.write_text(to_html(chart, **options), encoding="utf-8")
        page.goto(path.as_uri())
        page.wait_for_selector("#chart svg .role-title-text, #chart:text('could not be drawn')")
        assert not faults
        return page

    yield show
    context.close()
    assert not faults


def marks(page, layer, which=""):
    return page.locator(f"g.{layer}_marks > *{which}")


def texts(locator):
    return locator.all_text_contents()


def lit(page, panel):
    """The trials that a panel shows as selected."""
    points = marks(page, f"{panel}_points", "[opacity='0.85']")
    return set(points.evaluate_all("points => points.map(point => point.getAttribute('aria-label'))"))


def centre(page, panel, trial):
    box = marks(page, f"{panel}_points", f"[aria-label='{trial}']").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def brush(page, panel, trials):
    """Drags a box round these trials."""
    xs, ys = zip(*(centre(page, panel, trial) for trial in trials), strict=True)
    page.mouse.move(min(xs) - 2, min(ys) - 2)
    page.mouse.down()
    page.mouse.move(max(xs) + 2, max(ys) + 2)
    page.mouse.up()


def test_brushing_filters_every_panel_and_hovering_traces_a_trial(show):
    account = Account()
    account.search("first", 12)
    account.search("second", 8, **warm_start("first"))
    trials = tuning_frames("second", account.session, trials_only=True).trials.sort_values("rank")
    page = show(tuning_chart("second", account.session, cache=False))
    assert "warm-started from first" in page.text_content("#chart")
    assert lit(page, "p0") == set(trials["trial"])

    def axes():
        labels = page.locator(".role-axis-label text")
        return labels.evaluate_all("all => all.map(each => [each.textContent, each.getBoundingClientRect()])")

    def shapes(layer):
        return marks(page, layer).evaluate_all("all => all.map(each => each.getAttribute('d'))")

    before = axes(), shapes("chosen_bars"), shapes("p3_density")

    adam = trials.query("optimizer == 'adam'")
    brush(page, "p4", adam["trial"])
    expect(marks(page, "count")).to_have_text(f"{len(adam)} of 20 trials selected")
    for panel in ("time", "order", "p0", "p1", "p2", "p3", "jobs"):
        assert lit(page, panel) == set(adam["trial"])
    rows = sorted(marks(page, "ranked_trial").all(), key=lambda row: row.bounding_box()["y"])
    assert [row.text_content() for row in rows] == list(adam.dropna(subset="rank")["trial"][:10])
    for curves in ("curve0_step", "curve0_after", "curve0_at", "curve1_at"):
        assert marks(page, f"{curves}_lines", "[d]").count() == len(adam)
    assert shapes("chosen_bars") != before[1]
    assert shapes("p3_density") != before[2]
    assert axes() == before[0]

    both = adam.query("job == 'second'")
    brush(page, "jobs", trials.query("job == 'second'")["trial"])
    expect(marks(page, "count")).to_have_text(f"{len(both)} of 20 trials selected")
    assert 0 < len(both) < len(adam)
    assert lit(page, "p0") == set(both["trial"])

    best = both["trial"].iloc[0]
    page.mouse.move(*centre(page, "jobs", best))
    expect(page.locator("#vg-tooltip-element")).to_contain_text(best)
    for panel in ("time", "order", "p0", "p4"):
        expect(marks(page, f"{panel}_points", f"[stroke='{HOVERED}']")).to_have_attribute("aria-label", best)
    expect(marks(page, "curve0_at_hovered", "[d]")).to_have_count(1)
    expect(marks(page, "ranked_rows").first).to_have_attribute("opacity", "0.15")

    for panel in ("jobs", "p4"):
        page.mouse.click(*centre(page, panel, best))
    expect(marks(page, "count")).to_have_text("20 of 20 trials selected")


def test_a_narrow_dark_window_has_the_chart_at_its_real_size_so_a_brush_lands_under_the_pointer(show):
    account = Account()
    account.search("only", 12)
    trials = tuning_frames("only", account.session, trials_only=True).trials.dropna(subset="rank")
    page = show(tuning_chart("only", account.session, trials_only=True), width=850)
    page.emulate_media(color_scheme="dark")
    chart = page.locator("#chart svg")
    assert chart.bounding_box()["width"] == float(chart.get_attribute("width")) <= 850
    chosen = trials["trial"].iloc[2]
    brush(page, "order", [chosen])
    expect(marks(page, "count")).to_have_text("1 of 12 trials selected")
    assert lit(page, "order") == {chosen}
    expect(page.locator("body")).to_have_css("background-color", "rgb(27, 32, 31)")
    expect(page.locator(".role-title-text text").first).to_have_css("fill", "rgb(229, 234, 232)")


def test_names_and_values_stay_text(show, account):
    words = [
        "</script><script>console.log(1)</script>",
        "<img src=x onerror=console.log(2)>",
        "a.b[0]'\"\\ $é",
    ]
    names = [*words, "image", "title"]
    ranges = {"CategoricalParameterRanges": [{"Name": name, "Values": words} for name in names]}
    account.job("job", ranges, goal=("Maximize", words[2]), FailureReason=words[1])
    trials = [account.trial("job", dict.fromkeys(names, word), [float(n)]) for n, word in enumerate(words)]
    page = show(tuning_chart("job", account.session, trials_only=True), title="</title>" + words[0])
    assert page.title() == "</title>" + words[0]
    assert {*names, f"Highest {words[2]}: 2"} <= set(texts(page.locator(".role-title-text text")))
    assert words[2] in texts(page.locator(".role-axis-label text"))
    page.mouse.move(*centre(page, "order", trials[1]))
    expect(page.locator("#vg-tooltip-element td.value", has_text=words[1])).to_have_count(len(names))
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("status", "trials", "said"),
    [
        ("InProgress", [], "No trial has started"),
        ("InProgress", ["InProgress"], "No val:loss yet"),
        ("Failed", ["Failed", "Failed"], "No val:loss was reported"),
        ("Stopped", ["Stopped"], "(stopped)"),
    ],
)
def test_a_job_with_little_to_show_says_so(show, account, status, trials, said):
    account.job("job", {"IntegerParameterRanges": [{"Name": "n", "MinValue": "1", "MaxValue": "3"}]}, status)
    names = {account.trial("job", {"n": 2}, [0.0], each) for each in trials}
    page = show(tuning_chart("job", account.session, cache=False))
    assert said in page.text_content("#chart")
    assert lit(page, "p0") == names


def test_the_page_fits_any_width_shows_its_brush_in_the_dark_and_names_the_trial_that_a_run_keeps(show):
    account = Account()
    account.search("first", 12)
    account.job("second", **warm_start("first", kind="TransferLearning"))
    for loss in (8, 9):
        account.trial("second", {"learning_rate": loss / 100}, [loss], "Completed")
    trials = tuning_frames("second", account.session, trials_only=True).trials.sort_values("rank")
    assert trials["job"].iloc[0] == "first"
    page = show(tuning_chart("second", account.session, cache=False))
    # Twelve readings make a line of eleven points, and a dot for the result.
    assert marks(page, "curve0_step_lines").first.get_attribute("d").count("L") == 10
    kept = trials.query("job == 'second'")["trial"].iloc[0]
    assert f"Reached by {kept}," in page.text_content("#chart")
    page.emulate_media(color_scheme="dark")
    for width in (390, 814):
        page.set_viewport_size({"width": width, "height": 2200})
        page.wait_for_function(
            "(room) => (svg => svg && svg.clientWidth <= room && svg.clientWidth > 0.8 * room)"
            "(document.querySelector('#chart svg'))",
            arg=width,
        )
    brush(page, "order", [kept])
    assert lit(page, "p0") == {kept}
    expect(page.locator("g.brush_order_brush path")).to_have_css("stroke", "rgb(37, 99, 235)")
