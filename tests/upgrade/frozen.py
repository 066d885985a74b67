"""The documents that each release wrote, as a stack on moto."""

import json
import re
from pathlib import Path

import pytest

from functions import runtime
from tests.upgrade import released

BUCKET = "nestling-local"
_PACKAGE_FIELDS = (
    *("ModelPackageGroupName", "ModelPackageDescription", "ModelApprovalStatus"),
    *("InferenceSpecification", "ModelMetrics", "CustomerMetadataProperties"),
)


class Frozen:
    """A release's bucket and registry, and what it said of them."""

    def __init__(self, release):
        self.release, self.folder = release, Path(__file__).parent / release.frozen
        paths = sorted(path for path in self.folder.glob("bucket/**/*") if path.is_file())
        self.files = {path.relative_to(self.folder / "bucket").as_posix(): path for path in paths}

    def said(self, part):
        return json.loads((self.folder / f"{part}.json").read_bytes())

    def matching(self, pattern):
        """The contents of the files whose keys match, by key."""
        return {key: path.read_bytes() for key, path in self.files.items() if re.search(pattern, key)}

    def open(self, monkeypatch):
        """Services over the frozen bucket and registry. It needs the `services` fixture's stack."""
        monkeypatch.setenv("NESTLING_BUCKET", BUCKET)
        runtime.services.cache_clear()
        opened = runtime.services()
        s3, sagemaker = opened.clients["s3"], opened.clients["sagemaker"]
        s3.create_bucket(Bucket=BUCKET)
        s3.put_bucket_versioning(Bucket=BUCKET, VersioningConfiguration={"Status": "Enabled"})
        for key, path in self.files.items():
            opened.bucket.put(key, path.read_bytes())
        for group in {package["ModelPackageGroupName"] for package in self.said("packages")}:
            sagemaker.create_model_package_group(ModelPackageGroupName=group)
        for package in self.said("packages"):
            sagemaker.create_model_package(**{name: package[name] for name in _PACKAGE_FIELDS})
        for run in self.said("runs").values():
            opened.runs.index(opened.runs.get(run))
        return opened

    def serve(self, sagemaker):
        """Give each project an endpoint with its live release's config. It is listed, and answers nothing."""
        for key, history in self.matching(r"/history\.json$").items():
            (config,) = (
                each["config"] for each in json.loads(history)["releases"] if each["status"] == "live"
            )
            variant = {"VariantName": "AllTraffic", "InstanceType": "ml.c5.large", "InitialInstanceCount": 1}
            sagemaker.create_model(ModelName=config, ExecutionRoleArn="arn:aws:iam::123456789012:role/unused")
            sagemaker.create_endpoint_config(
                EndpointConfigName=config, ProductionVariants=[variant | {"ModelName": config}]
            )
            sagemaker.create_endpoint(EndpointName=f"nestling-{key.split('/')[1]}", EndpointConfigName=config)


FORMAT_1, FORMAT_2 = Frozen(released.FIRST), Frozen(released.SECOND)
RUNS = FORMAT_1.said("runs")


@pytest.fixture
def old(services, monkeypatch):
    """Services over what the first release stored."""
    return FORMAT_1.open(monkeypatch)
