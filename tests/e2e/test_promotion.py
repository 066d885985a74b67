"""A version promoted from one real local stack to another."""

import pytest

import nestling
from tests.e2e.laptop import Laptop, eventually
from tests.e2e.shapes import write_shapes

pytestmark = [pytest.mark.long, pytest.mark.ci]


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    stack = Laptop(tmp_path_factory.mktemp("other"))
    stack("settings", "set", "--project", "prod", "monitor.capture=1", "tracking.enabled=false")
    yield stack
    stack("down")


def test_it_answers_identically_there_and_is_explained_watched_and_shown(
    laptop, trained, live, other, tmp_path
):
    run = laptop("promote", 1, "--project", "shapes", "--to", "prod", "--to-stack", "nestling", env=other.env)
    assert (run["status"], run["version"], run["accuracy"]) == ("registered", 1, trained["accuracy"])
    assert run["promoted_from"] | {"run": trained["id"], "project": "shapes"} == run["promoted_from"]
    assert other("approve", 1, "--project", "prod")["live"] == 1

    photos = write_shapes(tmp_path / "new", range(500, 520))
    here, there = laptop("predict", photos, "-p", "shapes"), other("predict", photos, "-p", "prod")
    for ours, theirs in zip(here["predictions"], there["predictions"], strict=True):
        assert ours | {"id": None} == theirs | {"id": None}  # Each request has an id of its own.

    (explained,) = other("explain", photos / "circle" / "500.png", "-p", "prod", "-o", tmp_path / "why")[
        "explanations"
    ]
    assert explained["heatmap"]
    assert explained["similar"]
    assert eventually(lambda: other("watch", "-p", "prod")["images"] == 60, 120, pause=2)
    other("report", run["id"], "-o", tmp_path / "report.html")
    assert "Promoted from" in (tmp_path / "report.html").read_text()
    assert other.denied() == []

    source, target = nestling.connect(home=laptop.home).project("shapes"), nestling.connect(home=other.home)
    assert source.promote(1, "prod", to_stack=target).reused == run["id"]
