import json
from itertools import product
from types import SimpleNamespace

from functions import train_steps
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import SPLITS, DatasetSummary
from nestling.core.runs.run import Plan
from nestling.core.storage import layout
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.jobs.requests import Requests
from nestling.pipeline.train import control
from tests.pipeline.conftest import CONTEXT

BIRDS = {f"{label}-{number}.jpg": label for label in ("jay", "wren") for number in range(10)}


def upload(services, labels=BIRDS, *, name="labels.csv", project="birds", missing=(), **options):
    """Upload a label list and its images, which Plan never opens. Returns the run."""
    for image in labels.keys() - set(missing):
        services.bucket.put(f"photos/{image}", image.encode())
    lines = [f'"{services.bucket.uri(f"photos/{image}")}",{label}' for image, label in labels.items()]
    key = f"manifests/{project}/{name}"
    return control.on_object(services, key, services.bucket.put(key, "\n".join(lines).encode(), **options))


def act(run, action, **more):
    return train_steps.handler({"action": action, "run": run.id, "execution": run.execution, **more}, CONTEXT)


def planned(services, *arguments, **options):
    run = upload(services, *arguments, **options)
    act(run, "plan")
    return services.runs.get(run.id)


def with_dataset(services, run):
    """Take a planned run as far as Train, with stand-ins for what its jobs would have made."""
    bucket, keys = services.bucket, RunKeys(run.id)
    backbone = bucket.read(keys.plan, Plan).backbone_key
    for key in (layout.backbone_marker(backbone), layout.backbone_graph(backbone)):
        bucket.put(key, b"")
    for split, suffix in product(SPLITS, (".jsonl", ".npy")):
        bucket.put(keys.split(split, suffix), b"")
    bucket.put(keys.shards, json.dumps([{"prefix": bucket.uri("cache/")}]).encode())
    summary = DatasetSummary(digest="", classes=[], splits={}, class_counts={}, backbone_key=backbone)
    bucket.write(keys.summary, summary)

    def reach_training(stored):
        for name in ("prepare", "process", "select", "reprocess", "split"):
            stored.step(name).end()

    return services.runs.update(run.id, reach_training)


def rows(services, run):
    found = services.bucket.read_lines(RunKeys(run.id).rows, Row)
    return {row.uri.split("/photos/")[1]: row.label for row in found}


def executions(services, machine):
    arn = getattr(services.stack, f"{machine}_machine")
    return [
        e["name"]
        for e in services.clients["stepfunctions"].list_executions(stateMachineArn=arn)["executions"]
    ]


def registered(services, **options):
    """A pending version, of a run that has a plan and names a model."""
    run = planned(services, **options)
    keys = RunKeys(run.id)
    for key in (keys.known, f"{keys.training}model.tar.gz"):
        services.bucket.put(key, b"")
    model = services.bucket.uri(f"{keys.training}model.tar.gz")
    services.runs.update(run.id, lambda stored: setattr(stored, "model", model))
    return services.registry.register(
        run.project,
        run.id,
        container=Requests(services.stack, run.project, "code/").container(model),
        evaluation=services.bucket.uri(RunKeys(run.id).evaluation),
        metadata={},
    )


def answer_with(services, **operations):
    """Answer some of SageMaker's operations in moto's place, once botocore has validated the request."""
    for name, answer in operations.items():

        def respond(params, answer=answer, **_):
            return SimpleNamespace(status_code=200), answer(json.loads(params["body"])) or {}

        services.clients["sagemaker"].meta.events.register(f"before-call.sagemaker.{name}", respond)
