"""An open page follows whatever changes, wherever it changes, and leaves a person's work alone."""

import re
from datetime import timedelta

import pytest
from botocore.exceptions import TokenRetrievalError
from playwright.sync_api import expect

from nestling.core.dataset.rows import DataReport, Problem
from nestling.core.history import History
from nestling.core.storage.documents import now
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.core.traffic.documents import WatchState
from nestling.core.traffic.keys import watch_state
from nestling.pipeline.dataset.corrections import standing_edits
from nestling.pipeline.watch import captures, checks
from tests.api.records import add_evaluated_run, add_run, answers
from tests.api.test_edits import project_on
from tests.browser import drafts_are_stored
from tests.console.conftest import arn_of, section
from tests.loop.conftest import jobs, ordinary, project, send, told  # noqa: F401
from tests.loop.test_watch import on_schedule

# ruff: noqa: F811

pytestmark = pytest.mark.ci
MARK = "(node) => (node.marked = true)"
IS_MARKED = "(node) => node.marked"


def test_a_version_stops_being_live_under_a_comment_that_is_being_typed(old, ann):
    live = old.projects.history("old").live.version
    page = ann.open(f"projects/old/versions/{live}")
    decision = page.get_by_role("complementary")
    expect(decision).to_contain_text(f"Version {live} is live")
    chart = section(page, "Training").locator("svg").first
    chart.evaluate(MARK)
    page.get_by_label("Comment").press_sequentially("Half a thou")

    old.bucket.update(ProjectKeys("old").history, History, lambda log: setattr(log, "stopped", True), History)
    ann.wait()
    expect(decision).to_contain_text("It was live, and no longer serves.")
    expect(decision.locator(".badge")).to_have_text(["approved"])
    page.keyboard.type("ght")
    expect(page.get_by_label("Comment")).to_have_value("Half a thought")
    assert chart.evaluate(IS_MARKED)


def test_a_finished_run_follows_a_retry_and_gives_back_a_reason_that_has_lost_its_box(services, ann):
    run = add_run(services, "p", status="cancelled")
    page = ann.open(f"runs/{run.id}")
    services.runs.update(run.id, lambda stored: stored.finish("declined", ["Too weak."]))
    ann.wait()
    page.get_by_label("Reason").fill("The floor is too high")
    expect(page.locator("main")).not_to_contain_text("cancelled")
    services.runs.update(run.id, lambda stored: stored.finish("failed", ["Out of memory."]))
    ann.wait()
    expect(page.get_by_role("alert")).to_contain_text("what you typed was not sent: “The floor is too high”")


def test_a_chart_follows_a_decision_that_is_made_elsewhere(services, ann):
    for number in (0, 1):
        add_evaluated_run(services, "p", answers("abc", seed=number), number=number)
    page = ann.open("projects/p")
    pending = page.locator('.wide .role-mark.mark-symbol path[fill="#d9a02b"]')
    expect(pending).to_have_count(2)
    project_on(services, "p").reject(1, wait=False)
    ann.wait()
    expect(pending).to_have_count(1)


def test_an_idle_page_asks_seldom_a_hidden_one_never_and_neither_stops_for_good(services, gateway, ann):
    add_evaluated_run(services, "p", answers("abc"))
    page = ann.open("projects/p/versions/1")
    expect(section(page, "Most confident mistakes").get_by_role("img").first).to_be_visible()
    page.wait_for_load_state("networkidle")
    # Only the timing is under test, so the stack is spared these requests.
    page.evaluate("""async () => {
      const real = fetch;
      Object.assign(window, { asked: [], fetched: new Map() });
      window.fetch = async (url) => {
        asked.push(url);
        if (!fetched.has(url)) fetched.set(url, real(url).then((answer) => answer.text()));
        return new Response(await fetched.get(url));
      };
    }""")

    def requests(seconds):
        page.evaluate("asked.length = 0")
        for _ in range(seconds // 10):
            ann.wait(10)
            # Or the page's minutes would pass while a first, real request was still on its way.
            page.evaluate("Promise.all(fetched.values()).then(() => null)")
        return page.evaluate("asked")

    requests(200)
    asked = requests(240)
    assert 1 <= asked.count(page.url) <= 9
    assert 1 <= sum("set=mistakes" in url for url in asked) <= 3
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
    assert requests(200) == []


def test_an_outage_is_shown_while_it_lasts_in_the_page_its_parts_and_its_forms(services, gateway, ann):
    add_evaluated_run(services, "p", answers("abc"))
    gateway.refusal = 503, "Service Unavailable"
    page = ann.open("projects/p/versions/1")
    expect(page.locator("#error")).to_contain_text("Service Unavailable")
    page.route("**/training", lambda route: route.abort())
    gateway.refusal = None
    ann.wait()
    expect(page).to_have_title(re.compile("p, version 1"))
    expect(section(page, "Training").get_by_role("alert")).to_contain_text("not answering")
    page.unroute("**/training")
    ann.wait()
    expect(section(page, "Training").locator("svg")).to_have_count(2)

    gateway.refusal = 503, "Service Unavailable"
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("#refusal.bad")).to_contain_text("Service Unavailable")
    expect(page.locator("#stale")).to_contain_text("may be out of date")
    gateway.refusal = None
    ann.wait()
    expect(page.locator("#refusal.quiet")).to_contain_text("check the page and try again")
    expect(page.locator(".notice.bad:visible, #stale:visible")).to_have_count(0)


def test_two_reviewers_see_each_other_by_name_and_neither_undoes_the_other_unseen(services, ann, reviewers):
    run, bob = add_evaluated_run(services, "p", answers("abc")), reviewers("bob")
    hers, his = ann.open("projects/p/versions/1"), bob.open("projects/p/versions/1")
    hers.get_by_label("Comment").fill("Looks fine")
    hers.route(hers.url, lambda route: route.abort())  # She clicks before her page next looks.
    his.get_by_label("Comment").fill("Misses cracks")
    his.get_by_role("button", name="Reject").click()
    expect(his.locator(".decided")).to_contain_text("Rejected by user/bob")
    expect(his.get_by_label("Comment")).to_have_value("")
    hers.get_by_role("button", name="Approve").click()
    expect(hers.get_by_role("alert")).to_contain_text("Version 1 is now rejected")
    hers.unroute(hers.url)
    ann.wait()
    expect(hers.locator(".decided")).to_contain_text("Misses cracks")
    hers.get_by_role("button", name="Approve").click()
    expect(hers.locator(".decided")).to_have_count(2)
    bob.wait()
    expect(his.locator(".decided").first).to_contain_text("Approved by user/ann")
    decided = [(each.by, each.comment) for each in services.projects.history("p").timeline()]
    assert decided == [(arn_of("bob"), "Misses cracks"), (arn_of("ann"), "Looks fine")]

    cards = [each.open(f"runs/{run.id}/labels").locator(".doubted li") for each in (ann, bob)]
    cards[0].first.get_by_label("Drop").check()
    for place in (0, 1):
        cards[1].nth(place).get_by_label("Keep").check()
    expect(cards[1].nth(1).get_by_label("Keep")).to_have_attribute("checked", "")
    ann.wait(121)
    expect(cards[0].nth(1).get_by_label("Keep")).to_be_checked()
    expect(cards[0].first.get_by_label("Drop")).to_be_checked()
    hers.get_by_role("button", name="Submit").click()
    hers.wait_for_url(lambda url: not url.endswith("/labels"))
    edits = {(edit.kind, edit.by) for edit in standing_edits(services, "p")}
    assert edits == {("drop", arn_of("ann")), ("confirm", arn_of("bob"))}


def test_expired_credentials_are_explained_and_cost_no_work(services, gateway, ann, monkeypatch):
    add_evaluated_run(services, "p", answers("abc"))
    page = ann.open("projects/p/versions/1")
    page.get_by_label("Comment").fill("A long argument")
    drafts_are_stored(page)
    gateway.expire()
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("alert")).to_contain_text("Your AWS credentials have expired. Sign in again.")

    def cannot_renew():
        raise TokenRetrievalError(provider="sso", error_msg="Token has expired and refresh failed")

    with monkeypatch.context() as patch:
        patch.setattr(ann.session.get_credentials(), "get_frozen_credentials", cannot_renew)
        ann.wait()
        expect(page.locator("#stale")).to_contain_text("Token has expired and refresh failed. Sign in again.")
    assert services.projects.history("p").timeline() == []

    ann.stop()
    ann.start()
    ann.open("projects/p/versions/1")
    expect(page.locator("#error")).to_contain_text("have expired")
    gateway.refusal = None
    ann.wait()
    expect(page.get_by_label("Comment")).to_have_value("A long argument")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator(".decided q")).to_have_text("A long argument")
    page.reload()
    expect(page.get_by_label("Comment")).to_have_value("")


def test_traffic_follows_the_scheduled_check_as_its_message_says_and_then_its_expiry(
    old, project, send, told, ann, monkeypatch
):
    monkeypatch.setattr(checks, "FEWEST_ON_SCHEDULE", 50)
    monkeypatch.setattr(checks, "INTERVAL", timedelta(microseconds=1))
    # The topic has heard of this project's last drift, and is never told of one kind twice in a row.
    old.bucket.update(watch_state("old"), WatchState, lambda state: state.told.clear(), WatchState)
    page = ann.open("projects/old/traffic")
    before, charts = page.locator("section[id^=check]").count(), page.locator("[data-load]")
    expect(charts.locator("svg")).to_have_count(3)
    drawn = charts.inner_html()
    send(ordinary(range(500, 520), light=0.5))
    assert len(on_schedule()) == 1
    assert on_schedule() == []
    (message,) = told
    ann.wait()
    expect(page.locator("section[id^=check]")).to_have_count(before + 1)
    newest = page.locator("section[id^=check]").first
    assert newest.locator(".notice").first.inner_text().removesuffix(" See the images") in message
    assert "under Traffic" in message
    page.wait_for_function("(was) => document.querySelector('[data-load]').innerHTML !== was", arg=drawn)
    expect(newest).to_contain_text("0 for review")
    expect(newest.get_by_role("link", name="0 for review")).to_have_count(0)

    newest.get_by_role("link", name="See the images").first.click()
    expect(page.get_by_role("dialog").get_by_role("img").first).to_be_visible()
    monkeypatch.setattr(captures, "now", lambda: now() + timedelta(days=31))
    on_schedule()
    ann.wait()
    expect(page.get_by_role("dialog")).to_contain_text("Checks are kept for 30 days")
    expect(page.locator("img, section[id^=check], .chart")).to_have_count(0)
    assert captures.list_captures(old, "old") == []


def test_a_longer_list_and_a_search_outlast_a_change(services, ann):
    run = add_evaluated_run(services, "p", answers("abcdefghijklm", each=12))
    page = ann.open("projects/p/versions/1")
    page.get_by_label("Find a class").fill("m")
    mistakes = section(page, "Most confident mistakes")
    mistakes.get_by_role("link", name="Show more").click()
    expect(mistakes.locator("li").nth(10)).to_be_visible()
    mistakes.locator("li").nth(10).evaluate(MARK)
    with page.expect_response(lambda answer: "after=10" in answer.url):
        services.runs.update(run.id, lambda stored: stored.warn("Mind the gap."))
        ann.wait()
    expect(page.locator("main")).to_contain_text("Mind the gap.")
    expect(page.locator("#class-rows tr:visible")).to_have_count(1)
    assert mistakes.locator("li").nth(10).evaluate(IS_MARKED)


def test_a_run_says_how_far_its_checks_got_and_where_its_repeated_model_went(services, ann):
    failed, report = add_run(services, "p", 5), DataReport(images=1)
    report.add([Problem(kind="skipped", manifest="m", line=1, message="Set `labels.column`.")])
    services.bucket.write(RunKeys(failed.id).data_report, report)
    data = section(ann.open(f"runs/{failed.id}"), "Data report")
    expect(data.locator(".problems code")).to_have_text("labels.column")
    expect(data).to_contain_text("1 labelled image. The run ended before its images were split.")

    first = add_evaluated_run(services, "p", answers("abc"), overrides={"gate": {"min_accuracy": 1.0}})
    again = add_run(services, "p", 1, "declined", first.reasons)
    services.runs.update(again.id, lambda stored: setattr(stored, "reused", first.id))
    page = ann.open(f"runs/{again.id}")
    expect(page.get_by_role("button", name="Register anyway")).to_be_visible()

    def registered(stored):
        stored.version = 1
        stored.finish("registered", [])

    services.runs.update(first.id, registered)
    ann.wait()
    expect(page.get_by_role("link", name="Review version 1")).to_be_visible()
    expect(page.get_by_role("button", name="Register anyway")).to_have_count(0)
