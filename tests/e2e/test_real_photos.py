"""The promises that only real photos can show. Run with -s to see the figures."""

import io
import json
import random

import pytest
from PIL import Image, ImageEnhance

from tests.e2e.laptop import eventually

pytestmark = [pytest.mark.long, pytest.mark.timeout(3000)]


@pytest.fixture(scope="module")
def birds(laptop, shared_data):
    return laptop.put_images(shared_data / "birds", "photos/birds")


@pytest.fixture(scope="module")
def beans(laptop, shared_data):
    return laptop.put_images(shared_data / "beans", "photos/beans")


@pytest.fixture(scope="module")
def first(laptop, birds):
    return laptop.ended(laptop.put_manifest("birds", birds))


@pytest.fixture(scope="module")
def served(laptop, first):
    """Version 1, approved through the registry alone."""
    sagemaker = laptop.clients["sagemaker"]
    arn = sagemaker.list_model_packages(ModelPackageGroupName="nestling-birds")["ModelPackageSummaryList"][-1]
    sagemaker.update_model_package(ModelPackageArn=arn["ModelPackageArn"], ModelApprovalStatus="Approved")
    eventually(lambda: laptop.services.projects.history("birds").live)


def fetch(laptop, uri):
    bucket, key = uri.removeprefix("s3://").split("/", 1)
    return laptop.clients["s3"].get_object(Bucket=bucket, Key=key)["Body"].read()


def invoke(laptop, uri):
    response = laptop.clients["sagemaker-runtime"].invoke_endpoint(
        EndpointName="nestling-birds", ContentType="image/jpeg", Body=fetch(laptop, uri)
    )
    return json.load(response["Body"])


def registered_accuracy(laptop, project):
    sagemaker = laptop.clients["sagemaker"]
    summary = sagemaker.list_model_packages(ModelPackageGroupName=f"nestling-{project}")
    package = sagemaker.describe_model_package(
        ModelPackageName=summary["ModelPackageSummaryList"][-1]["ModelPackageArn"]
    )
    report = json.loads(fetch(laptop, package["ModelMetrics"]["ModelQuality"]["Statistics"]["S3Uri"]))
    accuracy = report["multiclass_classification_metrics"]["accuracy"]
    print(f"\n{project}: {accuracy} on {report['test_images']} test images")
    return accuracy["value"]


def test_birds_are_registered_with_their_accuracy(laptop, first):
    assert registered_accuracy(laptop, "birds") >= 0.87


def test_beans_are_a_second_project_on_the_same_stack(laptop, beans):
    laptop.ended(laptop.put_manifest("beans", beans))
    assert registered_accuracy(laptop, "beans") >= 0.89


def test_the_compiled_model_names_its_test_birds_and_finds_them_familiar(laptop, birds, first, served):
    splits = laptop.splits(first.id)
    answers = [(invoke(laptop, uri), label) for uri, label in birds if splits.get(uri) == "test"]
    right = sum(answer["predictions"][0]["label"] == label for answer, label in answers) / len(answers)
    unknown = sum(answer["predictions"][0]["unknown"] for answer, _ in answers) / len(answers)
    print(f"\nthrough the endpoint: {right:.1%} right and {unknown:.1%} unknown of {len(answers)}")
    print(laptop.services.projects.history("birds").live.verification)
    assert {(answer["version"], "int8" in answer["compiler"]) for answer, _ in answers} == {(1, False)}
    assert right == pytest.approx(first.accuracy)
    assert right >= 0.87
    assert unknown <= 0.07


def test_bean_leaves_are_unknown_to_the_birds_model(laptop, beans, served):
    sample = random.Random(0).sample(beans, 200)
    unknown = sum(invoke(laptop, uri)["predictions"][0]["unknown"] for uri, _ in sample) / len(sample)
    print(f"\nbean leaves marked unknown: {unknown:.1%} of {len(sample)}")
    assert unknown >= 0.95


def test_shuffled_labels_are_declined(laptop, birds):
    labels = random.Random(0).sample([label for _, label in birds], len(birds))
    run = laptop.ended(laptop.put_manifest("shuffled", zip([uri for uri, _ in birds], labels, strict=True)))
    print(f"\n{run.reasons}")
    assert run.status == "declined"
    assert "below gate.min_accuracy" in run.reasons[0]
    assert laptop("versions", "--project", "shuffled") == []


def test_the_audit_finds_flipped_labels(laptop, birds):
    chance, classes = random.Random(0), sorted({label for _, label in birds})
    flipped = {uri for uri, _ in chance.sample(birds, round(0.05 * len(birds)))}
    rows = [
        (u, chance.choice([c for c in classes if c != label]) if u in flipped else label)
        for u, label in birds
    ]
    run = laptop.ended(laptop.put_manifest("flipped", rows))
    top = laptop("show", run.id)["data_report"]["suspects"][: len(flipped)]
    found = sum(suspect["uri"] in flipped for suspect in top)
    print(f"\n{found} of the top {len(flipped)} were flipped")
    assert found / len(flipped) >= 0.8


def altered(data, way):
    image, buffer = Image.open(io.BytesIO(data)).convert("RGB"), io.BytesIO()
    if way != 0:
        image = image.resize((round(image.width * 0.6), round(image.height * 0.6)))
    if way == 2:
        image = ImageEnhance.Brightness(image).enhance(1.25)
    image.save(buffer, "WEBP" if way == 1 else "JPEG", quality=60)
    return buffer.getvalue()


def test_growing_manifests_move_no_image_and_copies_stay_with_their_originals(laptop, birds):
    order, copies = random.Random(1).sample(birds, len(birds)), {}
    for index, (uri, label) in enumerate(random.Random(2).sample(birds, 100)):
        key = f"photos/copies/{index}"
        laptop.services.bucket.put(key, altered(fetch(laptop, uri), index % 3))
        copies[laptop.services.bucket.uri(key), label] = uri
    seen = {}
    for rows in (order[:400], order[:800], order + list(copies)):
        splits = laptop.splits(laptop.ended(laptop.put_manifest("growing", rows)).id)
        assert [uri for uri in seen if splits.get(uri) != seen[uri]] == []
        seen = splits
    straddling = [uri for (copy, _), uri in copies.items() if seen[copy] != seen[uri]]
    print(f"\n{len(seen)} images placed, none moved; {len(straddling)} of {len(copies)} pairs straddle")
    assert straddling == []


def rerun(laptop, first, *settings, status):
    options = [part for setting in settings for part in ("--set", setting)]
    run = laptop("run", first.manifest.uri, "--project", "birds", *options, status=status)
    print(f"\n{run['reasons']}")
    return run


def test_a_weaker_backbone_is_declined_as_worse_than_the_live_model(laptop, first, served):
    run = rerun(laptop, first, "model.backbone=resnet18", "gate.min_accuracy=0.5", status=1)
    assert run["status"] == "declined"
    assert run["reasons"][0].startswith("The gate declined it. It is worse than live version 1")


def test_another_seed_is_not_declined(laptop, first, served):
    run = rerun(laptop, first, "training.seed=7", "split.seed=7", status=0)
    assert run["reused"] is None
    assert "could have missed a loss" in run["reasons"][-1]


def test_only_the_newest_tenth_is_declined(laptop, birds, served):
    run = laptop.ended(laptop.put_manifest("birds", random.Random(0).sample(birds, len(birds) // 10)))
    print(f"\n{run.reasons}")
    assert run.status == "declined"
    assert any("shrank" in reason and "cumulative" in reason for reason in run.reasons)
