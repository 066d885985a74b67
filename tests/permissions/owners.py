from nestling.core.dataset.examples import Example
from nestling.pipeline.dataset import submit
from nestling.pipeline.train import control
from tests.pipeline.uploads import BIRDS, act


def as_owner(services, overrides, name="photos"):
    for image in BIRDS:
        services.bucket.put(f"photos/{image}", image.encode())
    rows = enumerate(BIRDS.items(), start=1)
    examples = [Example(services.bucket.uri(f"photos/{image}"), label, line) for line, (image, label) in rows]
    return submit.upload_manifest(services.bucket, "birds", name, examples, overrides)


def plan(services, key, version_id):
    act(run := control.on_object(services, key, version_id), "plan")
    return services.runs.get(run.id)
