"""Processing jobs."""

from nestling.local.messages import Document, invalid, unsupported
from nestling.local.sagemaker.cloud import Cloud
from nestling.local.sagemaker.container import Container, check_path
from nestling.local.sagemaker.jobs import Hosts, JobFailed, JobType, LocalJob, describe_exit, host_names
from nestling.local.sagemaker.records import PROCESSING
from nestling.local.sagemaker.schema import choose
from nestling.local.sagemaker.storage import Mirror, check_source, split

_ACCEPTED = """
    ProcessingJobName RoleArn Tags Environment StoppingCondition AppSpecification ProcessingResources
    ProcessingInputs.InputName ProcessingInputs.S3Input ProcessingOutputConfig.KmsKeyId
    ProcessingOutputConfig.Outputs.OutputName ProcessingOutputConfig.Outputs.S3Output
    NetworkConfig.VpcConfig NetworkConfig.EnableInterContainerTrafficEncryption
"""


def _inputs(request: Document) -> list[Document]:
    return [entry.get("S3Input", {}) for entry in request.get("ProcessingInputs", [])]


def _outputs(request: Document) -> list[Document]:
    return [
        entry.get("S3Output", {}) for entry in request.get("ProcessingOutputConfig", {}).get("Outputs", [])
    ]


def _count(request: Document) -> int:
    return int(request["ProcessingResources"]["ClusterConfig"].get("InstanceCount", 1))


def _admit(cloud: Cloud, request: Document) -> Document:
    cloud.require_role(request["RoleArn"])
    if "ContainerEntrypoint" not in request["AppSpecification"]:
        raise unsupported("an image's own entrypoint", "Give AppSpecification.ContainerEntrypoint.")
    for channel in [*_inputs(request), *_outputs(request)]:
        if "LocalPath" not in channel:
            raise invalid("Every input needs S3Input.LocalPath, and every output S3Output.LocalPath.")
        check_path(channel["LocalPath"], "/opt/ml/processing/")
        split(channel["S3Uri"])
    for source in _inputs(request):
        check_source(source)
        choose(source, "S3InputMode", "File")
        choose(source, "S3CompressionType", "None")
    return {}


def _stage(job: LocalJob, container: Container, names: list[str]) -> None:
    name = container.root.name
    container.write_json("config/resourceconfig.json", {"current_host": name, "hosts": names})
    container.write_json("config/processingjobconfig.json", job.record)
    (container.root / "output").mkdir()
    for source in _inputs(job.record):
        folder = container.path(source["LocalPath"])
        job.cloud.storage.stage(job.record["RoleArn"], source, folder, names.index(name), len(names))


def _run(job: LocalJob) -> None:
    hosts, names = Hosts(job), host_names(_count(job.record))
    containers = [hosts.container(name) for name in names]
    mirrors: dict[str, list[Mirror]] = {"Continuous": [], "EndOfJob": []}
    for container in containers:
        _stage(job, container, names)
        for output in _outputs(job.record):
            folder = container.path(output["LocalPath"])
            mirror = Mirror(job.cloud.storage, job.record["RoleArn"], folder, output["S3Uri"])
            mirrors[output["S3UploadMode"]].append(mirror)
    application = job.record["AppSpecification"]
    command = [*application["ContainerEntrypoint"], *application.get("ContainerArguments", [])]
    with hosts.running():
        for container in containers:
            hosts.add(container, container.start(command, job.record.get("Environment", {})))
        failed = hosts.wait(mirrors["Continuous"])
    speakers = [failed.container] if failed else containers
    job.results["ExitMessage"] = next(filter(None, (each.note("output/message") for each in speakers)), None)
    for mirror in mirrors["Continuous"] + ([] if failed else mirrors["EndOfJob"]):
        mirror.sync()
    if failed:
        raise JobFailed(f"AlgorithmError: See job logs for more information, {describe_exit(failed.process)}")


PROCESSING_JOBS = JobType(
    PROCESSING, _ACCEPTED, _admit, _count, _run, "ProcessingStartTime", "ProcessingEndTime"
)
