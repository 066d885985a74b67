"""Tags, and scores on a labelled set, from the command to the console's pages."""

from playwright.sync_api import expect

from nestling.pipeline.dataset.corrections import standing_edits
from tests.api.records import AWKWARD
from tests.api.tagged import add_tagged_run
from tests.e2e.shapes import draw, write_shapes
from tests.e2e.test_console import browser, console, page  # noqa: F401

# ruff: noqa: F811

MARKUP, FORMULA, ADDRESS = AWKWARD


def test_a_version_is_scored_on_a_set_and_its_page_keeps_the_result(laptop, trained, console, page, tmp_path):
    folder = write_shapes(tmp_path / "elsewhere", range(700, 704))
    draw("circle", 750).save(folder / "stripes" / "misfiled.png")
    found = laptop("evaluate", trained["version"], folder, "-p", "shapes")
    assert (found["accuracy"], found["trained_on"]) == (12 / 13, 0)
    assert found["interval"][0] < found["accuracy"] < found["interval"][1]
    assert (found["classes"]["stripes"]["recall"], found["confusion"]["stripes"]["circle"]) == (0.8, 1)
    words = laptop.call("evaluate", trained["version"], folder, "-p", "shapes").stdout
    assert "Version 1 on elsewhere: accuracy is 92.3%" in words
    assert laptop.denied() == []

    page.goto(f"{console}projects/shapes/versions/{trained['version']}")
    page.get_by_role("link", name="elsewhere").click()
    expect(page.locator(".figures")).to_contain_text("92.3%")
    expect(page.get_by_role("img", name="misfiled.png")).to_be_visible()


def test_a_tags_mistakes_open_and_its_images_are_retagged(laptop, console, page):
    right = [(tags, tags, None) for tags in ([MARKUP], [FORMULA, ADDRESS], ["sea"], [])] * 6
    wrong = [([MARKUP, FORMULA], [MARKUP], None), ([], [ADDRESS], None)]
    run = add_tagged_run(laptop.services, "retagged", right + wrong)
    shown = laptop.call("show", run.id).stdout
    assert all(words in shown for words in ("mean average precision", "Tags, weakest first", "remove =1+1"))

    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{console}projects/retagged/versions/1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.get_by_role("link", name=f"1 image wrongly given {ADDRESS}").click()
    expect(page.get_by_role("dialog").get_by_role("img", name="26.jpg")).to_be_visible()

    page.goto(f"{console}runs/{run.id}/labels")
    page.get_by_role("group", name="25.jpg").get_by_label("Change to").check()
    card = page.get_by_role("group", name="26.jpg")
    card.get_by_label(ADDRESS, exact=True).uncheck()
    card.get_by_role("combobox").select_option("sea")
    card.get_by_role("button", name="add another").click()
    card.get_by_role("combobox").select_option(FORMULA)
    expect(page.locator("output")).to_have_text("2 to change, 0 to drop")
    page.get_by_role("button", name="Submit and start a run").click()
    page.wait_for_url(lambda url: not url.endswith("/labels"))
    laptop.ended(page.url.rpartition("/")[2])
    edits = sorted(standing_edits(laptop.services, run.project), key=lambda edit: edit.uri)
    assert [edit.labels for edit in edits] == [(MARKUP,), (FORMULA, "sea")]
