"""`watch` and the schedule, through the real job, on a version that the first release trained."""

from datetime import timedelta

import pytest

from functions import watch
from nestling import InputError
from nestling.core.storage.documents import now
from nestling.core.storage.layout import S3Uri
from nestling.core.traffic.documents import TrafficJobSpec
from nestling.core.traffic.keys import CheckKeys
from nestling.local.monitoring import embedded_readings
from nestling.pipeline.watch import captures, checks
from tests.loop.conftest import ordinary
from tests.pipeline.conftest import CONTEXT, sample


def on_schedule():
    return watch.handler(sample("watch"), CONTEXT)["started"]


def test_drift_is_explained_and_told_once_and_each_image_is_checked_once(
    project, old, send, told, jobs, call
):
    with pytest.raises(InputError, match=r"captures nothing.*monitor\.capture"):
        project.watch()
    send([*ordinary(range(500, 510)), b"no image"])
    assert (project.watch().checked, jobs) == (False, [])

    send(ordinary(range(510, 520)))
    found = project.watch()
    assert (found.images, found.drifted, list(found.classes.values())) == (60, False, [20] * 3)
    assert (project.watch().images, project.watch().last.images, told) == (0, 60, [])

    for seeds in (range(600, 620), range(700, 720)):
        send(ordinary(seeds, light=2 / 3))
        found = project.watch()
        assert [(each.kind, round(each.size, 1)) for each in found.findings] == [("brightness", 0.7)]
    (message,) = told
    assert "darker" in found.reasons[0]
    assert "darker" in message
    assert "examples.jpg" in message
    assert old.bucket.get(S3Uri.parse(found.examples).key).startswith(b"\xff\xd8")

    listed = call("GET", "/projects/old/checks")["items"]
    assert [check["drifted"] for check in listed] == [True, True, False]
    images = f"/projects/old/checks/{listed[0]['id']}/images"
    assert call("GET", f"{images}?finding=0")["reason"] == found.reasons[0]
    assert call("GET", f"{images}?label=red")["total"] == found.classes["red"]
    assert call("GET", f"{images}?marked=unknown")["total"] == found.unknown
    call("GET", f"{images}?finding=1", status=404)
    call("GET", "/projects/old/checks/nonsense/images", status=400)


def test_one_image_sent_again_and_again_counts_once(project, send):
    send(ordinary([500])[:1] * 60)
    found = project.watch()
    assert (found.images, found.drifted) == (60, False)


def test_the_schedule_waits_for_enough_and_checks_once_an_hour(project, old, send, told, monkeypatch, capsys):
    monkeypatch.setattr(checks, "FEWEST_ON_SCHEDULE", 60)
    send(ordinary(range(500, 519), light=0.5))
    assert on_schedule() == []
    send(ordinary([519], light=0.5))
    assert len(on_schedule()) == 1
    send(ordinary(range(600, 620)))
    assert (on_schedule(), len(told)) == ([], 1)
    monkeypatch.setattr(checks, "now", lambda: now() + checks.INTERVAL)
    assert len(on_schedule()) == 1
    logged = [each for line in capsys.readouterr().out.splitlines() for each in embedded_readings(line)]
    assert ("nestling/nestling", {"project": "old"}, {"drift": 1}, "Count") in logged


def test_an_interrupted_check_starts_again_if_its_version_is_no_longer_live(project, old, send):
    send(ordinary(range(500, 520)))
    keys = CheckKeys("old", checks._begin(old, "old", checks.FEWEST).id)
    spec, pending = old.bucket.read(keys.spec, TrafficJobSpec), checks.state_of(old, "old").pending
    pruned = spec.model_copy(update={"run": "old-0123456789", "version": 9})
    old.bucket.write(CheckKeys("old", stale := "0" * len(keys.id)).spec, pruned)
    checks._update(
        old, "old", lambda state: setattr(state, "pending", pending.model_copy(update={"id": stale}))
    )
    found = project.watch()
    assert (found.images, found.version) == (60, spec.version)


def test_captures_and_their_checks_expire(project, old, send, monkeypatch, call):
    send(ordinary(range(500, 520)))
    project.watch()
    monkeypatch.setattr(captures, "now", lambda: now() + timedelta(days=29))
    on_schedule()
    assert call("GET", "/projects/old/checks")["total"] == 1
    monkeypatch.setattr(captures, "now", lambda: now() + timedelta(days=31))
    on_schedule()
    assert {each.key for each in captures.stored_traffic(old, "old")} == {"traffic/old/watch.json"}
    assert call("GET", "/projects/old/checks")["total"] == 0
