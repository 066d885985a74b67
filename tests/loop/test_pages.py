"""The Traffic and Label pages, over the API's own handler."""

import json
import re
from html import unescape

import pytest

from tests.api.conftest import console_over
from tests.loop.conftest import ordinary


@pytest.fixture
def console(old, call):
    return console_over(call, old.clients)


def follow(console, page, words):
    (address,) = re.findall(rf'href="([^"]+)"[^>]*>{words}', page)
    return console.get(unescape(address)).text


def test_the_pages_say_how_to_begin_and_then_lead_from_drift_to_labels(console, project, send, tmp_path):
    assert "monitor.capture=" in console.get("/projects/old/traffic").text
    assert "nestling suggest" in console.get("/projects/old/label").text
    send(ordinary(range(500, 520), light=0.6))
    (reason,) = project.watch().reasons
    traffic = console.get("/projects/old/traffic").text
    assert reason in traffic
    assert follow(console, traffic, "See the images").count("<img") == 24
    assert follow(console, traffic, "Loading").count("<svg") == 3

    found = project.suggest(output=tmp_path, count=10)
    queue = follow(console, console.get("/projects/old/label").text, "Open the queue")
    pictures = re.findall(r'data-src="([^"]+)"', queue)
    assert (len(pictures), console.get(unescape(pictures[0])).mimetype) == (10, "image/jpeg")
    address, drawn = f"/projects/old/label/{found.id}", found.images[-1]
    assert console.post(address).status_code == 400
    saved = console.post(address, data={"drafts": json.dumps({drawn.uri: {"labels": ["<b>'new'"]}})})
    assert saved.location.startswith("/runs/old-")
    assert "<b>'new'" not in console.get(address).text
    assert "Version 1, on 1 image" in console.get("/projects/old/traffic").text
