"""Serving a model that comes straight from training, and so lacks the packages that Verify adds."""

import posixpath
import re
import tarfile
from typing import TYPE_CHECKING

from nestling import bundles
from nestling.core.storage.archives import as_tar_gz, digest
from nestling.pipeline.jobs.code import ARCHIVE, SERVING
from nestling.pipeline.jobs.requests import Requests
from nestling.pipeline.services import Services

if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef


def trained_container(
    services: Services, project: str, code: str, model: str, version: int | None = None
) -> "ContainerDefinitionTypeDef":
    """If the stack has no internet, its code is a copy that carries the wheels which serving needs."""
    bucket, stack = services.bucket, services.stack
    container = Requests(stack, project, code).container(model, version)
    staged = bucket.objects(stack.wheels) if stack.wheels else ()
    needed = _needed()
    wheels = {item["Key"]: item["ETag"] for item in staged if _package(item["Key"]) in needed}
    if not wheels:
        return container
    key = f"{code}with-wheels/{digest(wheels)[:20]}/{ARCHIVE}"
    if not bucket.head(key):
        files = {f"wheels/{posixpath.basename(wheel)}": bucket.open(wheel).read() for wheel in wheels}
        with tarfile.open(fileobj=bucket.open(code + SERVING + ARCHIVE), mode="r|gz") as archive:
            files |= {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
        bucket.put(key, as_tar_gz(files, level=0))
    container["Environment"] = {**container["Environment"], "SAGEMAKER_SUBMIT_DIRECTORY": bucket.uri(key)}
    return container


def _needed() -> set[str]:
    """At any version, since an earlier release's code may ask for another."""
    names = re.findall(r"^([\w-]+)==", bundles.serving_files()["requirements.txt"].decode(), re.MULTILINE)
    return {name.replace("-", "_") for name in names}


def _package(key: str) -> str:
    return posixpath.basename(key).partition("-")[0].lower()
