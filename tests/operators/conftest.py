"""What operators do behind nestling's back, played one case at a time on the simulation's in-memory AWS."""

import json
from functools import cache

import numpy as np
import pytest

from nestling.core.dataset.examples import Example
from nestling.core.storage.layout import ProjectKeys, RunKeys, S3Uri
from nestling.pipeline.dataset import submit
from nestling.pipeline.operations.sweep import sweep
from nestling.pipeline.release import decisions
from nestling.pipeline.train import control
from tests.simulation import programs
from tests.simulation.acts import SETTINGS
from tests.simulation.programs import CLASSES, photo
from tests.simulation.seams import pointed_at
from tests.simulation.world import World
from training.export.held_out import HELD_OUT_FILE

PROJECT = "parts"
KEYS = ProjectKeys(PROJECT)


class Operator:
    """Each act returns once the stack has nothing left to do."""

    def __init__(self, world):
        self.world, self.services, self.s3 = world, world.services, world.s3

    def do(self, work):
        scheduler = self.world.scheduler
        process = scheduler.spawn("command", "the operator", work)
        assert scheduler.run(3600, until=lambda: not scheduler.processes)
        assert not self.world.crashes, self.world.crashes[0]
        if process.error:
            raise process.error
        scheduler.run(2)  # Records are ordered by whole seconds.
        return process.result

    def run(self, photos=5, classes=CLASSES[:2], force=False, **overrides):
        bucket, examples = self.services.bucket, []
        for label in classes:
            for number in range(photos):
                self.s3.write(key := f"photos/{label}-{number}.png", photo(label, number))
                examples.append(Example(bucket.uri(key), label, len(examples) + 1))
        return self.submit(examples, force=force, **overrides)

    def submit(self, examples, force=False, **overrides):
        bucket, layer = self.services.bucket, SETTINGS | overrides
        upload = self.do(lambda: submit.upload_manifest(bucket, PROJECT, "p", examples, layer, force=force))
        return self.services.runs.get(upload.run_id)

    def retry(self, run):
        self.do(lambda: control.retry(self.services, run.id))
        return self.services.runs.get(run.id)

    def decide(self, version, approval="approved"):
        self.do(lambda: decisions.decide(self.services, PROJECT, version, approval, by="a person"))
        return self.history.releases[-1]

    def sweep(self):
        return self.do(lambda: sweep(self.services))

    def delete(self, prefix, for_good=False):
        """`for_good` takes the bucket's earlier versions too."""
        assert self.s3.under(prefix), prefix
        for key in self.s3.under(prefix):
            self.s3.versions.pop(key) if for_good else self.s3.write(key, None)

    def delete_run(self, run, **options):
        self.delete(RunKeys(run.id).prefix, **options)

    def delete_version(self, number):
        self.sagemaker(
            "delete_model_package", ModelPackageName=self.services.registry.version(PROJECT, number).arn
        )

    def delete_group(self):
        for version in self.services.registry.versions(PROJECT):
            self.delete_version(version.number)
        self.sagemaker("delete_model_package_group", ModelPackageGroupName=f"nestling-{PROJECT}")

    def sagemaker(self, operation, **request):
        return self.do(lambda: self.world.call("sagemaker", operation, **request))

    def ask(self, label=CLASSES[0]):
        """The version that answers, and its answer."""
        answer = self.services.endpoints.predict(PROJECT, photo(label, 99))
        return answer["version"], answer["predictions"][0]["label"]

    def told(self, words):
        """How many of the topic's messages have these words."""
        return sum(words in message["text"] for message in self.world.surroundings.messages)

    @property
    def history(self):
        return self.services.projects.history(PROJECT)

    @property
    def runs(self):
        """Oldest first."""
        return list(self.services.runs.newest_first(PROJECT))[::-1]


@cache
def _with_version_1_live():
    with pointed_at(World()) as world:
        operator = Operator(world)
        assert operator.run(approval="automatic").version == operator.ask()[0] == 1
    return world


@pytest.fixture
def operator():
    """Of a project whose one run made version 1, which is live."""
    with pointed_at(_with_version_1_live().copy()) as world:
        yield Operator(world)


@pytest.fixture
def held_out(operator, monkeypatch):
    """The models that are trained from here on keep held-out answers, so they can be given a policy."""
    train = programs._train

    def with_answers(world, request, scratch):
        lines = world.s3.read(S3Uri.parse(programs.inputs(request)["dataset"]).key + "train.jsonl")
        labels = [json.loads(line)["label"] for line in lines.splitlines()]
        answers = {"rows": np.arange(len(labels)), "probabilities": 0.01 + 0.98 * np.eye(2)[labels]}
        np.savez(scratch / HELD_OUT_FILE, **answers, weights=np.ones(len(labels)))
        return train(world, request, scratch)

    monkeypatch.setattr(programs, "_train", with_answers)
