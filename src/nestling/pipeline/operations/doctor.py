"""Asks AWS whether a stack's jobs could start. It reads only, and starts nothing that is paid for."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from nestling.aws.clients import error_code, is_denied, is_not_in_region
from nestling.aws.tuning.requests import tuning_request
from nestling.core.results import Result
from nestling.core.runs.run import Plan, Run, Upload
from nestling.core.settings import Settings
from nestling.core.storage.documents import now
from nestling.pipeline.jobs.requests import Request, Requests
from nestling.pipeline.services import Services
from nestling.pipeline.train.data import Prepare, Process
from nestling.pipeline.train.training import Train

Status = Literal["passed", "failed", "not checked"]
Outcome = tuple[Status, str]

# The state machines' task for each kind of job, and that job's type in an ARN.
TASKS = {
    "Processing": ("sagemaker:createProcessingJob.sync", "processing-job"),
    "Training": ("sagemaker:createTrainingJob.sync", "training-job"),
    "Tuning": ("sagemaker:createHyperParameterTuningJob.sync", "hyper-parameter-tuning-job"),
    "Compilation": ("aws-sdk:sagemaker:createCompilationJob", "compilation-job"),
}
_EXAMPLE = "doctor"
_PRIVATE = re.compile(r"\barn:[^\s'\"]+|[a-z][a-z0-9+]*://[^\s'\"]+|\d{12}|\b(AKIA|ASIA)\w{16}\b")
_PASSED_TO_SAGEMAKER = {
    "ContextKeyName": "iam:PassedToService",
    "ContextKeyValues": ["sagemaker.amazonaws.com"],
    "ContextKeyType": "string",
}


class StackCheck(Result):
    area: Literal["requests", "quotas", "images", "neo", "roles"]
    subject: str
    status: Status
    detail: str
    """It holds no ARN, URI, key or account number."""


class Job(NamedTuple):
    """A request as a state machine would send it."""

    kind: str
    machine: Literal["train", "release"]
    request: Request


@dataclass
class Doctor:
    services: Services
    settings: Sequence[Settings]
    """Those of each project to check."""

    def examine(self) -> list[StackCheck]:
        checks = []
        for area, subject, check in self._checks():
            try:
                status, detail = check()
            except (ClientError, BotoCoreError) as error:
                status, detail = "not checked", str(error)
            detail = _PRIVATE.sub("...", detail)
            checks.append(StackCheck(area=area, subject=subject, status=status, detail=detail))
        return checks

    def _checks(self) -> Iterator[tuple[str, str, Callable[[], Outcome]]]:
        stack = self.services.stack
        kinds = {job.kind for job in self._jobs}
        for kind in (kind for kind in TASKS if kind in kinds):
            yield "requests", f"{kind.lower()} jobs", partial(self._validate, kind)
        for name, needed in sorted(self._instances().items()):
            yield "quotas", name, partial(self._check_quota, name, needed)
        for image in sorted({stack.serving_image, *filter(None, (_image(job) for job in self._jobs))}):
            yield "images", image.partition("/")[2], partial(self._find_image, image)
        if "Compilation" in kinds:
            yield "neo", stack.region, self._find_neo
        for machine in ("train", "release"):
            yield "roles", f"the {machine} state machine's", partial(self._check_machine_role, machine)
        yield "roles", "the jobs'", self._check_job_roles
        yield "roles", "the endpoints'", self._check_endpoint_role

    @cached_property
    def _jobs(self) -> list[Job]:
        return [job for settings in self.settings for job in _example_jobs(self.services, settings)]

    def _validate(self, kind: str) -> Outcome:
        """The deployed machines get their requests at run time, so each is written out in a definition."""
        requests = list(
            {json.dumps(job.request): job.request for job in self._jobs if job.kind == kind}.values()
        )
        if faults := {fault for request in requests for fault in self._diagnostics(kind, request)}:
            return "failed", " ".join(sorted(faults))
        if not self._diagnostics(kind, requests[0] | {"NoSuchField": "x"}):
            return "not checked", "The validator passes a made-up field too, so its answer proves nothing."
        return "passed", "Step Functions takes every field."

    def _diagnostics(self, kind: str, request: Request) -> list[str]:
        resource = f"arn:{self._partition}:states:::{TASKS[kind][0]}"
        state = {"Type": "Task", "Resource": resource, "Arguments": request, "End": True}
        definition = json.dumps({"QueryLanguage": "JSONata", "StartAt": "Job", "States": {"Job": state}})
        answer = self.services.clients["stepfunctions"].validate_state_machine_definition(
            definition=definition
        )
        if answer["result"] == "OK":
            return []
        return [each["message"] for each in answer["diagnostics"]] or ["The validator gave no reason."]

    def _instances(self) -> dict[str, int]:
        """The most instances that one job, or one release, asks of each quota."""
        uses = [use for job in self._jobs for use in _uses(job)]
        for endpoint in (settings.endpoint for settings in self.settings):
            if not endpoint.serverless_memory_mb:
                # An update runs the old fleet and the new one at once.
                fleet = max(endpoint.instances, endpoint.max_instances)
                uses.append((endpoint.instance_type, "endpoint", 2 * fleet))
        return {f"{kind} for {use} usage": count for kind, use, count in sorted(uses)}

    @cached_property
    def _quotas(self) -> dict[str, float]:
        listing = self.services.clients.pages(
            "service-quotas", "list_service_quotas", "Quotas", ServiceCode="sagemaker", MaxResults=100
        )
        return {quota["QuotaName"]: quota["Value"] for quota in listing}

    def _check_quota(self, name: str, needed: int) -> Outcome:
        if (quota := self._quotas.get(name)) is None:
            return (
                "not checked",
                "Service Quotas lists no such quota. The region may lack this instance type.",
            )
        counts = f"The quota is {quota:g}, and the settings need {needed}."
        if quota < needed:
            return "failed", f"{counts} Raise it in Service Quotas, or set another instance type."
        return "passed", counts

    def _find_image(self, image: str) -> Outcome:
        registry, repository, tag = re.split("[/:]", image)
        found = self.services.clients["ecr"].batch_get_image(
            registryId=registry.partition(".")[0], repositoryName=repository, imageIds=[{"imageTag": tag}]
        )
        if found["images"]:
            return "passed", "The registry has it."
        return "failed", "This region's registry lacks it. Deploy in another region."

    def _find_neo(self) -> Outcome:
        try:
            self.services.clients["sagemaker"].list_compilation_jobs(MaxResults=1)
        except ClientError as error:
            advice = "Releases would ship the original. Set release.target=none to skip the attempt."
            if is_not_in_region(error):
                return "failed", f"The region has no Neo. {advice}"
            if is_denied(error):
                return (
                    "not checked",
                    f"Either you may not list compilations, or the account lacks Neo. {error}",
                )
            raise
        return "passed", "The region offers compilation jobs."

    def _check_machine_role(self, machine: str) -> Outcome:
        stack = self.services.stack
        arn = getattr(stack, f"{machine}_machine")
        role = self.services.clients["stepfunctions"].describe_state_machine(stateMachineArn=arn)["roleArn"]
        place = f"{stack.region}:{arn.split(':')[4]}"
        function = f"arn:{self._partition}:lambda:{place}:function:{stack.name}-{machine}-steps"
        needs = {("lambda:InvokeFunction", function)}
        for job in (job for job in self._jobs if job.machine == machine):
            task, kind = TASKS[job.kind]
            operation = task.rpartition(":create")[2].removesuffix(".sync")
            named = stack.arn(f"{kind}/{stack.resource(_EXAMPLE)}")
            needs |= {(f"sagemaker:Create{operation}", named), ("sagemaker:AddTags", named)}
            needs.add(("iam:PassRole", _definition(job)["RoleArn"]))
            if task.endswith(".sync"):
                rule = f"rule/StepFunctionsGetEventsForSageMaker{job.kind}JobsRule"
                needs.add((f"sagemaker:Describe{operation}", named))
                needs.add(("events:PutRule", f"arn:{self._partition}:events:{place}:{rule}"))
        return self._check_roles("states", {role: needs})

    def _check_job_roles(self) -> Outcome:
        needs: dict[str, set[tuple[str, str]]] = {}
        for job in self._jobs:
            definition, image = _definition(job), _image(job)
            own = needs.setdefault(definition["RoleArn"], set())
            own |= {("ecr:BatchGetImage", self._repository(image))} if image else set()
            if output := definition.get("OutputDataConfig", {}).get("S3OutputPath"):
                own.add(("s3:PutObject", self._object(output + "model.tar.gz")))
            if code := definition.get("HyperParameters", {}).get("sagemaker_submit_directory"):
                own.add(("s3:GetObject", self._object(code)))
        stack = self.services.stack
        for training in (each.training for each in self.settings if each.training.entry_point):
            image = self._repository(stack.training_image(training.instance_type))
            needs[stack.script_role] = {("ecr:BatchGetImage", image)}
        return self._check_roles("sagemaker", needs)

    def _check_endpoint_role(self) -> Outcome:
        stack, model = self.services.stack, self.services.bucket.uri(f"releases/{_EXAMPLE}/model.tar.gz")
        needs = {
            ("ecr:BatchGetImage", self._repository(stack.serving_image)),
            ("s3:GetObject", self._object(model)),
        }
        return self._check_roles("sagemaker", {stack.endpoint_role: needs})

    def _check_roles(self, service: str, needs: dict[str, set[tuple[str, str]]]) -> Outcome:
        """Each role must trust the service, and be allowed its actions on their resources."""
        iam, denied = self.services.clients["iam"], set()
        for role, calls in needs.items():
            try:
                trust = iam.get_role(RoleName=role.rpartition("/")[2])["Role"]["AssumeRolePolicyDocument"]
            except ClientError as error:
                if error_code(error) == "NoSuchEntity":
                    return "failed", "The role has been deleted. Deploy the stack again."
                raise
            if f'"{service}.' not in json.dumps(trust):
                return "failed", f"Its trust policy does not name {service}.amazonaws.com."
            for action, resource in calls:
                (result,) = iam.simulate_principal_policy(
                    PolicySourceArn=role,
                    ActionNames=[action],
                    ResourceArns=[resource],
                    ContextEntries=[_PASSED_TO_SAGEMAKER],
                )["EvaluationResults"]
                denied |= set() if result["EvalDecision"] == "allowed" else {action}
        if denied:
            advice = "Look at its permissions boundary and your organisation's service control policies."
            return "failed", f"It is denied {', '.join(sorted(denied))}. {advice}"
        return (
            "passed",
            f"It is allowed {', '.join(sorted({a for calls in needs.values() for a, _ in calls}))}.",
        )

    @property
    def _partition(self) -> str:
        return self.services.stack.job_role.split(":")[1]

    def _object(self, uri: str) -> str:
        return f"arn:{self._partition}:s3:::{uri.removeprefix('s3://')}"

    def _repository(self, image: str) -> str:
        registry, repository, _ = re.split("[/:]", image)
        place = f"{self.services.stack.region}:{registry.partition('.')[0]}"
        return f"arn:{self._partition}:ecr:{place}:repository/{repository}"


def _example_jobs(services: Services, settings: Settings) -> Iterator[Job]:
    """The requests of a run and a release that are never stored, from the builders that real ones use."""
    stack, name = services.stack, services.stack.resource(_EXAMPLE)
    upload = Upload(project=_EXAMPLE, bucket=stack.bucket, key="manifests/a/b", version_id="", time=now())
    # A script's request writes its sandbox, and FastFile's reads a dataset. These send the same fields.
    stand_in = {"mode": "finetune", "entry_point": ""} if settings.training.entry_point else {}
    training = settings.training.model_copy(update=stand_in | {"input_mode": "File"})
    plan = Plan(
        run=upload.run_id,
        project=_EXAMPLE,
        manifest=upload,
        settings=settings.model_copy(update={"training": training}),
        overrides={},
        force=False,
        code=f"code/{_EXAMPLE}/",
        backbone_key=settings.model.backbone_config.backbone_key(),
        fingerprint="",
    )
    run, requests = Run.of(upload), Requests(stack, _EXAMPLE, plan.code)
    for step in (Prepare, Process):
        yield Job("Processing", "train", step(services, run, plan).request(name))
    request, tuning = Train(services, run, plan).request(name), settings.tuning
    if tuning.trials > 1:
        space = tuning.space(settings.training, settings.model.prefer)
        request["ResourceConfig"].pop("KeepAlivePeriodInSeconds", None)
        yield Job("Tuning", "train", tuning_request(request, tuning, space, [], False))
    else:
        yield Job("Training", "train", request)
    yield Job(
        "Processing", "train", requests.processing(name, "evaluate", settings.evaluation, arguments=["-"])
    )
    if settings.tracking.server(stack.mlflow_uri):
        yield Job(
            "Processing", "train", requests.processing(name, "track", settings.tracking.job, arguments=["-"])
        )
    release, output = settings.release, requests.uri(f"releases/{_EXAMPLE}/")
    verify = requests.processing(name, "verify", release, outputs={"artifact": output}, serving=True)
    yield Job("Processing", "release", verify)
    if release.target != "none":
        source = {"S3Uri": f"{output}model.tar.gz", "Framework": "ONNX", "DataInputConfig": '{"image": [1]}'}
        target = {"TargetDevice": release.target}
        compilation = requests.compilation(name, release, source=source, target=target, output=output)
        yield Job("Compilation", "release", compilation)


def _definition(job: Job) -> Request:
    definition: Request = job.request.get("TrainingJobDefinition", job.request)
    return definition


def _image(job: Job) -> str | None:
    definition = _definition(job)
    program = definition.get("AppSpecification") or definition.get("AlgorithmSpecification", {})
    image: str | None = program.get("ImageUri") or program.get("TrainingImage")
    return image


def _uses(job: Job) -> Iterator[tuple[str, str, int]]:
    """The instance type, the use and the count, for each quota that the job draws on."""
    definition = _definition(job)
    if hosts := definition.get("ProcessingResources", {}).get("ClusterConfig"):
        yield hosts["InstanceType"], "processing job", hosts["InstanceCount"]
    if hosts := definition.get("ResourceConfig"):
        limits = job.request.get("HyperParameterTuningJobConfig", {}).get("ResourceLimits", {})
        count = hosts["InstanceCount"] * limits.get("MaxParallelTrainingJobs", 1)
        use = "spot training job" if definition.get("EnableManagedSpotTraining") else "training job"
        yield hosts["InstanceType"], use, count
        if "KeepAlivePeriodInSeconds" in hosts:
            yield hosts["InstanceType"], "training warm pool", count
