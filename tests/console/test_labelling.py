"""The labelling queue and Review labels lose nothing, and take no slip for a label."""

import re

import pytest
from playwright.sync_api import expect

from nestling.core.dataset.rows import Row
from nestling.core.traffic.documents import SuggestedImage, SuggestionList
from nestling.core.traffic.keys import SuggestionKeys
from nestling.pipeline.dataset.corrections import standing_edits
from tests.api.records import add_evaluated_run, answers, store_pictures
from tests.api.tagged import add_tagged_run
from tests.browser import drafts_are_stored

pytestmark = pytest.mark.ci
QUEUE = "projects/p/label/0123abcd"


def add_queue(services, classes, tags=False):
    """Six images, each of which the model gives the first class."""
    run, bucket = add_evaluated_run(services, "p", answers("abc", each=2)), services.bucket
    keys, answer = SuggestionKeys("p", "0123abcd"), {"label": classes[0], "confidence": 0.6, "unknown": False}
    answer |= {"labels": classes[:1]} if tags else {}
    images = [
        SuggestedImage(
            **answer, uri=bucket.uri(f"new/{n}.jpg"), kind="unsure", reason="Unsure.", picture=span
        )
        for n, span in enumerate(store_pictures(bucket)[:6])
    ]
    about = {"id": keys.id, "version": 1, "run": run.id, "classes": classes, "source": "new", "considered": 6}
    task = "multi-label" if tags else "single-label"
    bucket.write(keys.result, SuggestionList(**about, task=task, images=images, labelled=0, unreadable=0))
    bucket.write_lines(keys.rows, Row, [Row(each.uri, "", 1, manifest="m", etag=each.uri) for each in images])


def press(page, *keys):
    """As a person would, who first sees each picture."""
    for key in keys:
        expect(page.get_by_role("button", name="Confirm")).to_be_enabled()
        page.keyboard.press(key)


def saved(page, services):
    page.wait_for_url("**/runs/*")
    return {edit.uri.rpartition("/")[2]: edit.labels for edit in standing_edits(services, "p")}


def test_the_queue_outlasts_a_restart_and_warns_of_what_a_stopped_console_cannot_keep(services, ann):
    add_queue(services, ["anomaly", "normal"])
    page = ann.open(QUEUE)
    press(page, "Enter", "2", "Enter")
    drafts_are_stored(page)
    expect(page.get_by_role("button", name="Confirm")).to_be_enabled()
    ann.stop()
    press(page, "2")
    expect(page.locator("#unkept")).to_contain_text("Your last change is only in this tab")
    warnings = []
    page.on("dialog", lambda warning: (warnings.append(warning.type), warning.accept()))
    ann.start()
    ann.open(QUEUE)
    assert warnings == ["beforeunload"]
    expect(page.locator("output")).to_have_text("3 to save, 3 not labelled")
    expect(page.get_by_text("Image 4 of 6")).to_be_visible()
    page.keyboard.press("Control+Enter")
    assert saved(page, services) == {"0.jpg": ("anomaly",), "1.jpg": ("normal",), "2.jpg": ("anomaly",)}
    expect(ann.open(QUEUE).locator("output")).to_have_text("0 to save, 3 not labelled")


def test_toggled_tags_count_without_enter_and_stay_in_view_on_a_small_laptop(services, ann):
    tags = [f"tag {letter}" for letter in "abcdefghijkl"]
    add_queue(services, tags, tags=True)
    ann.page.set_viewport_size({"width": 1366, "height": 650})
    page = ann.open(QUEUE)
    for each in (*map(page.get_by_label, tags), page.get_by_role("button", name="Save")):
        expect(each).to_be_in_viewport(ratio=1)
    press(page, "2", "3", "Backspace", "ArrowRight", "1")
    page.get_by_role("button", name="Save").click()
    assert saved(page, services) == {"0.jpg": ("tag a", "tag b"), "1.jpg": ()}


def test_a_wrong_key_is_undone_a_typo_is_questioned_and_an_unseen_picture_is_not_labelled(services, ann):
    add_queue(services, ["anomaly", "cracked"])
    third = re.compile(r"/picture.*2\.jpg")
    ann.page.route(third, lambda route: route.abort())
    page = ann.open(QUEUE)
    press(page, "2", "Backspace")
    expect(page.get_by_text("Image 1 of 6")).to_be_visible()
    expect(page.locator("output")).to_have_text("0 to save, 6 not labelled")

    page.keyboard.type("/anomoly\n")
    expect(page.get_by_role("dialog")).to_contain_text("There is no class “anomoly” yet")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    press(page, "Escape", "Enter", "/", *"crack", "ArrowDown", "Enter")
    page.get_by_role("button", name="Add the class").click()

    expect(page.locator("[data-state]")).to_contain_text("The picture did not load")
    page.keyboard.press("Enter")
    expect(page.locator("output")).to_have_text("2 to save, 4 not labelled")
    page.unroute(third)
    ann.wait()
    press(page, "3", "Control+Enter")
    assert saved(page, services) == {"0.jpg": ("anomaly",), "1.jpg": ("crack",), "2.jpg": ("crack",)}


def test_an_image_has_one_card_and_keeping_every_image_is_no_error(services, ann):
    run = add_evaluated_run(services, "p", answers("abc", each=8))
    page = ann.open(f"runs/{run.id}/labels")
    cards = page.locator(".doubted li")
    expect(cards.first).to_contain_text("unlike the rest")
    expect(page.locator("section")).to_have_count(1)
    for card in cards.all():
        card.get_by_label("Keep").check()
    expect(page.locator("[value=keep][checked]")).to_have_count(cards.count())
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".submit .notice.quiet")).to_contain_text(f"You kept {cards.count()} image")
    assert [edit.kind for edit in standing_edits(services, "p")] == ["confirm"] * cards.count()


def test_corrections_outlast_a_restart_and_can_be_discarded(services, ann):
    right = [(tags, tags, None) for tags in (["a"], ["b"], ["c"], ["d"])] * 6
    run = add_tagged_run(services, "p", [*right, (["a", "b"], ["a"], None), ([], ["c"], None)])
    page = ann.open(f"runs/{run.id}/labels")
    first, second = (page.get_by_role("group", name=name) for name in ("25.jpg", "26.jpg"))
    first.get_by_label("Drop").check()
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Discard").click()
    expect(first.get_by_label("Drop")).not_to_be_checked()
    first.get_by_label("Change to").check()
    second.get_by_label("c", exact=True).uncheck()
    second.get_by_role("combobox").select_option("d")
    second.get_by_role("button", name="add another").click()
    second.get_by_role("combobox").select_option("a")
    drafts_are_stored(page)
    ann.stop()
    ann.start()
    ann.open(f"runs/{run.id}/labels")
    expect(second.locator("label:has([type=checkbox]:checked)")).to_have_text(["d", "a"])
    expect(page.locator("output")).to_have_text("2 to change, 0 to drop")
    page.get_by_role("button", name="Submit").click()
    page.wait_for_url(lambda url: not url.endswith("/labels"))
    assert saved(page, services) == {"25.jpg": ("a",), "26.jpg": ("a", "d")}
