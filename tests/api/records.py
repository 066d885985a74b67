"""Finished runs, written straight into a stack's bucket, so that no job has to make them."""

import io
import json
import random
from datetime import timedelta

from nestling.core.dataset.rows import DataReport, Row, Suspect
from nestling.core.dataset.splits import DatasetSummary, Span
from nestling.core.gate.verdict import judge
from nestling.core.runs.diagnostics import DiagnosticsReport, Finding
from nestling.core.runs.run import Plan, Run, Upload
from nestling.core.runs.steps import JobRef
from nestling.core.settings import resolve
from nestling.core.storage.archives import as_tar_gz
from nestling.core.storage.documents import now
from nestling.core.storage.layout import RunKeys
from nestling.core.tasks.single_label.metrics import (
    MulticlassEvaluation,
    MulticlassPrediction,
    compare,
    score,
)
from tests.e2e.laptop import eventually
from tests.e2e.shapes import draw

# Each would do harm, or come out changed, if a page, an address or a spreadsheet took it for more than text.
AWKWARD = ('<img src=x onerror="document.title=1">', "=1+1", "a&b +c/é %20?#")
UNTRACKED = {"tracking": {"enabled": False}}


def add_run(services, project, number=0, status="failed", reasons=("It ran out of memory.",)):
    """A run with a record and nothing else."""
    time = now() - timedelta(days=30) + timedelta(minutes=number)
    key = f"manifests/{project}/labels-{number}.manifest"
    run = Run.of(Upload(project=project, bucket=services.bucket.name, key=key, version_id="v", time=time))
    run.created = time
    if status != "running":
        run.step("plan").end("failed" if status == "failed" else "done")
        run.finish(status, list(reasons))
    return services.runs.create(run)


def answers(classes, each=20, seed=0):
    """(label, candidate's answer, live's answer) for each test image."""
    chance = random.Random(seed)

    def answer(index, skill):
        return classes[index if chance.random() < skill else (index + chance.randint(1, 2)) % len(classes)]

    return [(name, answer(i, 0.9), answer(i, 0.85)) for i, name in enumerate(classes) for _ in range(each)]


def add_evaluated_run(
    services, project, triples, *, number=0, live_classes=None, overrides=None, outputs=None
):
    """A run that reached the gate and, if it passed, has a pending version."""
    bucket, run = services.bucket, add_run(services, project, number, "running")
    spans = store_pictures(bucket)
    rows = [
        Row(
            bucket.uri(f"images/{project}/{label}/{line}.jpg"),
            label,
            line,
            manifest=run.manifest.name,
            etag=str(line),
        )
        for line, (label, _, _) in enumerate(triples, start=1)
    ]
    predictions = [
        MulticlassPrediction(
            uri=row.uri,
            label=label,
            predicted=predicted,
            confidence=0.5 + row.line * 37 % 50 / 100,
            unknown=False,
            live_predicted=live if live_classes else None,
            pixels=spans[row.line % len(spans)],
            thumbnail=spans[row.line % len(spans)],
        )
        for row, (label, predicted, live) in zip(rows, triples, strict=True)
    ]
    evaluation = MulticlassEvaluation(
        multiclass_classification_metrics=score([(p.label, p.predicted) for p in predictions]),
        test_images=len(rows),
        dataset_size=len(rows),
        unknown_rate=0,
        inputs={},
        comparison=live_classes and compare(predictions, version=1, live_classes=live_classes, live_size=1),
    )
    report = _data_report(rows, predictions)
    return finish_run(services, run, rows, predictions, evaluation, report, overrides, outputs)


def finish_run(services, run, rows, predictions, evaluation, report, overrides=None, outputs=None):
    bucket, keys, project, task = services.bucket, RunKeys(run.id), run.project, evaluation.task
    classes = sorted({name for row in rows for name in row.labels})
    settings, splits = resolve(UNTRACKED, overrides or {}), {"train": 0, "validation": 0, "test": len(rows)}
    frozen = {"force": False, "code": "code/0/", "backbone_key": "resnet18-0", "fingerprint": run.id}
    named = {"run": run.id, "project": project, "manifest": run.manifest, "task": task}
    bucket.write(keys.plan, Plan(settings=settings, overrides=overrides or {}, **named, **frozen))
    summary = DatasetSummary(
        digest="0", classes=classes, splits=splits, class_counts={}, backbone_key="0", task=task
    )
    bucket.write(keys.summary, summary)
    bucket.write_lines(keys.labels, Row, rows)
    bucket.write_lines(keys.rows, Row, rows)
    bucket.write(keys.data_report, report)
    bucket.write_lines(keys.predictions, type(predictions[0]), predictions)
    bucket.write_lines(keys.notable, type(predictions[0]), (p for p in predictions if p.outcome().is_notable))
    bucket.write(keys.evaluation, evaluation)
    bucket.put(f"{keys.training}job/output/output.tar.gz", as_tar_gz(outputs or _training_outputs()))
    model = bucket.uri(f"{keys.training}job/output/model.tar.gz")
    bucket.put(f"{keys.training}job/output/model.tar.gz", as_tar_gz({}))
    verdict = judge(evaluation, settings.gate)
    version = _register(services, run, model) if verdict.passed else None

    def finish(stored):
        for step in stored.steps:
            step.end()
        stored.model, stored.splits, stored.accuracy = model, splits, evaluation.headline.value
        stored.version, stored.baseline, stored.task = version, evaluation.comparison and 1, task
        stored.finish("registered" if verdict.passed else "declined", verdict.reasons)

    return services.runs.update(run.id, finish)


def add_tuned_run(services, project):
    """An evaluated run, with a real tuning job whose two trials only print a score."""
    run, name = add_evaluated_run(services, project, answers("abc")), services.stack.resource(project)
    code = f"{RunKeys(run.id).prefix}trial.tar.gz"
    services.bucket.put(code, as_tar_gz({"trial.py": b"import sys; print('score', *sys.argv)"}))
    services.clients["sagemaker"].create_hyper_parameter_tuning_job(
        HyperParameterTuningJobName=name,
        HyperParameterTuningJobConfig={
            "Strategy": "Grid",
            "HyperParameterTuningJobObjective": {"Type": "Maximize", "MetricName": "score"},
            "ResourceLimits": {"MaxNumberOfTrainingJobs": 2, "MaxParallelTrainingJobs": 2},
            "ParameterRanges": {"CategoricalParameterRanges": [{"Name": "x", "Values": ["1", "2"]}]},
        },
        TrainingJobDefinition={
            "RoleArn": services.stack.job_role,
            "AlgorithmSpecification": {
                "TrainingImage": services.stack.training_image("ml.m5.large"),
                "TrainingInputMode": "File",
                "MetricDefinitions": [{"Name": "score", "Regex": r"-x (\d)"}],
            },
            "StaticHyperParameters": {
                "sagemaker_program": "trial.py",
                "sagemaker_submit_directory": services.bucket.uri(code),
            },
            "OutputDataConfig": {"S3OutputPath": services.bucket.uri(RunKeys(run.id).training)},
            "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 1},
            "StoppingCondition": {"MaxRuntimeInSeconds": 600},
        },
    )
    job = JobRef(kind="tuning", name=name)
    eventually(lambda: services.jobs.state(job).status != "running")
    assert services.jobs.state(job).status == "completed", services.jobs.state(job).reason
    return services.runs.update(run.id, lambda stored: stored.step("train").jobs.append(job)), name


def _register(services, run, model):
    container = {"Image": services.stack.serving_image, "ModelDataUrl": model}
    evaluation = services.bucket.uri(RunKeys(run.id).evaluation)
    registry = services.registry
    return registry.register(
        run.project, run.id, container=container, evaluation=evaluation, metadata={}
    ).number


def store_pictures(bucket, key="cache/pictures.tar"):
    shard, spans = io.BytesIO(), []
    for seed in range(7):
        offset = shard.tell()
        draw("circle", seed).save(shard, "JPEG")
        spans.append(Span(shard=key, offset=offset, length=shard.tell() - offset))
    bucket.put(key, shard.getvalue())
    return spans


def _data_report(rows, predictions):
    report = DataReport(images=len(rows))
    report.add(row.problem("duplicate", f"{row.label} is there twice.") for row in rows[::5])
    doubted = [
        Suspect(
            manifest=row.manifest,
            line=row.line,
            suggested=p.predicted,
            score=p.confidence,
            **p.model_dump(include={"uri", "label", "pixels", "thumbnail"}),
        )
        for row, p in zip(rows, predictions, strict=True)
        if p.predicted != p.label
    ]
    report.suspects = doubted[:200]
    report.outliers = [suspect.model_copy(update={"suggested": None}) for suspect in doubted[:1]]
    return report


def _training_outputs():
    def scores(loss):
        return {"loss": loss, "accuracy": 1 - loss / 2}

    epochs = [{"epoch": n, "train": scores(1 / n), "validation": scores(0.2 + 1 / n)} for n in range(1, 9)]
    diagnostics = DiagnosticsReport(
        findings=[Finding(rule="overfitting", message="Validation loss is <b>rising.")]
    )
    return {
        "history.json": json.dumps({"format": 1, "epochs": epochs}).encode(),
        "diagnostics.json": diagnostics.model_dump_json().encode(),
    }
