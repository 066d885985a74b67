"""format1/, which the first released nestling wrote, as a stack on moto."""

import json
from pathlib import Path

import pytest

from functions import runtime

FROZEN = Path(__file__).parent / "format1"
BUCKET = "nestling-local"
FILES = {
    path.relative_to(FROZEN / "bucket").as_posix(): path
    for path in sorted(FROZEN.glob("bucket/**/*"))
    if path.is_file()
}
_PACKAGE_FIELDS = (
    *("ModelPackageGroupName", "ModelPackageDescription", "ModelApprovalStatus"),
    *("InferenceSpecification", "ModelMetrics", "CustomerMetadataProperties"),
)


def said(part):
    return json.loads((FROZEN / f"{part}.json").read_bytes())


RUNS = said("runs")


@pytest.fixture
def old(services, monkeypatch):
    """Services over the frozen bucket and registry."""
    monkeypatch.setenv("NESTLING_BUCKET", BUCKET)
    runtime.services.cache_clear()
    opened = runtime.services()
    s3, sagemaker = opened.clients["s3"], opened.clients["sagemaker"]
    s3.create_bucket(Bucket=BUCKET)
    s3.put_bucket_versioning(Bucket=BUCKET, VersioningConfiguration={"Status": "Enabled"})
    for key, path in FILES.items():
        opened.bucket.put(key, path.read_bytes())
    sagemaker.create_model_package_group(ModelPackageGroupName="nestling-old")
    for package in said("packages"):
        sagemaker.create_model_package(**{name: package[name] for name in _PACKAGE_FIELDS})
    for run in RUNS.values():
        opened.runs.index(opened.runs.get(run))
    return opened
