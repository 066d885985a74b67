"""Corrections, followed through the real Plan step to the rows that the next run would train on."""

import pytest

from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset.submit import upload_manifest
from nestling.pipeline.train import control
from nestling.pipeline.train.plan import make_plan

CUMULATIVE = {"dataset": {"mode": "cumulative"}}


def planned(services, run_id):
    """The run's plan, and its rows by file name."""
    (plan, _), keys = make_plan(services, services.runs.get(run_id)), RunKeys(run_id)
    summary = DatasetSummary(digest="", classes=["a", "b"], splits={}, class_counts={}, backbone_key="")
    services.bucket.write(keys.summary, summary)
    return plan, {row.uri.rpartition("/")[2]: row for row in services.bucket.read_lines(keys.rows, Row)}


@pytest.fixture
def start(services):
    def start(name, numbers, overrides, copies=()):
        """Even images are of class a, and odd ones of b. A copy has the bytes of image 0."""
        examples = []
        for line, number in enumerate([*numbers, *copies], start=1):
            services.bucket.put(f"images/{number}", str(0 if number in copies else number).encode())
            uri = services.bucket.uri(f"images/{number}")
            examples.append(Example(uri, "ab"[number % 2], line * 2, f"g{number}", "train"))
        upload = upload_manifest(services.bucket, "p", name, examples, overrides)
        run = control.on_object(services, upload.key, upload.version_id)
        return run, planned(services, run.id)[1]

    return start


def test_only_the_corrected_rows_change_and_the_original_stays(call, services, start):
    run, before = start("first", range(30), {"gate": {"min_accuracy": 0.5}})
    original = services.bucket.get(run.manifest.key)
    corrections = [{"uri": before["2"].uri, "label": "b"}, {"uri": before["3"].uri, "drop": True}]
    started = call("POST", f"/runs/{run.id}/corrections", {"corrections": corrections})

    plan, after = planned(services, started["id"])
    assert (started["status"], plan.settings.gate.min_accuracy) == ("running", 0.5)
    expected = {name: (r.label, r.line, r.group, r.split, True) for name, r in before.items() if name != "3"}
    expected["2"] = ("b", 6, "g2", "train", True)
    assert {name: (r.label, r.line, r.group, r.split, r.confirmed) for name, r in after.items()} == expected
    assert services.bucket.get(run.manifest.key) == original
    assert len(list(services.bucket.versions(run.manifest.key))) == 1


def test_a_copy_under_another_name_is_corrected_too(call, services, start):
    run, before = start("first", range(30), {}, copies=[100])
    started = call(
        "POST", f"/runs/{run.id}/corrections", {"corrections": [{"uri": before["0"].uri, "drop": True}]}
    )
    assert before.keys() - planned(services, started["id"])[1].keys() == {"0", "100"}


def test_in_cumulative_mode_corrections_to_earlier_manifests_outlast_later_uploads(call, services, start):
    start("a-first", range(30), CUMULATIVE)
    run, before = start("b-second", range(30, 34), CUMULATIVE)
    corrections = [{"uri": before[name].uri, "drop": True} for name in ("3", "31")]
    corrections.append({"uri": before["2"].uri, "label": "b"})
    started = call("POST", f"/runs/{run.id}/corrections", {"corrections": corrections})

    for after in (planned(services, started["id"])[1], start("d-later", [40], CUMULATIVE)[1]):
        assert before.keys() - after.keys() == {"3", "31"}
        assert after["2"].label == "b"
    assert "3" not in start("e-again", [3], CUMULATIVE)[1]


def test_a_bad_correction_writes_nothing(call, services, start):
    run, rows = start("first", range(30), {})
    uri = rows["0"].uri
    for corrections, words in [
        ([], "at least 1 item"),
        ([{"uri": uri}], "corrections.0: give either a label or drop"),
        ([{"uri": uri, "label": "b", "drop": True}], "give either a label or drop"),
        ([{"uri": "s3://other/0", "drop": True}], "not one of the run's images"),
        ([{"uri": uri, "label": "c"}], "not one of the run's classes"),
        ([{"uri": uri, "label": "b"}, {"uri": uri, "drop": True}], "two different ways"),
        ([{"uri": row.uri, "drop": True} for row in rows.values()], "drop every image"),
    ]:
        assert (
            words in call("POST", f"/runs/{run.id}/corrections", {"corrections": corrections}, 400)["Message"]
        )
    assert list(services.bucket.keys("manifests/")) == [run.manifest.key]
