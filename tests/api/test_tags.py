"""A multi-label run's figures, images and corrections."""

import pytest

from nestling.pipeline.review.evidence import Evidence
from nestling.reports.offline import render_report
from tests.api.records import add_evaluated_run, answers
from tests.api.tagged import add_tagged_run

# Each letter is a tag. Live lacks c, and has the z that the candidate has lost.
MEETING = [
    *[("a", "a", "a"), ("ab", "ab", "ab"), ("", "", ""), ("bc", "bc", "b")] * 5,
    ("ab", "ab", "a"),  # Line 21 is fixed.
    ("ab", "a", "abz"),  # Broken, by a missed b.
    ("a", "ab", "a"),  # Broken, by a false b.
    ("ac", "a", "a"),  # A mistake, but about a tag that is not compared.
    ("", "a", "a"),
]


@pytest.fixture
def run(services):
    return add_tagged_run(services, "p", MEETING, overrides={"gate": {"allow_lost_classes": True}}).id


def lines(page):
    return [int(image["uri"].rpartition("/")[2].removesuffix(".jpg")) for image in page["items"]]


def test_the_galleries_hold_what_the_figures_count(call, run):
    def images(query):
        return lines(call("GET", f"/runs/{run}/images?{query}"))

    scores = call("GET", f"/runs/{run}/report")["scores"]
    assert (scores["task"], scores["overall"][0]) == ("multi-label", "mean_average_precision")
    assert [images(f"set={name}") for name in ("fixed", "broken", "mistakes")] == [
        [21],
        [23, 22],
        [25, 24, 23, 22],
    ]
    assert [scores["comparison"]["fixed"], scores["comparison"]["broken"], scores["mistakes"]] == [1, 2, 4]
    errors = {
        tag["name"]: [images(f"set=mistakes&{side}={tag['name']}") for side in ("label", "predicted")]
        for tag in scores["classes"]
    }
    assert list(errors.items()) == [("c", [[24], []]), ("b", [[22], [23]]), ("a", [[], [25]])]
    assert [(tag["missed"], tag["false_alarms"]) for tag in scores["classes"]] == [(1, 0), (1, 1), (0, 1)]
    assert [tag["live_f1"] is None for tag in scores["classes"]] == [True, False, False]
    assert len(images("label=c")) == 6
    (suspect,) = call("GET", f"/runs/{run}/images?set=suspects&label=c")["items"]
    assert (suspect["labels"], suspect["suggested"]) == (["a", "c"], "c")


def test_the_offline_report_carries_each_tags_mistakes(services, run):
    page = render_report(services, [Evidence(services, run)], None)
    assert all(words in page for words in ("Mean average precision", "Wrongly given “b”", "Mistakes on “c”"))
    assert "Balanced accuracy" not in page


def test_a_tag_is_added_or_removed_by_an_edit(call, services, run):
    changes = {1: ["c", "a"], 2: [], 3: ["b"]}
    corrections = [
        {"uri": services.bucket.uri(f"images/p/{n}.jpg"), "labels": to} for n, to in changes.items()
    ]
    call("POST", f"/runs/{run}/corrections", {"corrections": corrections})
    edits = call("GET", "/projects/p/edits")
    assert (lines(edits), [edit["labels"] for edit in edits["items"]]) == ([3, 2, 1], [["b"], [], ["a", "c"]])


def test_a_correction_must_suit_the_runs_task(call, services, run):
    single = add_evaluated_run(services, "q", answers("ab")).id
    for owner, change, words in [
        (run, {"label": "a"}, "give labels, a list"),
        (run, {"labels": ["a", "z"]}, "'z' is not one of the run's classes"),
        (run, {"labels": [], "drop": True}, "give either"),
        (single, {"labels": ["a"]}, "give label, its one class"),
    ]:
        uri = call("GET", f"/runs/{owner}/images?limit=1")["items"][0]["uri"]
        refusal = call("POST", f"/runs/{owner}/corrections", {"corrections": [{"uri": uri, **change}]}, 400)
        assert words in refusal["Message"]
