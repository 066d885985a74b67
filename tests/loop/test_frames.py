"""`watch SOURCE`, through the real job, on versions that the first release trained."""

import base64
import hashlib

import pytest

from nestling import InputError
from nestling.aws.object_versions import erase, list_versions
from nestling.core.history import History
from nestling.core.storage.layout import ProjectKeys
from nestling.core.traffic.keys import traffic
from nestling.pipeline.erasure.survey import read_version
from nestling.pipeline.watch import frames
from tests.api.conftest import console_over
from tests.loop.conftest import ordinary
from tests.loop.test_pages import follow
from tests.remains import remains


def written(folder, photos):
    for number, photo in enumerate(photos):
        (path := folder / f"line {number % 2}" / f"frame-{number:02}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(photo)
    return folder


def uploaded(services, photos):
    for number, photo in enumerate(photos):
        services.bucket.put(f"devices/{number}.png", photo)
    return services.bucket.uri("devices")


def stored(services):
    versions = list_versions(services.clients, services.bucket.name, traffic("old"))
    return [(each.key, read_version(services.bucket, each)) for each in versions if not each.marker]


def test_a_folder_is_checked_once_against_a_version_that_was_never_live(
    project, old, told, jobs, call, tmp_path
):
    old.bucket.write(ProjectKeys("old").history, History())
    photos = ordinary(range(500, 518), light=0.6)
    folder = written(tmp_path / "<monday>", [*photos, b"no image"])
    with pytest.raises(InputError, match="Name one with --version"):
        project.watch(folder)
    with pytest.raises(InputError, match="name a source too"):
        project.watch(version=2)
    few = project.watch(folder / "line 0", version=2)
    assert (few.checked, few.images, jobs) == (False, 28, [])

    found = project.watch(folder, version=2)
    assert (found.version, found.source, found.images, found.unreadable) == (2, "<monday>", 54, 1)
    assert [each.kind for each in found.findings] == ["brightness"]
    assert project.watch(folder, version=2) == found
    assert (len(jobs), ["<monday>" in message for message in told]) == (1, [True])
    assert not {data for _, data in stored(old)} & set(photos)

    console = console_over(call, old.clients)
    page = console.get("/projects/old/traffic").text
    assert (page.count("&lt;monday&gt;"), found.reasons[0] in page, "old checks" in page) == (1, True, False)
    assert "line 1/frame-" in follow(console, page, "See the images")
    assert follow(console, page, "Loading").count("<svg") == 2
    assert project.suggest(folder / "line 0", output=tmp_path / "next", count=5, version=2).version == 2


@pytest.mark.ci
def test_a_prefix_is_sampled_and_checked_apart_from_the_captures(project, old, send, told, call, monkeypatch):
    monkeypatch.setattr(frames, "WINDOW_SIZE", 50)
    send(ordinary(range(600, 617), light=0.6))
    assert project.watch().drifted
    found = project.watch(prefix := uploaded(old, ordinary(range(500, 518))))
    assert (found.version, found.images, found.drifted) == (1, 50, False)
    check, _ = call("GET", "/projects/old/checks")["items"]
    assert (check["source"], check["captured"]) == (prefix, 54)
    send(ordinary(range(700, 717), light=0.6))
    assert (project.watch().images, len(told)) == (51, 1)  # The captures' drift has gone on, and is no news.


@pytest.mark.ci
def test_an_erasure_takes_frames_from_a_check_and_from_one_that_failed(project, old, call, tmp_path):
    *photos, local = ordinary(range(500, 517))
    project.watch(prefix := uploaded(old, photos))
    folder = written(tmp_path / "frames", [local, *(b"cut short %d" % number for number in range(50))])
    with pytest.raises(SystemExit, match="50 of 51 frames cannot be read"):
        project.watch(folder)
    (check,) = call("GET", "/projects/old/checks")["items"]
    first = call("GET", f"/projects/old/checks/{check['id']}/images")["items"][0]
    needles = {
        "name": b"devices/0.png",
        "id": b'"0.png"',
        "thumbnail": base64.b64decode(first["thumbnail"]),
        "hash": hashlib.sha256(photos[0]).hexdigest().encode(),
        "local name": b"frame-00.png",
        "local bytes": local,
    }
    assert {name for names in remains(stored(old), needles).values() for name in names} == set(needles)

    # On moto the frozen manifests have new version ids, so an erasure would wait for their runs.
    erase(old.clients, old.bucket.name, list_versions(old.clients, old.bucket.name, "manifests/"))
    project.erase([f"{prefix}/0.png", folder / "line 0/frame-00.png"], yes=True)
    assert remains(stored(old), needles) == {}
    assert project.watch(prefix).checked is False  # It leaves 49.
