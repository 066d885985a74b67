"""Train: the request for a run's training job, and what is read back from its outputs."""

import json
import posixpath
import tarfile
from typing import ClassVar

from nestling.aws.bucket import Bucket
from nestling.aws.jobs import JobState
from nestling.aws.object_versions import erase, list_versions
from nestling.aws.plans import student_weights
from nestling.core.models.network_trial import is_asked_for, may_compete, passed_over
from nestling.core.models.selection import SELECTION_FILE, BackboneSelection, ModelSelection
from nestling.core.models.students import StudentStart
from nestling.core.runs.diagnostics import DIAGNOSTICS_FILE, DiagnosticsReport
from nestling.core.runs.hyperparameters import encode
from nestling.core.runs.run import Run
from nestling.core.runs.steps import Failure, JobKind, Transition
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.core.storage.sandbox import kept_copy
from nestling.core.tasks.task import TASKS
from nestling.core.traffic.keys import unlabelled_pixels
from nestling.pipeline.jobs.driver import JobFailedError
from nestling.pipeline.jobs.requests import Request, channel, metric_definition
from nestling.pipeline.train import records
from nestling.pipeline.train.run_job import RunJob
from nestling.pipeline.train.sandbox import Sandbox

CHECKPOINTS = "/opt/ml/checkpoints"
TENSORBOARD = "/opt/ml/output/tensorboard"
# A user's script may leave anything in its output, and a function must not run out of memory over it.
MAX_OUTPUT_BYTES = 32 * 2**20


class Train(RunJob):
    kind: ClassVar[JobKind] = "training"

    def advance(self, caught: Failure | None) -> Transition:
        try:
            transition = super().advance(caught)
        except JobFailedError:
            self.close_sandbox()
            raise
        if self._teaches and self.run.step("train").settled:
            clients, key = self.services.clients, unlabelled_pixels(self.run.project, self.run.id)
            erase(clients, self.bucket.name, list_versions(clients, self.bucket.name, key))
        return transition

    def is_cached(self) -> bool:
        if not self.plan.model_fingerprint:
            return False
        if not (earlier := records.remembered(self.services, records.model_key(self.services, self.plan))):
            return False
        if self._teaches:  # The table must list what this very model learnt from.
            if not self.bucket.head(theirs := RunKeys(earlier.id).unlabelled):
                return False
            self.bucket.copy(theirs, self.keys.unlabelled)
        self.run.model, self.run.trained_by = earlier.as_trained, earlier.id
        self.note_outputs()
        return True

    def request(self, name: str) -> Request:
        """For a user's script, this also copies the job's inputs to its sandbox."""
        training = self.settings.training
        channels = {
            "dataset": self.bucket.uri(self.keys.dataset),
            "plan": self.bucket.uri(self.keys.plan),
            # Heads need the graph and its record, whose names start alike, but not the weights' own file.
            "backbone": self.backbone if training.reads_pixels else f"{self.backbone}backbone.",
        }
        is_certain = training.reads_pixels or self._teaches
        is_possible = is_certain or self._may_compete
        channels |= self._student_channels() if self._teaches or self._may_compete else {}
        request = self.requests.training(
            name,
            training,
            channels=channels,
            output=self.bucket.uri(self.keys.training),
            hyperparameters=self._hyperparameters(),
            instances=training.instances,
        )
        metrics = request["AlgorithmSpecification"]["MetricDefinitions"]
        metrics += map(metric_definition, TASKS[self.plan.task].metrics)
        request["Environment"] = self._environment()
        # The network learns from the teacher's patches, whichever heads are kept.
        is_taught = self._teaches or (
            self._may_compete and is_asked_for(self.settings, self.plan.live_network)
        )
        if (self._reads_patches() or is_taught) and self.bucket.head(self.keys.patch_shards):
            shards = self.bucket.uri(self.keys.patch_shards)
            request["InputDataConfig"].append(channel("patches", shards, "ManifestFile"))
        # A quantised graph is checked on some validation images.
        if is_possible or self.settings.model.prefer == "speed":
            request["InputDataConfig"].append(self._pixels())
        if is_possible:
            # The same for every attempt, so that `retry` also goes on from where the last one stopped.
            uri = self.bucket.uri(self.keys.checkpoints)
            request["CheckpointConfig"] = {"S3Uri": uri, "LocalPath": CHECKPOINTS}
        if is_certain:
            # Step Functions fails a task on any field that it does not know, and its guide does not list
            # this one. So it is left out of a head's job, which has no curves to write.
            board = self.bucket.uri(self.keys.tensorboard)
            request["TensorBoardOutputConfig"] = {"S3OutputPath": board, "LocalPath": TENSORBOARD}
        # A tuning job reuses its hosts unasked.
        if training.keep_alive_minutes and self.kind == "training":
            request["ResourceConfig"]["KeepAlivePeriodInSeconds"] = training.keep_alive_minutes * 60
        if training.spot:
            request["EnableManagedSpotTraining"] = True
            minutes = training.max_minutes + training.spot_wait_minutes
            request["StoppingCondition"]["MaxWaitTimeInSeconds"] = minutes * 60
        request |= self._debugger()
        return Sandbox(self.services, self.run).confine(request) if training.entry_point else request

    def collect(self, job: JobState) -> None:
        self.close_sandbox()
        self.accept(kept_copy(job.description["ModelArtifacts"]["S3ModelArtifacts"]))
        self.note_outputs()
        self.run.warn(
            *(
                f"Debugger ({rule['RuleConfigurationName']}): {rule.get('StatusDetails', 'issues found')}"
                for field in ("DebugRuleEvaluationStatuses", "ProfilerRuleEvaluationStatuses")
                for rule in job.description.get(field, [])
                if rule["RuleEvaluationStatus"] == "IssuesFound"
            )
        )

    def close_sandbox(self) -> None:
        if self.settings.training.entry_point:
            Sandbox(self.services, self.run).close()

    def accept(self, model: str) -> None:
        if self.settings.training.entry_point:
            Sandbox(self.services, self.run).require_no_code(model)
        self.run.model = model

    def note_outputs(self) -> None:
        """Note what the job behind `run.model` chose, and warn of what it found."""
        outputs = training_outputs(self.bucket, self.run)
        if document := outputs.get(DIAGNOSTICS_FILE):
            self.run.warn(*map(str, DiagnosticsReport.model_validate_json(document).findings))
        if not self.settings.training.entry_point and (document := outputs.get(SELECTION_FILE)):
            self.run.recipe = ModelSelection.model_validate_json(document)
            self.run.recipe.passes = self.bucket.find(self.keys.backbone_selection, BackboneSelection)

    @property
    def _teaches(self) -> bool:
        return self.settings.model.prefer == "size"

    @property
    def _may_compete(self) -> bool:
        """Whether the job may fine-tune a network, which only it can decide, once it has scored the heads."""
        plan, splits = self.plan, self.run.splits
        asked, earlier = (
            is_asked_for(self.settings, plan.live_network),
            plan.keep.network if plan.keep else None,
        )
        return may_compete(self.settings, splits, plan.normal) and not passed_over(splits, asked, earlier)

    def _student_channels(self) -> dict[str, str]:
        """Those that exist of its pretrained weights, its unlabelled images and the live student."""
        keys = {"student": student_weights(self.plan)}
        if self._teaches:
            keys["unlabelled"] = unlabelled_pixels(self.run.project, self.run.id)
            if (start := self.bucket.find(self.keys.student_start, StudentStart)) and start.model:
                keys["start"] = S3Uri.parse(start.model).key
        return {name: self.bucket.uri(key) for name, key in keys.items() if self.bucket.head(key)}

    def _reads_patches(self) -> bool:
        training, keep = self.settings.training, self.plan.keep
        is_chosen = not (training.entry_point or "l2" in training.hyperparameters)
        return bool(self.plan.normal) or ("patches" in keep.heads if keep else is_chosen)

    def _environment(self) -> dict[str, str]:
        folders = {"NESTLING_CHECKPOINTS": CHECKPOINTS, "NESTLING_TENSORBOARD": TENSORBOARD}
        return self.requests.training_environment() | folders

    def _hyperparameters(self) -> dict[str, str]:
        training = self.settings.training
        values = {name: encode(value) for name, value in training.hyperparameters.items()}
        if training.instances > 1:
            values["sagemaker_multi_worker_mirrored_strategy_enabled"] = "true"
        return values

    def _pixels(self) -> Request:
        training, listed = (
            self.settings.training,
            channel("pixels", self.bucket.uri(self.keys.shards), "ManifestFile"),
        )
        if training.input_mode == "File":
            return listed
        if training.entry_point:  # Its sandbox holds just the listed shards, under one prefix.
            return listed | {"InputMode": "FastFile"}
        # FastFile takes no manifest. It fetches only what is read, so the whole prefix costs nothing.
        prefix = json.load(self.bucket.open(self.keys.shards))[0]["prefix"]
        return channel("pixels", prefix) | {"InputMode": "FastFile"}

    def _debugger(self) -> Request:
        """Nothing unless asked for, since accounts without Debugger may be refused these fields."""
        debugger, output = self.settings.training.debugger, self.bucket.uri(self.keys.debugger)

        def configure(rules: dict[str, dict[str, str]]) -> list[Request]:
            return [
                {
                    "RuleConfigurationName": name,
                    "RuleEvaluatorImage": debugger.image,
                    "RuleParameters": {"rule_to_invoke": name, **parameters},
                }
                for name, parameters in rules.items()
            ]

        fields: Request = {}
        if debugger.rules:
            fields["DebugHookConfig"] = {"S3OutputPath": output}
            fields["DebugRuleConfigurations"] = configure(debugger.rules)
        if interval := debugger.profiler_interval_ms:
            fields["ProfilerConfig"] = {"S3OutputPath": output, "ProfilingIntervalInMilliseconds": interval}
        if debugger.profiler_rules:
            fields["ProfilerRuleConfigurations"] = configure(debugger.profiler_rules)
        return fields


def training_outputs(bucket: Bucket, run: Run) -> dict[str, bytes]:
    """The files that the run's training job left for people, whether or not it succeeded."""
    jobs = run.step("train").jobs
    if run.as_trained:
        folder = posixpath.dirname(S3Uri.parse(run.as_trained).key)
    elif jobs:
        folder = f"{RunKeys(run.id).training}{jobs[-1].name}/output"
    else:
        return {}
    key = f"{folder}/output.tar.gz"
    if not bucket.head(key):
        return {}
    files, room = {}, MAX_OUTPUT_BYTES
    with tarfile.open(fileobj=bucket.open(key), mode="r|gz") as archive:
        for member in archive:
            # The last mebibyte is kept for small files, such as the findings.
            fits = member.size <= (room if member.size < 2**16 else room - 2**20)
            if member.isfile() and fits and (file := archive.extractfile(member)):
                files[posixpath.normpath(member.name)] = file.read()
                room -= member.size
    return files
