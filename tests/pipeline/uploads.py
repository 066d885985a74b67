from functions import train_steps
from nestling.core.layout import RunKeys
from nestling.core.rows import Row
from nestling.pipeline.train import intake
from tests.pipeline.conftest import CONTEXT

BIRDS = {f"{label}-{number}.jpg": label for label in ("jay", "wren") for number in range(10)}


def upload(services, labels=BIRDS, *, name="labels.csv", project="birds", missing=(), **options):
    """Upload a label list and its images, which Plan never opens. Returns the run."""
    for image in labels.keys() - set(missing):
        services.bucket.put(f"photos/{image}", image.encode())
    lines = [f'"{services.bucket.uri(f"photos/{image}")}",{label}' for image, label in labels.items()]
    key = f"manifests/{project}/{name}"
    return intake.on_object(services, key, services.bucket.put(key, "\n".join(lines).encode(), **options))


def act(run, action, **more):
    return train_steps.handler({"action": action, "run": run.id, "execution": run.execution, **more}, CONTEXT)


def planned(services, *arguments, **options):
    run = upload(services, *arguments, **options)
    act(run, "plan")
    return services.runs.get(run.id)


def rows(services, run):
    found = services.bucket.read_lines(RunKeys(run.id).rows, Row)
    return {row.uri.split("/photos/")[1]: row.label for row in found}


def executions(services, machine):
    arn = getattr(services.stack, f"{machine}_machine")
    return [
        e["name"]
        for e in services.clients["stepfunctions"].list_executions(stateMachineArn=arn)["executions"]
    ]
