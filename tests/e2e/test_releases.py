"""Good and bad releases, on the real local stack. Run with -s to see the figures."""

import itertools

import onnx
import pytest

from nestling.core.models.neo import CompilerInput
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.local import control
from tests.e2e.laptop import eventually
from tests.e2e.releasing import add_versions, rotate_classes, settled, spoil, subscribe, tamper, traffic

UNCOMPILED = {"target": "none"}
# Known images are sent under another content type, so this passes its smoke test and fails under traffic.
FAIL_ON_PNG = b"""
sound = transform_fn

def transform_fn(model, body, content_type, accept):
    assert content_type != "image/png"
    return sound(model, body, content_type, accept)
"""


def decide(laptop, verb, number, project, status=0):
    return laptop(verb, number, "--project", project, status=status)


def test_no_request_fails_through_a_good_release_a_rejection_and_two_broken_releases(laptop, shapes, trained):
    add_versions(laptop, "steady", trained, 2, endpoint={"instances": 2, "bake_seconds": 3})
    news = subscribe(laptop, "steady")
    decide(laptop, "approve", 1, "steady")
    with traffic(laptop, "steady", shapes / "circle" / "0.png") as seen:
        (good,) = decide(laptop, "approve", 2, "steady")["releases"]

        back = decide(laptop, "reject", 2, "steady")
        assert back["live"] == 1
        assert [job for step in back["releases"][0]["steps"] for job in step["jobs"]] == []

        returned = len(seen) + 1  # One request may have been under way.
        spoil(laptop, "steady", good["artifact"], rotate_classes)
        wrong = decide(laptop, "approve", 2, "steady", status=1)
        assert (wrong["live"], wrong["releases"][0]["status"]) == (1, "failed")
        assert "for a known image" in wrong["reasons"][1]

        spoil(laptop, "steady", good["artifact"], lambda files: {"compiled.onnx": b"no graph"})
        broken = decide(laptop, "approve", 2, "steady", status=1)
        assert (broken["live"], broken["releases"][0]["status"]) == (1, "failed")
        assert "did not start on its smoke-test endpoint" in broken["reasons"][1]

        stranded = decide(laptop, "reject", 1, "steady")
        assert stranded["live"] == 1
        assert "keeps serving" in stranded["reasons"][0]
    print(f"\n{len(seen)} requests, {sum(isinstance(answer, Exception) for answer in seen)} failed")
    assert (set(seen), set(seen[returned:])) == ({1, 2}, {1})
    assert [version for version, _ in itertools.groupby(seen)][:4] == [1, 2, 1, 2]  # The canary shared them.
    assert news() == ["live"] * 3 + ["release failed"] * 2 + ["still serving"]
    serving = laptop.services.endpoints.state("steady").config
    assert laptop.services.endpoints.configs("steady") == {serving}
    # Verify is a .sync task, so its tag and its managed rule were checked against the role.
    assert {"sagemaker:AddTags", "events:PutRule", "iam:PassRole"} <= {
        c.action for c in control.calls(laptop.home)
    }
    assert laptop.denied() == []
    laptop("destroy", "--project", "steady", "--yes")


def test_the_original_ships_when_the_compiled_model_disagrees_or_compiling_fails(laptop, shapes, trained):
    add_versions(laptop, "fallback", trained, 2)
    key = laptop.services.bucket.read(RunKeys(trained["id"]).compiler_input, CompilerInput).graph
    intact = laptop.services.bucket.get(key)
    try:
        tamper(laptop, laptop.services.bucket.uri(key), negate_weights)
        disagreed = decide(laptop, "approve", 1, "fallback")
    finally:
        laptop.services.bucket.put(key, intact)
    assert (disagreed["live"], disagreed["compiler"]) == (1, None)
    assert "disagrees with the original" in disagreed["reasons"][1]
    answer = laptop("predict", shapes / "stripes" / "0.png", "--project", "fallback")
    assert (answer["compiler"], answer["predictions"][0]["label"]) == (None, "stripes")

    laptop("settings", "set", "--project", "fallback", "release.target=ml_inf1")
    refused = decide(laptop, "approve", 2, "fallback")
    assert (refused["live"], refused["compiler"]) == (2, None)
    assert refused["reasons"][1].startswith("Compilation failed, so the original ships.")
    laptop("destroy", "--project", "fallback", "--yes")


def negate_weights(files):
    model = onnx.load_from_string(files["model.onnx"])
    tensor = max(model.graph.initializer, key=lambda each: len(each.raw_data))
    tensor.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(tensor), tensor.name))
    return {"model.onnx": model.SerializeToString()}


@pytest.mark.long
@pytest.mark.ci
def test_quick_decisions_end_on_the_last_approved_and_a_stopped_endpoint_stays_stopped(
    laptop, shapes, trained
):
    endpoint = {"max_instances": 3, "max_unknown_rate": 0.5}
    arns = add_versions(laptop, "busy", trained, 3, release=UNCOMPILED, endpoint=endpoint)
    sagemaker, image = laptop.clients["sagemaker"], shapes / "circle" / "0.png"
    for number, status in [(3, "Approved"), (1, "Approved"), (2, "Approved"), (2, "Rejected")]:
        sagemaker.update_model_package(ModelPackageArn=arns[number - 1], ModelApprovalStatus=status)
    sagemaker.update_model_package(ModelPackageArn=arns[2], CustomerMetadataProperties={"note": "hello"})
    eventually(lambda: len(laptop.services.projects.history("busy").timeline()) == 4)
    assert settled(laptop, "busy").live.version == 1
    assert laptop("predict", image, "--project", "busy")["version"] == 1

    preview = laptop("destroy", "--project", "busy")
    kinds = {resource["kind"] for resource in preview["resources"]}
    assert (preview["removed"], kinds) == (
        False,
        {"endpoint", "scaling target", "alarm", "endpoint config and model"},
    )

    assert laptop("endpoint", "--stop", "--project", "busy")["state"] == "Stopped"
    assert decide(laptop, "approve", 3, "busy")["live"] is None
    laptop.sweep()
    assert "--start" in laptop("predict", image, "--project", "busy", status=2)["error"]

    laptop(
        "settings",
        "set",
        "--project",
        "busy",
        "endpoint.max_instances=0",
        "endpoint.serverless_memory_mb=2048",
    )
    assert laptop("endpoint", "--start", "--project", "busy")["live"] == 3
    assert (
        "ServerlessConfig"
        in sagemaker.describe_endpoint_config(
            EndpointConfigName=laptop.services.endpoints.state("busy").config
        )["ProductionVariants"][0]
    )

    assert "model package group" in {
        r["kind"] for r in laptop("destroy", "--project", "busy", "--yes")["remaining"]
    }
    assert laptop("destroy", "--project", "busy")["resources"] == []
    assert laptop.denied() == []


@pytest.mark.long
@pytest.mark.ci
def test_server_errors_trip_the_alarm_and_are_reported_as_a_rollback(laptop, shapes, trained):
    add_versions(laptop, "alarmed", trained, 2, release=UNCOMPILED, endpoint={"bake_seconds": 8})
    decide(laptop, "approve", 2, "alarmed")
    decide(laptop, "approve", 1, "alarmed")
    config = laptop.services.endpoints.state("alarmed").config
    code = laptop.clients["sagemaker"].describe_model(ModelName=config)["PrimaryContainer"]["Environment"][
        "SAGEMAKER_SUBMIT_DIRECTORY"
    ]
    intact = laptop.services.bucket.get(S3Uri.parse(code).key)
    try:
        tamper(laptop, code, lambda files: {"inference.py": files["inference.py"] + FAIL_ON_PNG})
        with traffic(laptop, "alarmed", shapes / "circle" / "0.png"):
            result = decide(laptop, "approve", 2, "alarmed", status=1)
    finally:
        laptop.services.bucket.put(S3Uri.parse(code).key, intact)
    assert (result["live"], result["releases"][0]["status"]) == (1, "rolled back")
    assert result["reasons"][1].startswith("SageMaker rolled the endpoint back")
    assert laptop.services.endpoints.state("alarmed").config == config
    laptop("destroy", "--project", "alarmed", "--yes")


@pytest.mark.long
@pytest.mark.ci
def test_a_first_release_that_answers_wrongly_leaves_no_endpoint(laptop, trained):
    add_versions(laptop, "lonely", trained, 1, release=UNCOMPILED)
    artifact = decide(laptop, "approve", 1, "lonely")["releases"][0]["artifact"]
    laptop("endpoint", "--stop", "--project", "lonely")
    spoil(laptop, "lonely", artifact, rotate_classes)
    result = laptop("endpoint", "--start", "--project", "lonely", status=1)
    assert (result["live"], result["state"]) == (None, "NotDeployed")


@pytest.mark.long
def test_a_failed_release_does_not_bring_back_a_stopped_rejected_version(laptop, trained):
    add_versions(laptop, "haunted", trained, 2, release=UNCOMPILED)
    artifact = decide(laptop, "approve", 2, "haunted")["releases"][0]["artifact"]
    decide(laptop, "approve", 1, "haunted")
    laptop("endpoint", "--stop", "--project", "haunted")
    decide(laptop, "reject", 1, "haunted")
    spoil(laptop, "haunted", artifact, rotate_classes)
    assert laptop("endpoint", "--start", "--project", "haunted", status=1)["state"] == "NotDeployed"


@pytest.mark.long
@pytest.mark.ci
def test_a_version_rejected_during_its_deployment_does_not_stay(laptop, trained):
    arns = add_versions(laptop, "regret", trained, 2, release=UNCOMPILED, endpoint={"bake_seconds": 5})
    decide(laptop, "approve", 1, "regret")
    laptop("approve", 2, "--project", "regret", "--no-wait")
    eventually(lambda: laptop.services.endpoints.state("regret").status == "Updating")
    laptop.clients["sagemaker"].update_model_package(ModelPackageArn=arns[1], ModelApprovalStatus="Rejected")
    history = settled(laptop, "regret")
    assert [release.status for release in history.releases] == ["live", "superseded"]
    assert "failed" not in [step.status for step in history.releases[1].steps]
    assert "lost its approval" in history.releases[1].reasons[0]
    assert laptop.services.endpoints.state("regret").config == history.live.config
    laptop("destroy", "--project", "regret", "--yes")


@pytest.mark.long
def test_the_sweep_replaces_a_failed_config_that_could_not_be_undone(laptop, shapes, trained):
    add_versions(laptop, "stuck", trained, 2, release=UNCOMPILED)
    for number in (1, 2):
        decide(laptop, "approve", number, "stuck")
    laptop.services.projects.update_history("stuck", lambda history: history.releases[-1].finish("failed"))
    assert [version["live"] for version in laptop("versions", "--project", "stuck")] == [False, False]
    laptop.sweep()
    settled(laptop, "stuck")
    assert laptop("predict", shapes / "circle" / "0.png", "--project", "stuck")["version"] == 1
    laptop("destroy", "--project", "stuck", "--yes")
