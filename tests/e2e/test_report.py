"""The offline report, opened in Chromium with no network."""

import re

import pytest
from playwright.sync_api import expect

from tests.api.records import AWKWARD, add_evaluated_run, add_run, answers
from tests.browser import chromium


def test_one_file_holds_the_evidence_of_several_runs(laptop, tmp_path):
    services, path = laptop.services, tmp_path / "report.html"
    passed = add_evaluated_run(services, "sent", answers(AWKWARD), live_classes=AWKWARD)
    strict = {"gate": {"min_accuracy": 0.99}}
    declined = add_evaluated_run(services, "sent", answers(["a", "b", "c"]), number=1, overrides=strict)
    runs = [passed.id, declined.id, add_run(services, "sent", 2).id]
    assert laptop("report", *runs, "-o", path) == {"path": str(path), "runs": runs, "tuning_jobs": []}

    with chromium() as browser:
        page, asked = browser.new_page(offline=True, java_script_enabled=False), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(path.as_uri())
        # The page gives a verdict's first sentences apart, and its result as a heading.
        sentences = re.split(r"\. (?=[A-Z])", " ".join([*passed.reasons, *declined.reasons]))
        for words in (*sentences, "It ran out of memory.", "Validation loss is <b>"):
            expect(page.locator("main")).to_contain_text(words)
        expect(page.locator(".chart svg")).to_have_count(4)
        cell = page.get_by_role("button", name=f"labelled {AWKWARD[0]}, answered {AWKWARD[2]}")
        cell.click()
        expect(page.locator("[popover]:visible img")).to_have_count(int(cell.inner_text()))
        assert asked == [path.as_uri()]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name a run"),
        (["sent-0123456789"], "There is no run"),
        (["--tuning-job", "absent"], "absent"),
        (["sent-0123456789", "-o", "missing/report.html"], "a folder that exists"),
    ],
)
def test_a_report_that_cannot_be_made_writes_nothing(laptop, tmp_path, arguments, words):
    assert words in laptop("report", "-o", "report.html", *arguments, status=2, cwd=tmp_path)["error"]
    assert not list(tmp_path.iterdir())
