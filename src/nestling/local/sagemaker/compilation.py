"""Compilation jobs. Neo exists only on AWS; here ONNX Runtime optimises ONNX models for a CPU."""

import json
import posixpath

from nestling.local.children import program
from nestling.local.messages import Document, invalid, unsupported
from nestling.local.sagemaker import storage
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.jobs import Hosts, JobFailed, JobType, LocalJob
from nestling.local.sagemaker.records import COMPILATION
from nestling.local.sagemaker.schema import accept_only, choose
from nestling.local.sagemaker.storage import join, split

_ACCEPTED = """
    CompilationJobName RoleArn Tags StoppingCondition VpcConfig
    InputConfig.S3Uri InputConfig.DataInputConfig InputConfig.Framework InputConfig.FrameworkVersion
    OutputConfig.S3OutputLocation OutputConfig.TargetDevice OutputConfig.CompilerOptions OutputConfig.KmsKeyId
    OutputConfig.TargetPlatform.Os OutputConfig.TargetPlatform.Arch
"""
_CPU_DEVICES = ("ml_c5", "ml_c4", "ml_c6g", "ml_m4", "ml_m5", "ml_m6g", "lambda")


def _json_object(holder: Document, field: str) -> Document:
    try:
        return {**json.loads(holder.get(field, "{}"))}
    except (ValueError, TypeError) as error:
        raise invalid(f"{field} must be a JSON object.") from error


def _precision(request: Document) -> str:
    """Neo would refuse the option, and passes over a tag. A request that is meant for both uses the tag."""
    tagged = {tag["Key"]: tag["Value"] for tag in request.get("Tags", []) if tag["Key"] == "precision"}
    options = tagged | _json_object(request["OutputConfig"], "CompilerOptions")
    accept_only(options, "CompilerOptions.precision", "CompilerOptions.")
    return choose(options, "precision", "fp32", "int8")


def _target(output: Document) -> str:
    if ("TargetDevice" in output) == ("TargetPlatform" in output):
        raise invalid("OutputConfig needs either TargetDevice or TargetPlatform.")
    if "TargetDevice" in output:
        return choose(output, "TargetDevice", *_CPU_DEVICES)
    platform = output["TargetPlatform"]
    return f"{choose(platform, 'Os', 'LINUX')}_{choose(platform, 'Arch', 'X86_64', 'ARM64')}"


def _admit(cloud: Cloud, request: Document) -> Document:
    cloud.require_role(request["RoleArn"])
    if not (model := request.get("InputConfig")):
        raise unsupported("compiling without InputConfig")
    choose(model, "Framework", "ONNX")
    if "FrameworkVersion" in model:
        raise invalid("FrameworkVersion does not apply to ONNX.")
    if not split(model["S3Uri"])[1].endswith(".tar.gz"):
        raise invalid("InputConfig.S3Uri must name one .tar.gz file.")
    if not _json_object(model, "DataInputConfig"):
        raise invalid('DataInputConfig must give each input its shape, as in {"input": [1, 3, 224, 224]}.')
    split(request["OutputConfig"]["S3OutputLocation"])
    _target(request["OutputConfig"])
    _precision(request)
    return {"FailureReason": "", "ModelArtifacts": {"S3ModelArtifacts": ""}}


def _run(job: LocalJob) -> None:
    role, model, output = (job.record[field] for field in ("RoleArn", "InputConfig", "OutputConfig"))
    hosts = Hosts(job)
    container = hosts.container("compiler")
    job.cloud.storage.unpack(role, model["S3Uri"], container.root / "input")
    command = [*program("compile_onnx"), model["DataInputConfig"], _precision(job.record)]
    with hosts.running():
        hosts.add(container, container.start(command, {}))
        failed = hosts.wait()
    if failed:
        raise JobFailed(f"ClientError: {container.note('failure') or failed.process.last_words()}")
    name = f"{posixpath.basename(model['S3Uri']).removesuffix('.tar.gz')}-{_target(output)}.tar.gz"
    uri = join(output["S3OutputLocation"], name)
    job.cloud.storage.upload(role, storage.pack([container.root / "output"], job.folder / "out.tar.gz"), uri)
    job.results["ModelArtifacts"] = {"S3ModelArtifacts": uri}


COMPILATION_JOBS = JobType(
    COMPILATION, _ACCEPTED, _admit, lambda request: 1, _run, "CompilationStartTime", "CompilationEndTime"
)
