"""The console's pages for each task, without a browser."""

import html
import json
import re

import pytest

from nestling.core.tasks import DEFAULT_TASK, TASK_NAMES
from nestling.pipeline.dataset.corrections import standing_edits
from nestling.reports import rendering
from tests.api.conftest import console_over
from tests.api.records import add_evaluated_run, answers
from tests.api.tagged import add_tagged_run
from tests.api.test_tags import MEETING

RUNS = {
    "single-label": lambda services: add_evaluated_run(services, "p", answers("abc")),
    "multi-label": lambda services: add_tagged_run(
        services, "p", MEETING, overrides={"gate": {"allow_lost_classes": True}}
    ),
}


def crawl(console, start):
    """Every page that `start` leads to. One image is opened, which these runs have no model to explain."""
    pages, waiting = {}, [start]
    while waiting:
        address = waiting.pop()
        kind = re.sub(r"uri=.*", "", address)
        if kind not in pages and not re.search("^/static|/explanation", address):
            response = console.get(address)
            assert response.status_code == 200, (address, response.text)
            pages[kind] = response.text
            waiting += map(html.unescape, re.findall(r'href="(/[^"]*)"', response.text))
    return pages


def test_every_task_has_the_same_parts():
    parts_of = rendering.environment().globals["parts_of"]
    names = {task: {name for name in vars(parts_of(task)) if not name.startswith("_")} for task in TASK_NAMES}
    assert "answer_facts" in names[DEFAULT_TASK]
    assert names == dict.fromkeys(TASK_NAMES, names[DEFAULT_TASK])


@pytest.mark.parametrize(
    ("task", "heading", "label"),
    [("single-label", "Confusion matrix", "Label"), ("multi-label", "Misses and false alarms", "Tags")],
)
def test_a_runs_pages_show_its_tasks_evidence_and_relabel_an_image(services, call, task, heading, label):
    run, console = RUNS[task](services).id, console_over(call, services.clients)
    pages = crawl(console, f"/runs/{run}")
    for address, page in pages.items():
        assert not re.findall(r"`|(?<![\d,.])1 (?:images|classes|tags|labels|rows|objects)", page), address
    assert heading in pages[f"/runs/{run}"]
    assert f"<dt>{label}</dt>" in pages[f"/runs/{run}/images?set=mistakes&limit=10"]
    assert 'name="labels"' in pages[f"/runs/{run}/labels/suspects"]
    assert 'alt="An image labelled ' in pages[f"/runs/{run}/image?"]

    image = call("GET", f"/runs/{run}/images?label=a&limit=1")["items"][0]["uri"]
    form = {"drafts": json.dumps({image: {"labels": ["b"]}})}
    started = services.runs.get(console.post(f"/runs/{run}/labels", data=form).location.rpartition("/")[2])
    assert started.id != run
    assert [(edit.uri, edit.labels) for edit in standing_edits(services, "p")] == [(image, ("b",))]


@pytest.mark.parametrize(
    ("task", "heading", "withheld"), [("single-label", "g <span", 0), ("multi-label", "g, a</h2>", 4)]
)
def test_a_prediction_lists_the_likeliest_classes_and_any_that_were_given(
    services, call, task, heading, withheld
):
    probabilities = {name: (place + 1) / 28 for place, name in enumerate("abcdefg")}
    prediction = {"label": "g", "labels": ["g", "a"], "confidence": 0.25, "unknown": False}
    answer = {"version": 1, "predictions": [prediction | {"probabilities": probabilities}]}
    template = console_over(call, services.clients).application.jinja_env.get_template(
        "console/prediction.html"
    )
    page = template.render(task=task, answer=answer, name="a.jpg", seen=None, explanation=None)
    assert f"<h2>{heading}" in page
    assert re.findall(r"<li.*?><span>(\w)", page) == list("gfedca" if withheld else "gfedc")
    assert page.count("under its threshold") == withheld
