"""Routing, paging, decisions and refusals."""

import base64

import pytest

from nestling.pipeline.review.images import MAX_PHOTO_BYTES
from tests.api.records import add_evaluated_run, add_run, answers
from tests.pipeline.conftest import sample

CALLER = sample("api")["requestContext"]["identity"]["userArn"]
CLASSES = ("a", "b", "c")


def test_an_empty_stack_has_no_projects(call):
    assert call("GET", "/projects") == {"items": [], "next": None, "total": 0}


def test_pages_of_runs_give_each_once_though_more_arrive(call, services):
    runs = [add_run(services, "p", number).id for number in range(6)]
    first = call("GET", "/projects/p/runs?limit=3")
    add_run(services, "p", 99)
    second = call("GET", f"/projects/p/runs?limit=3&after={first['next']}")
    assert [run["id"] for run in first["items"] + second["items"]] == runs[::-1]
    assert second["next"] is None


def test_pages_of_versions_give_each_once_though_more_arrive(call, services):
    for number in range(3):
        add_evaluated_run(services, "p", answers(CLASSES), number=number)
    first = call("GET", "/projects/p/versions?limit=2")
    add_evaluated_run(services, "p", answers(CLASSES), number=3)
    second = call("GET", f"/projects/p/versions?limit=2&after={first['next']}")
    assert [version["version"] for version in first["items"] + second["items"]] == [3, 2, 1]
    assert call("GET", "/projects")["items"][0]["pending"] == [4, 3, 2, 1]


def test_a_decision_keeps_who_signed_it_and_why(call, services):
    add_evaluated_run(services, "p", answers(CLASSES))
    call("POST", "/projects/p/versions/1/approve", {"comment": "Good\non <b>"})
    version = call("GET", "/projects/p/versions/1")
    assert (version["approval"], version["serving"]["releasing"]) == ("approved", 1)
    assert (version["decision"]["by"], version["decision"]["comment"]) == (CALLER, "Good\non <b>")
    call("POST", "/projects/p/versions/1/reject")
    assert [d["approval"] for d in call("GET", "/projects/p/decisions")["items"]] == ["rejected", "approved"]


def test_a_run_is_retried_cancelled_or_registered_anyway(call, services):
    failed = add_run(services, "p")
    assert call("POST", f"/runs/{failed.id}/retry")["status"] == "running"
    assert call("POST", f"/runs/{failed.id}/cancel")["reasons"] == [f"{CALLER} cancelled it."]
    declined = add_run(services, "p", 1, "declined")
    override = call("POST", f"/runs/{declined.id}/register", {"reason": "Hard classes"})["override"]
    assert (override["by"], override["reason"]) == (CALLER, "Hard classes")


def test_refusals_have_the_right_status_and_say_what_is_wrong(call, services):
    run = add_evaluated_run(services, "p", answers(CLASSES)).id
    photo = base64.b64encode(bytes(MAX_PHOTO_BYTES + 1)).decode()
    for method, address, body, status, words in [
        ("GET", "/nothing", None, 404, "no /nothing"),
        ("GET", "/projects//p", None, 404, "no /projects//p"),
        ("POST", "/projects", None, 405, "POST"),
        ("GET", "/projects/q", None, 404, "The projects are: p"),
        ("GET", "/projects/P!/runs", None, 400, "cannot be a project's name"),
        ("GET", "/projects/p/runs?limit=101", None, 400, "limit: Input should be less than or equal to 100"),
        ("GET", "/projects/p/runs?after=x", None, 400, "after cannot be 'x'"),
        ("GET", "/projects/p/versions?after=-1", None, 400, "after cannot be '-1'"),
        ("GET", "/projects/p/versions?page=2", None, 400, "page: Extra inputs"),
        ("GET", "/projects/p/versions/one", None, 400, "not a version's number"),
        ("POST", "/projects/p/versions/2/approve", None, 404, "The newest is 1"),
        ("POST", "/projects/p/versions/1/approve", "{", 400, "The body: Invalid JSON"),
        ("POST", "/projects/p/versions/1/approve", {"by": "another"}, 400, "by: Extra inputs"),
        ("POST", "/projects/p/versions/1/approve", {"comment": "x" * 1025}, 400, "at most 1024"),
        ("POST", "/projects/p/predict", {"image": "%%"}, 400, "base64"),
        ("POST", "/projects/p/predict", {"image": photo}, 400, f"at most {MAX_PHOTO_BYTES} bytes"),
        ("POST", "/projects/p/predict", {"image": "AAAA"}, 409, "No version of p is live"),
        ("GET", "/runs/p", None, 400, "not a run's id"),
        ("GET", "/runs/p-0123456789/report", None, 404, "There is no run"),
        ("GET", f"/runs/{run}/logs/bake", None, 404, "The steps are plan"),
        ("GET", f"/runs/{run}/images?set=all", None, 400, "set: Input should be"),
        ("POST", f"/runs/{run}/retry", None, 409, "only a failed or cancelled run"),
        ("POST", f"/runs/{run}/register", {"reason": " "}, 400, "Give the reason"),
    ]:
        assert words in call(method, address, body, status)["Message"], address
    assert call("GET", "/projects/p/versions/1")["approval"] == "pending"


@pytest.mark.parametrize("status", ["running", "failed"])
def test_a_run_that_left_nothing_still_has_a_report(call, services, status):
    run = add_run(services, "p", status=status).id
    report = call("GET", f"/runs/{run}/report")
    assert (report["scores"], report["lineage"], report["data"]["images"]) == (None, None, 0)
    assert call("GET", f"/runs/{run}/images")["total"] == 0
    assert call("GET", f"/runs/{run}/training")["epochs"] == []
