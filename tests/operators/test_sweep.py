"""What the sweep mends, and what it can only report."""

from nestling.core.storage.layout import RunKeys
from tests.operators.conftest import KEYS, PROJECT


def test_a_run_whose_folder_is_deleted_is_gone_once(operator):
    first, second = operator.runs[0], operator.run(photos=6)
    operator.delete_run(second)
    assert [operator.sweep().deleted, operator.sweep().deleted] == [[second.id], []]
    operator.world.table.items.clear()
    assert operator.sweep().started == []
    assert [run.id for run in operator.runs] == [first.id]


def test_a_damaged_record_comes_back_from_its_copy(operator):
    (run,) = operator.runs
    operator.s3.write(RunKeys(run.id).record, b"{")
    assert operator.sweep().troubles == []
    assert b'"registered"' in operator.s3.read(RunKeys(run.id).record)
    assert operator.told("run.json was missing or damaged") == 1


def test_a_record_with_no_sound_copy_is_reported_once_and_releases_go_on(operator):
    key = RunKeys(operator.runs[0].id).record
    operator.run(photos=6)
    operator.delete(key, for_good=True)
    operator.s3.write(key, b"{")
    operator.world.table.items.clear()
    operator.world.faults.set("drop an event", 0)
    operator.decide(2)
    assert operator.ask()[0] == 1
    (trouble,) = operator.sweep().troubles
    assert f"{key} is damaged" in trouble
    assert (operator.ask()[0], len(operator.runs)) == (2, 1)
    operator.sweep()
    assert operator.told(trouble) == 1


def test_an_endpoint_that_nobody_stopped_is_put_back(operator):
    operator.sagemaker("delete_endpoint", EndpointName=operator.services.endpoints.name(PROJECT))
    operator.sweep()
    operator.sweep()
    assert (operator.ask()[0], operator.told("has been deleted. Version 1 is being put back")) == (1, 1)


def test_a_deleted_history_comes_back_with_no_new_release(operator):
    before = operator.history
    operator.delete(KEYS.history)
    operator.sweep()
    assert (operator.history, operator.told("history.json was missing or damaged")) == (before, 1)


def test_a_live_artifact_that_is_deleted_is_built_again(operator):
    operator.delete(KEYS.releases)
    operator.sweep()
    assert operator.s3.read(operator.history.live.artifact)
    assert operator.ask()[0] == 1


def test_a_history_with_no_sound_version_starts_again_from_the_registry(operator):
    operator.run(photos=6, approval="automatic")
    operator.delete(KEYS.history, for_good=True)
    operator.sweep()
    assert [(release.number, release.status) for release in operator.history.releases] == [(3, "live")]
    assert (operator.ask()[0], operator.told("it starts again from the registry")) == (2, 1)


def test_a_release_goes_on_without_the_live_config_and_its_own_serving_code(operator):
    operator.run(photos=6)
    operator.sagemaker("delete_endpoint_config", EndpointConfigName=operator.history.live.config)
    operator.delete("code/")
    assert (operator.decide(2).status, operator.ask()[0]) == ("live", 2)
