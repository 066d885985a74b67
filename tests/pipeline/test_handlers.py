"""Each function, fed its sample event."""

import json

import pytest

from functions import on_decision, on_manifest, release_steps, sweep, train_steps
from tests.pipeline.conftest import CONTEXT, sample
from tests.pipeline.uploads import executions, registered, upload


@pytest.fixture
def approved(services):
    """Version 1, approved in the registry, with its event still to come."""
    version = registered(services)
    services.registry.set_approval(version, "approved", "")
    return version


def first_step(services, run):
    """Plan, with the input that the trigger gave the execution."""
    arn = f"{services.stack.train_machine.replace(':stateMachine:', ':execution:')}:{run}-1"
    given = json.loads(services.clients["stepfunctions"].describe_execution(executionArn=arn)["input"])
    train_steps.handler(given | {"action": "plan"}, CONTEXT)
    return services.runs.get(run)


@pytest.mark.parametrize(
    ("key", "advice"),
    [("My Birds/labels.csv", "cannot be a project's name"), ("birds/labels.parquet", "cannot read Parquet")],
)
def test_an_upload_that_can_start_no_run_is_announced(services, key, advice):
    url = services.clients["sqs"].create_queue(QueueName="news")["QueueUrl"]
    queue = "arn:aws:sqs:us-east-1:123456789012:news"
    services.clients["sns"].subscribe(TopicArn=services.stack.topic, Protocol="sqs", Endpoint=queue)
    event = sample("on_manifest")
    event["detail"]["object"]["key"] = f"manifests/{key}"
    assert on_manifest.handler(event, CONTEXT) == {"run": None}
    assert advice in services.clients["sqs"].receive_message(QueueUrl=url)["Messages"][0]["Body"]


def test_an_upload_starts_one_run_however_often_its_event_comes(services):
    services.bucket.put("manifests/birds/week 9.manifest", b"")
    (run,) = {on_manifest.handler(sample("on_manifest"), CONTEXT)["run"] for _ in range(3)}
    assert executions(services, "train") == [f"{run}-1"]
    first_step(services, run)
    assert [listed.id for listed in services.runs.newest_first("birds")] == [run]


@pytest.mark.parametrize(("stored", "announced"), [("a b.csv", "a+b.csv"), ("a+b%20.csv", "a+b%20.csv")])
def test_a_key_is_found_whether_or_not_the_event_encodes_it(services, stored, announced):
    event = sample("on_manifest")
    version = services.bucket.put(f"manifests/birds/{stored}", b"")
    event["detail"]["object"] |= {"key": f"manifests/birds/{announced}", "version-id": version}
    assert first_step(services, on_manifest.handler(event, CONTEXT)["run"]).manifest.name == stored


@pytest.mark.parametrize(
    ("name", "runs"), [("s3_object_created", 1), ("s3_object_created_docs", 1), ("s3_object_deleted", 0)]
)
def test_a_published_event_starts_a_run_only_if_it_tells_of_a_new_manifest(services, shared_data, name, runs):
    event = json.loads((shared_data / "events" / f"{name}.json").read_bytes())
    for key in ("photos/birds/labels.csv", "manifests/birds/labels.csv"):
        assert executions(services, "train") == []
        event["detail"]["object"] |= {"key": key, "version-id": services.bucket.put(key, b"")}
        on_manifest.handler(event, CONTEXT)
    assert len(executions(services, "train")) == runs


def test_a_published_event_starts_a_release_only_for_this_stacks_group(services, approved, shared_data):
    event = json.loads((shared_data / "events" / "model_package_state_change.json").read_bytes())
    event["detail"] |= {"ModelPackageVersion": 1, "ModelApprovalStatus": "Approved"}
    for group, started in (("nestling-two-birds", []), ("nestling-birds", ["birds-r1-1"])):
        event["detail"]["ModelPackageGroupName"] = group
        on_decision.handler(event, CONTEXT)
        assert executions(services, "release") == started


def test_plan_leads_on_to_the_steps(services):
    event = sample("train_steps") | {"run": upload(services).id}
    assert train_steps.handler(event, CONTEXT)["next"] == "Advance"
    assert services.runs.get(event["run"]).step("plan").status == "done"


def test_an_approval_starts_one_release(services, approved):
    assert [on_decision.handler(sample("on_decision"), CONTEXT) for _ in range(2)] == [{"release": 1}] * 2
    assert executions(services, "release") == ["birds-r1-1"]
    assert services.projects.history("birds").standing()[1].comment == "The confusion matrix looks right."


def test_a_metadata_write_starts_nothing(services, approved):
    event = sample("on_decision")
    event["detail"]["UpdatedModelPackageFields"] = ["CustomerMetadataProperties"]
    assert on_decision.handler(event, CONTEXT) == {"release": None}


def test_an_event_that_lists_no_fields_is_still_acted_on(services, approved):
    event = sample("on_decision")
    del event["detail"]["UpdatedModelPackageFields"]
    assert on_decision.handler(event, CONTEXT) == {"release": 1}


@pytest.mark.parametrize("approval", ["pending", "rejected"])
def test_the_registry_is_believed_over_a_stale_event(services, approved, approval):
    services.registry.set_approval(approved, approval, "")
    assert on_decision.handler(sample("on_decision"), CONTEXT) == {"release": None}


def test_a_release_without_a_target_goes_straight_to_verify(services, approved):
    services.projects.change_settings("birds", {"release": {"target": "none"}})
    on_decision.handler(sample("on_decision"), CONTEXT)
    assert release_steps.handler(sample("release_steps"), CONTEXT)["next"] == "Advance"
    move = release_steps.handler(sample("release_steps") | {"action": "verify"}, CONTEXT)
    assert move["next"] == "Verify"
    assert move["request"]["AppSpecification"]["ImageUri"] == services.stack.serving_image


def test_a_version_rejected_before_its_release_acts_is_not_released(services, approved):
    on_decision.handler(sample("on_decision"), CONTEXT)
    services.registry.set_approval(approved, "rejected", "")
    assert release_steps.handler(sample("release_steps"), CONTEXT)["next"] == "Done"
    assert [release.status for release in services.projects.history("birds").releases] == ["superseded"]


def test_the_sweep_finds_an_upload_and_an_approval_whose_events_never_came(services, approved):
    services.bucket.put("manifests/birds/lost.csv", b"")
    swept = sweep.handler(sample("sweep"), CONTEXT)
    assert [services.runs.get(run).manifest.name for run in swept["started"]] == ["lost.csv"]
    assert swept["releasing"] == ["birds"]
    assert sweep.handler(sample("sweep"), CONTEXT)["started"] == []
