"""The console in Chromium, against the real local stack."""

import base64
import csv
import http.client
import io
import json
import os
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from nestling.core.dataset.rows import Row
from nestling.core.storage.layout import RunKeys
from tests.api.records import AWKWARD, add_evaluated_run, add_run, add_tuned_run, answers
from tests.browser import chromium
from tests.e2e.laptop import FAST
from tests.e2e.shapes import draw, write_shapes

# It only keeps a broken test from hanging.
PATIENCE_MS = 300_000
DROP = """([data, name]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
  document.querySelector(".drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def console(laptop):
    with serving_console(laptop) as address:
        yield address


@contextmanager
def serving_console(laptop, *options, env=None):
    """The address that `nestling console` prints."""
    command = [*laptop.command, "console", "--no-open", "--json", *options]
    env = {**os.environ, "NESTLING_HOME": str(laptop.home), **(env or {})}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            printed = "".join(server.stdout.readline() for _ in range(3))
            yield json.loads(printed)["url"]
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, console):
    """A page that must throw nothing, break no content policy and ask no other server for anything."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda sent: sent.url.startswith((console, "blob:")) or faults.append(sent.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def awkward(laptop):
    """A pending version whose class names look like markup and formulas."""
    return add_evaluated_run(laptop.services, "awkward", answers(AWKWARD), live_classes=AWKWARD)


def encoded(image, kind):
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()


def test_from_a_pending_version_to_a_live_one_and_on_to_a_corrected_run(laptop, console, page, tmp_path):
    folder = write_shapes(tmp_path / "images")
    draw("circle", 500).save(folder / "stripes" / "misfiled.png")
    run = laptop("run", folder, "--project", "reviewed", *FAST, "--set", "gate.min_accuracy=0.6")

    page.goto(console)
    page.get_by_role("listitem").filter(has_text="reviewed").get_by_role("link", name="Version 1").click()
    expect(page.get_by_role("heading", name="It passed the gate")).to_be_visible()
    cell = page.get_by_role("link", name="labelled circle, answered circle")
    cell.click()
    expect(page.get_by_role("dialog").get_by_role("img")).to_have_count(int(cell.inner_text()))
    page.keyboard.press("Escape")
    page.get_by_role("heading", name="Trade-off").scroll_into_view_if_needed()
    page.get_by_label("Looking for").select_option("only:circle")
    for title in ("Trade-off", "Training"):
        heading = page.get_by_role("heading", name=title)
        heading.scroll_into_view_if_needed()
        expect(page.locator("section", has=heading).last.locator(".chart svg")).to_have_count(2)

    page.get_by_label("Comment").fill("Clear of the floor")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".decided")).to_contain_text("Approved by")
    page.get_by_label("Comment").fill("Typed during the release")
    expect(page.get_by_role("complementary")).to_contain_text("Version 1 is live")
    expect(page.get_by_label("Comment")).to_have_value("Typed during the release")
    (decision,) = laptop.services.projects.history("reviewed").timeline()
    assert (decision.by, decision.comment) == (laptop.services.caller(), "Clear of the floor")

    page.get_by_role("link", name="Try it on a photo").click()
    page.wait_for_url("**/try")
    page.evaluate(DROP, [base64.b64encode(b"no image").decode(), "notes.txt"])
    expect(page.get_by_role("alert")).to_contain_text("image")
    page.evaluate(DROP, [base64.b64encode(encoded(draw("circle", 900), "PNG")).decode(), "new.png"])
    expect(page.locator("#prediction h2")).to_contain_text("circle")
    expect(page.get_by_role("heading", name="Where it sees circle")).to_be_visible()
    too_large_for_lambda = encoded(draw("stripes", 900).resize((1700, 1700)), "BMP")
    page.set_input_files("[type=file]", {"name": "a.bmp", "mimeType": "", "buffer": too_large_for_lambda})
    expect(page.locator("#prediction h2")).to_contain_text("stripes")

    page.goto(f"{console}runs/{run['id']}")
    page.get_by_role("link", name="Log of evaluate").click()
    expect(page.get_by_role("dialog")).to_contain_text("Accuracy is")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Review labels").click()
    page.get_by_role("link", name="misfiled.png").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("The training images most like it")
    page.keyboard.press("Escape")
    page.get_by_role("group", name="misfiled.png").first.get_by_label("Change to").check()
    page.get_by_role("button", name="Submit and start a run").click()
    expect(page.locator(".steps li").first).to_contain_text("done")
    started = page.url.rpartition("/")[2]
    assert started != run["id"]
    rows = laptop.services.bucket.read_lines(RunKeys(started).rows, Row)
    assert [row.label for row in rows if row.uri.endswith("misfiled.png")] == ["circle"]
    page.get_by_role("button", name="Cancel the run").click()
    expect(page.get_by_role("heading", name="It was cancelled")).to_be_visible()


def test_names_and_comments_stay_text_and_the_keyboard_is_enough(console, page, awkward):
    page.goto(f"{console}projects/awkward/versions/1")
    assert sorted(page.locator(".matrix tbody th").all_text_contents()) == sorted(AWKWARD)
    for name in AWKWARD:
        cell = page.get_by_role("link", name=f"labelled {name}, answered {name}")
        cell.press("Enter")
        expect(page.get_by_role("dialog").get_by_role("img")).to_have_count(int(cell.inner_text()))
        page.keyboard.press("Escape")
        expect(cell).to_be_focused()

    page.get_by_label("Comment").fill(AWKWARD[0])
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".decided")).to_contain_text("Rejected by")
    expect(page.locator(".decided q")).to_have_text(AWKWARD[0])

    table = page.request.get(f"{console}runs/{awkward.id}/problems.csv").body().decode("utf-8-sig")
    messages = {row["message"] for row in csv.DictReader(io.StringIO(table))}
    assert messages == {f"{name} is there twice." for name in (AWKWARD[0], "'=1+1", AWKWARD[2])}


def test_two_hundred_classes_and_many_runs_fit_a_phone(laptop, console, page):
    classes = [f"Northern Rough-winged Swallow {number}" for number in range(200)]
    run = add_evaluated_run(laptop.services, "wide", answers(classes, each=5), live_classes=classes)
    for number in range(1, 30):
        add_run(laptop.services, "wide", number)
    page.set_viewport_size({"width": 375, "height": 700})
    tabs = [f"projects/wide{tab}" for tab in ("", "/runs", "/releases", "/decisions", "/try")]
    runs = [f"runs/{run.id}{part}" for part in ("", "/labels", "/so-far")]
    for address in ("", *tabs, *runs, "projects/wide/versions/1"):
        assert page.goto(console + address).ok, address
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, address

    page.get_by_label("Find a class").fill("swallow 17")
    expect(page.locator("#class-rows tr:visible")).to_have_count(11)
    mistakes = page.locator("section", has_text="Most confident mistakes")
    mistakes.scroll_into_view_if_needed()
    mistakes.get_by_role("link", name="Show more").click()
    expect(mistakes.get_by_role("img")).to_have_count(20)

    page.goto(f"{console}projects/wide/runs")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(6)


def test_a_tuned_run_has_its_charts_on_its_page_and_in_its_report(laptop, console, page, tmp_path):
    run, job = add_tuned_run(laptop.services, "searched")
    page.goto(f"{console}runs/{run.id}")
    page.get_by_role("link", name="Log of train").click()
    expect(page.get_by_role("dialog").get_by_role("heading", level=3)).to_contain_text(
        [f"{job}-001", f"{job}-002"]
    )
    page.keyboard.press("Escape")
    page.get_by_role("heading", name="Tuning").scroll_into_view_if_needed()
    expect(page.frame_locator("iframe").locator("#chart svg")).to_be_visible()
    page.get_by_role("link", name="Open at full size").click()
    expect(page.locator("#chart svg")).to_be_visible()

    path = tmp_path / "report.html"
    assert laptop("report", run.id, "--trials-only", "-o", path)["tuning_jobs"] == [job]
    page.goto("about:blank")
    page.set_content(path.read_text())
    page.get_by_role("heading", name="Tuning").scroll_into_view_if_needed()
    expect(page.frame_locator("iframe").locator("#chart svg")).to_be_visible()


def test_a_refusal_or_a_lost_connection_is_explained_in_place(laptop, console, page, awkward):
    assert page.goto(f"{console}projects/awkward/versions/9").status == 404
    expect(page.locator("main")).to_contain_text("has no version 9")

    page.goto(f"{console}runs/{add_run(laptop.services, 'awkward', 1, 'declined').id}")
    page.get_by_label("Reason").fill("  ")
    page.get_by_role("button", name="Register anyway").click()
    expect(page.get_by_role("alert")).to_contain_text("Give the reason")
    expect(page.get_by_label("Reason")).to_have_value("  ")

    page.route("**/suspects", lambda route: route.abort())
    page.goto(f"{console}runs/{awkward.id}/labels")
    expect(page.get_by_role("button", name="Try again")).to_be_visible()
    page.unroute("**/suspects")
    expect(page.locator("section").first.get_by_role("group").first).to_be_visible()
    page.get_by_role("button", name="Submit and start a run").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing is changed yet")


def test_only_its_own_pages_can_read_it_or_act_through_it(laptop, console):
    run, address = add_run(laptop.services, "guarded", status="running"), urlsplit(console)

    def send(method, path, **headers):
        connection = http.client.HTTPConnection(address.netloc)
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        connection.close()
        return response

    cancel, ours = f"runs/{run.id}/cancel", f"http://{address.netloc}"
    refused = [
        send("GET", "/"),
        send("GET", "/wrong/static/base.css"),
        send("GET", address.path, Host=f"other.test:{address.port}"),
        send("GET", address.path, Origin="http://other.test"),
        send("POST", f"/{cancel}", Origin=ours),
        send("POST", address.path + cancel),
        send("POST", address.path + cancel, Origin="null"),
        send("POST", address.path + cancel, Origin="http://127.0.0.1"),
    ]
    assert [response.status for response in refused] == [403] * len(refused)
    assert laptop.services.runs.get(run.id).status == "running"
    assert "frame-ancestors 'none'" in send("GET", address.path).headers["Content-Security-Policy"]
    assert send("POST", address.path + cancel, Origin=ours).status == 303
    assert laptop.services.runs.get(run.id).status == "cancelled"


def test_a_port_in_use_is_refused(laptop, console):
    error = laptop("console", "--no-open", "--port", urlsplit(console).port, status=2)["error"]
    assert "cannot be used" in error
