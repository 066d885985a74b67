"""An AWS account's answers about tuning jobs, in the shapes of botocore's service model, with small pages.

moto's tuning jobs have no trials, and real ones take seconds each.
"""

import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import boto3
from botocore import xform_name
from botocore.validate import validate_parameters

ARN = "arn:aws:sagemaker:us-east-1:123456789012:"
PAGE = 7
METRICS = [{"Name": name, "Regex": f"{name}=(\\S+)"} for name in ("val:loss", "train:loss")]
RANGES = {
    "ContinuousParameterRanges": [
        {"Name": "learning_rate", "MinValue": "1e-05", "MaxValue": "0.1", "ScalingType": "Logarithmic"},
        {"Name": "dropout", "MinValue": "0", "MaxValue": "0.5", "ScalingType": "Linear"},
        {"Name": "momentum", "MinValue": "0.5", "MaxValue": "0.999", "ScalingType": "ReverseLogarithmic"},
    ],
    "IntegerParameterRanges": [{"Name": "layers", "MinValue": "1", "MaxValue": "4"}],
    "CategoricalParameterRanges": [{"Name": "optimizer", "Values": ['"adam"', '"sgd"', '"rmsprop"']}],
}


class Account:
    def __init__(self):
        self.jobs, self.trials, self.logs, self.readings, self.calls = {}, {}, {}, {}, Counter()
        self.clock = datetime.now(UTC).replace(microsecond=0) - timedelta(days=2)
        self.session = boto3.Session("testing", "testing", region_name="us-east-1")
        self.session.events.register("before-parameter-build", self._keep_request)
        self.session.events.register("before-call", self._answer)

    def job(
        self, name, ranges=RANGES, status="Completed", goal=("Minimize", "val:loss"), static=None, **more
    ):
        self.trials[name] = []
        self.clock += timedelta(minutes=1)
        self.jobs[name] = {
            "HyperParameterTuningJobName": name,
            "HyperParameterTuningJobArn": f"{ARN}hyper-parameter-tuning-job/{name}",
            "HyperParameterTuningJobStatus": status,
            "HyperParameterTuningJobConfig": {
                "Strategy": "Bayesian",
                "ResourceLimits": {"MaxParallelTrainingJobs": 2},
                "HyperParameterTuningJobObjective": {"Type": goal[0], "MetricName": goal[1]},
                "ParameterRanges": ranges,
            },
            "TrainingJobDefinition": {
                "AlgorithmSpecification": {"TrainingInputMode": "File", "MetricDefinitions": METRICS},
                "StaticHyperParameters": static or {},
                "RoleArn": "arn:aws:iam::123456789012:role/training",
                "OutputDataConfig": {"S3OutputPath": "s3://bucket/out"},
                "StoppingCondition": {},
            },
            "CreationTime": self.clock,
            "TrainingJobStatusCounters": {},
            "ObjectiveStatusCounters": {},
            **more,
        }
        return name

    def trial(self, job, values, curve=(), status="Completed"):
        """A trial that logs a point of `curve` every ten seconds. The last is its result."""
        name = f"{job}-{len(self.trials[job]) + 1:03d}-0a1b2c3d"
        start = self.clock = self.clock + timedelta(seconds=70)
        times = [start + timedelta(seconds=10 * (n + 1)) for n in range(len(curve))]
        summary = {
            "TrainingJobName": name,
            "TrainingJobArn": f"{ARN}training-job/{name}",
            "CreationTime": start,
            "TrainingStartTime": start,
            "TrainingJobStatus": status,
            "TunedHyperParameters": {key: str(value) for key, value in values.items()},
        }
        if status != "InProgress":
            summary["TrainingEndTime"] = start + timedelta(seconds=10 * len(curve) + 5)
        if status == "Failed":
            summary["FailureReason"] = "AlgorithmError: the loss is NaN"
        elif curve and status != "InProgress":
            summary["FinalHyperParameterTuningJobObjectiveMetric"] = {
                "MetricName": "val:loss",
                "Value": curve[-1],
            }
        self.trials[job].append(summary)
        self.logs[name] = [
            (t, f"val:loss={v} train:loss={v * 0.8}") for t, v in zip(times, curve, strict=True)
        ]
        busy = [(time, 150 + 30 * math.sin(time.timestamp())) for time in times[::3]]
        self.readings["CPUUtilization", f"{name}/algo-1"] = busy
        self.readings["GPUUtilization", f"{name}/algo-1"] = [(time, value / 2) for time, value in busy]
        return name

    def search(self, name, trials, **options):
        """A job whose results hang on the learning rate most, the optimizer next, and nothing else."""
        chance = random.Random(name)
        self.job(name, **options)
        for number in range(trials):
            values = {
                "learning_rate": 10 ** chance.uniform(-5, -1),
                "dropout": chance.uniform(0, 0.5),
                "momentum": 1 - 10 ** chance.uniform(-3, -0.31),
                "layers": chance.randint(1, 4),
                "optimizer": chance.choice(['"adam"', '"sgd"', '"rmsprop"']),
            }
            result = 0.3 + 0.2 * (math.log10(values["learning_rate"]) + 3) ** 2 + chance.uniform(0, 0.05)
            result += 0.25 * (values["optimizer"] == '"sgd"')
            status = {4: "Failed", 7: "Stopped"}.get(number % 10, "Completed")
            curve = [result + 0.6**epoch for epoch in range(12 if status == "Completed" else 4)]
            self.trial(name, values, curve, status)
        return name

    def _keep_request(self, params, context, **_):
        context["request"] = params

    def _answer(self, model, context, **_):
        self.calls[model.name] += 1
        request = context["request"]
        if (name := request.get("HyperParameterTuningJobName")) and name not in self.jobs:
            return SimpleNamespace(status_code=400), {"Error": {"Code": "ResourceNotFound", "Message": name}}
        answer = getattr(self, f"_{xform_name(model.name)}")(request)
        validate_parameters(answer, model.output_shape)
        return SimpleNamespace(status_code=200), answer

    def _describe_hyper_parameter_tuning_job(self, request):
        return self.jobs[request["HyperParameterTuningJobName"]]

    def _list_training_jobs_for_hyper_parameter_tuning_job(self, request):
        trials = self.trials[request["HyperParameterTuningJobName"]]
        return _page("TrainingJobSummaries", trials[::-1], request, "NextToken")

    def _filter_log_events(self, request):
        lines = self.logs.get(request["logStreamNamePrefix"].removesuffix("/algo-1-"), [])
        events = [{"timestamp": int(time.timestamp() * 1000), "message": text} for time, text in lines]
        return _page("events", events, request, "nextToken")

    def _get_metric_data(self, request):
        """Newest first, a reading to a result, and nothing finer than a minute after three hours."""
        results = []
        for query in request["MetricDataQueries"]:
            stat = query["MetricStat"]
            key = stat["Metric"]["MetricName"], stat["Metric"]["Dimensions"][0]["Value"]
            if stat["Period"] >= 60 or datetime.now(UTC) - request["StartTime"] < timedelta(hours=3):
                results += [
                    {"Id": query["Id"], "Timestamps": [time], "Values": [value]}
                    for time, value in self.readings.get(key, [])[::-1]
                    if request["StartTime"] <= time < request["EndTime"]
                ]
        return _page("MetricDataResults", results, request, "NextToken")


def warm_start(*parents, kind="IdenticalDataAndAlgorithm"):
    listed = [{"HyperParameterTuningJobName": parent} for parent in parents]
    return {"WarmStartConfig": {"ParentHyperParameterTuningJobs": listed, "WarmStartType": kind}}


def _page(field, items, request, token):
    start = int(request.get(token, 0))
    end = start + max(PAGE, len(items) // 3)
    return {field: items[start:end], **({token: str(end)} if end < len(items) else {})}
