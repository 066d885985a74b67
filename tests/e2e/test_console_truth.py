"""The console never names the wrong state, and a refresh loses nothing that a person did."""

import base64

import pytest
from playwright.sync_api import expect

from nestling.core.dataset.rows import DataReport, Problem
from nestling.core.storage.layout import RunKeys
from tests.api.records import add_evaluated_run, add_run, answers
from tests.e2e.releasing import add_versions, settled
from tests.e2e.shapes import draw
from tests.e2e.test_console import browser, console, encoded, page  # noqa: F401

# ruff: noqa: F811

DROP = """([files, entry]) => {
  const dataTransfer = new DataTransfer();
  for (const data of files) dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], "a.png"));
  DataTransferItem.prototype.webkitGetAsEntry = () => entry;
  document.querySelector("h1").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""  # noqa: E501
# Whatever is not shown, or is cut off by its own box. A region that scrolls cuts nothing.
CUT = """() => [...document.querySelectorAll("main :is(th, td, th *, td *, .file)")].filter((each) => {
  const style = getComputedStyle(each);
  const cut = style.overflowX === "hidden" && each.scrollWidth > each.clientWidth + 1;
  return !each.closest(".unseen, details:not([open])") && (style.display === "none" || cut);
}).map((each) => each.textContent)"""


def test_an_old_tab_cannot_undo_a_rejection_and_keeps_its_comment(laptop, console, page):
    add_evaluated_run(laptop.services, "stale", answers("abc"))
    page.goto(f"{console}projects/stale/versions/1")
    page.route(page.url, lambda route: route.abort())  # The click comes before the page next looks.
    laptop("reject", 1, "-p", "stale", "--comment", "  ")
    page.get_by_label("Comment").fill("Looks fine")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("Version 1 is now rejected")
    page.unroute(page.url)
    expect(page.locator(".decided")).to_contain_text("Rejected by")
    expect(page.get_by_label("Comment")).to_have_value("Looks fine")
    expect(page.get_by_role("complementary")).to_be_focused()
    assert "arn:" not in page.locator("main").inner_text()
    (decision,) = laptop.services.projects.history("stale").timeline()
    assert (decision.approval, decision.comment) == ("rejected", "")

    page.goto(f"{console}projects/stale/decisions")
    assert "arn:" not in page.locator("main").inner_text()
    assert page.locator("q").count() == 0


def test_open_pages_follow_the_live_version_and_try_it_takes_or_explains_any_drop(
    laptop, trained, console, page
):
    add_versions(laptop, "moved", trained, 2, release={"target": "none"}, endpoint={"bake_seconds": 3})
    laptop("approve", 1, "-p", "moved")
    page.goto(f"{console}projects/moved/try")
    photo = encoded(draw("circle", 900), "PNG")
    for files, entry, cause in [([""], None, "is empty"), ([""], {"isDirectory": True}, "is a folder")]:
        page.evaluate(DROP, [files, entry])
        expect(page.get_by_role("alert")).to_contain_text(cause)
    page.evaluate(DROP, [[base64.b64encode(photo).decode()], None])
    expect(page.locator("#prediction")).to_contain_text("Version 1's answer")
    expect(page.get_by_role("alert")).to_have_count(0)

    laptop("approve", 2, "-p", "moved")
    expect(page.locator(".title .row")).to_have_text("live Version 2")
    expect(page.locator("#prediction")).to_contain_text("Version 1's answer")
    chosen = {"name": "a.png", "mimeType": "image/png", "buffer": photo}
    page.route("**/try", lambda route: route.abort() if route.request.method == "POST" else route.fallback())
    page.set_input_files("[type=file]", chosen)
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    assert page.locator("[type=file]").input_value() == ""  # So the same photo is a change.
    page.unroute("**/try")
    page.set_input_files("[type=file]", chosen)
    expect(page.locator("#prediction")).to_contain_text("Version 2's answer")

    laptop("reject", 1, "-p", "moved")
    laptop("reject", 2, "-p", "moved")
    settled(laptop, "moved")
    page.goto(console)
    card = page.get_by_role("listitem").filter(has_text="moved")
    expect(card).to_contain_text("rejected but serving")
    expect(card.locator("code")).to_have_text("nestling endpoint --stop --project moved")
    assert "keeps serving" in laptop.call("versions", "-p", "moved").stdout
    assert laptop("endpoint", "--stop", "-p", "moved")["serving"] == "stopped"
    expect(card).to_contain_text("The endpoint is stopped")


def test_a_comparison_names_its_version_and_nothing_is_hidden_or_cut_on_a_phone(laptop, console, page):
    classes = [f"Northern Rough-winged Swallow of the far north {number}" for number in range(6)]
    add_evaluated_run(laptop.services, "phone", answers(classes), live_classes=classes)
    page.set_viewport_size({"width": 390, "height": 800})
    for address in ("", "/runs", "/versions/1"):
        page.goto(f"{console}projects/phone{address}")
        assert page.evaluate(CUT) == [], address
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, address
    beside = page.locator("section", has=page.get_by_role("heading", name="Beside version 1"))
    expect(beside).to_contain_text("and is no longer live")
    for column in ("Images", "Change", "Precision"):
        beside.get_by_role("columnheader", name=column).scroll_into_view_if_needed()
        expect(beside.get_by_role("columnheader", name=column)).to_be_in_viewport()


def test_a_running_page_updates_around_a_selection_a_scroll_and_the_focus(laptop, console, page):
    services, run = laptop.services, add_run(laptop.services, "followed", status="running")
    page.set_viewport_size({"width": 800, "height": 300})
    page.goto(f"{console}runs/{run.id}")
    page.get_by_role("button", name="Cancel the run").focus()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
    scrolled = page.evaluate("document.querySelector('aside').getBoundingClientRect().top")
    services.runs.update(run.id, lambda stored: stored.step("prepare").end())
    expect(page.locator(".steps li").nth(1)).to_contain_text("done")
    assert page.evaluate("getSelection().toString()").strip() == f"Run {run.id}"
    assert page.evaluate("document.querySelector('aside').getBoundingClientRect().top") == scrolled > 0
    expect(page.get_by_role("button", name="Cancel the run")).to_be_focused()

    services.bucket.write(RunKeys(run.id).data_report, DataReport(images=60))
    page.goto(f"{console}runs/{run.id}/so-far")
    expect(page.locator("main")).to_contain_text("not checked yet")
    assert "No row had a problem" not in page.locator("main").inner_text()
    laptop("cancel", run.id)


def test_every_row_is_accounted_for_and_declined_data_leads_to_its_first_run(laptop, console, page):
    services, strict = laptop.services, {"gate": {"min_accuracy": 1.0}}
    first = add_evaluated_run(services, "again", answers("abc"), overrides=strict)
    report = DataReport(images=63)
    report.add(Problem(kind="skipped", manifest="m", line=line, message="No label.") for line in (1, 2))
    services.bucket.write(RunKeys(first.id).data_report, report)
    again = add_run(services, "again", 1, "declined", first.reasons)
    services.runs.update(again.id, lambda stored: setattr(stored, "reused", first.id))

    page.goto(f"{console}runs/{again.id}")
    expect(page.get_by_role("button", name="Register anyway")).to_be_visible()
    page.get_by_role("complementary").get_by_role("link", name=first.id).click()
    expect(page.locator("main")).to_contain_text(
        "Of 65 rows, 2 were skipped. That leaves 63 labelled images in 3 classes: "
        "0 to train on, 0 for validation, 60 to test and 3 left out."
    )


@pytest.fixture(scope="module")
def doubted(laptop):
    return add_evaluated_run(laptop.services, "kept", answers("abc"))


def test_picking_the_suggested_class_relabels_and_clears_an_old_refusal(console, page, doubted):
    page.goto(f"{console}runs/{doubted.id}/labels")
    page.get_by_role("button", name="Submit and start a run").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing is changed yet")
    card = page.locator(".doubted li").first
    suggested = card.locator("dt:text('Looks like') + dd").inner_text()
    card.get_by_role("combobox").select_option(suggested)
    expect(card.get_by_label("Change to")).to_be_checked()
    expect(page.get_by_role("alert")).to_have_count(0)
    card.get_by_role("link").click()
    page.get_by_role("button", name="Close").click()
    expect(card.get_by_role("link")).to_be_focused()


@pytest.mark.parametrize(("address", "link"), [("/labels", ".doubted li a"), ("", "table a[data-dialog]")])
def test_close_stays_under_the_pointer_while_a_dialog_fills(console, page, doubted, address, link):
    page.goto(f"{console}runs/{doubted.id}{address}")
    opener, held = page.locator(link).first, []
    target = opener.evaluate("(link) => link.href")
    page.route(lambda url: url == target, lambda route: held.append(route), times=1)
    with page.expect_request(target):
        opener.click()
    close = page.get_by_role("button", name="Close")
    place = close.bounding_box()
    held[0].continue_()
    expect(page.get_by_role("dialog").get_by_role("heading", level=2)).to_be_visible()
    assert close.bounding_box() == place


def test_a_keep_outlasts_a_reload_and_later_runs_do_not_ask_again(laptop, console, page, doubted):
    page.goto(f"{console}runs/{doubted.id}/labels")
    card = page.locator(".doubted li").first
    uri = card.locator(".file").get_attribute("title")
    with page.expect_response("**/labels/keep"):
        card.get_by_label("Keep").check()
    page.reload()
    expect(card.get_by_label("Keep")).to_be_checked()

    later = add_evaluated_run(laptop.services, "kept", answers("abc"), number=60 * 24 * 31)
    asked = [
        [s["uri"] for s in laptop("show", run.id)["data_report"]["suspects"]] for run in (doubted, later)
    ]
    assert asked[0] == [uri, *asked[1]]
    assert laptop.denied() == []
