"""Versions, and the runs behind them, that are deleted or damaged."""

import pytest

from nestling.aws.bucket import Bucket
from nestling.core.gate.regression import FormerBaselines
from nestling.core.storage.layout import RunKeys, S3Uri
from tests.simulation.programs import CLASSES

UNCOMPARED = "could not be compared with live version 1"


def test_version_1_of_a_group_that_was_made_again_serves_its_own_model(operator):
    operator.delete_group()
    run = operator.run(classes=CLASSES[1:])
    assert (run.version, operator.decide(1).status) == (1, "live")
    assert operator.ask(CLASSES[2]) == (1, CLASSES[2])


def test_a_verdict_is_not_reused_against_another_holder_of_the_live_number(operator):
    strict = {"gate": {"min_accuracy": 1.0, "max_shrink": 0.0}}
    assert operator.run(photos=3, **strict).status == "declined"
    operator.delete_group()
    live = operator.run(photos=6)
    operator.decide(1)
    again = operator.run(photos=3, **strict)
    assert (again.reused, again.baseline, again.baseline_run) == (None, 1, live.id)


def test_the_same_upload_gets_a_new_version_once_its_own_is_deleted(operator):
    (first,) = operator.runs
    operator.delete_version(1)
    run = operator.run(approval="automatic")
    assert (run.status, run.version, run.reused, run.trained_by) == ("registered", 2, None, first.id)
    assert f"{UNCOMPARED}, which has been deleted from the registry" in run.held[0]
    assert (operator.ask()[0], operator.told("was deleted from the registry, but it keeps serving")) == (1, 1)
    assert (operator.decide(2).status, operator.ask()[0]) == ("live", 2)


@pytest.mark.parametrize("lost", ["folder", "model", "dataset", "half the model"])
def test_a_run_that_cannot_meet_the_live_version_says_so_and_waits_for_a_person(operator, lost):
    (first,) = operator.runs
    keys, model = RunKeys(first.id), S3Uri.parse(first.model).key
    if lost == "half the model":
        operator.s3.write(model, operator.s3.read(model)[:300])
    else:
        operator.delete({"folder": keys.prefix, "model": model, "dataset": keys.dataset}[lost])
    run = operator.run(photos=6, approval="automatic")
    assert (run.status, operator.ask()[0]) == ("registered", 1)
    assert UNCOMPARED in run.held[0]
    assert run.reasons[0].startswith(run.held[0])
    assert (operator.decide(2).status, operator.ask()[0]) == ("live", 2)


def test_a_damaged_record_of_the_live_version_is_mended_and_compared_with(operator):
    operator.s3.write(RunKeys(operator.runs[0].id).record, b"{")
    run = operator.run(photos=6, approval="automatic")
    assert (run.held, operator.ask()[0]) == ([], 2)


def test_a_version_goes_back_without_its_run(operator):
    operator.run(photos=6, approval="automatic")
    operator.delete_run(operator.runs[0], for_good=True)
    operator.sweep()
    assert (operator.decide(2, "rejected").status, operator.ask()[0]) == ("live", 1)


def test_former_rivals_leave_out_deleted_versions_and_new_holders_of_their_numbers(operator):
    def rivals(run):
        return [
            each.version
            for each in operator.services.bucket.read(RunKeys(run.id).rivals, FormerBaselines).former
        ]

    operator.run(photos=6, approval="automatic")
    assert rivals(operator.run(photos=7)) == [1]
    operator.delete_group()
    assert [operator.run(photos=photos).version for photos in (8, 9)] == [1, 2]
    operator.decide(2)
    assert rivals(operator.run(photos=10)) == []


def test_a_model_is_trained_again_once_the_run_that_trained_it_is_deleted(operator):
    (first,) = operator.runs
    judged = operator.run(gate={"min_accuracy": 0.1})
    assert judged.trained_by == first.id
    operator.delete_run(first)
    release = operator.decide(judged.version)
    assert (release.status, operator.ask()[0]) == ("failed", 1)
    assert first.model in release.reasons[0]
    assert "`nestling run`" in release.reasons[0]
    again = operator.run(gate={"min_accuracy": 0.1})
    assert (again.reused, again.trained_by, operator.decide(again.version).status) == (None, None, "live")


def test_two_first_writers_of_a_history_raise_no_alarm(operator, monkeypatch):
    projects, last_sound = operator.services.projects, Bucket.last_sound

    def overtaken(bucket, key, kind):
        monkeypatch.undo()
        projects.update_history("new", lambda history: history.told.append("first"))
        return last_sound(bucket, key, kind)

    monkeypatch.setattr(Bucket, "last_sound", overtaken)
    history = operator.do(lambda: projects.update_history("new", lambda each: each.told.append("second")))
    assert (history.told, operator.told("was missing or damaged")) == (["first", "second"], 0)
