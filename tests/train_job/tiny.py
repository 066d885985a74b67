"""A tiny backbone and channels for it. Run as a module, it is the training job with that backbone."""

import io
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from nestling.core.dataset.splits import DatasetRow, DatasetSummary, Span
from nestling.core.models.backbones import BACKBONES, BackboneSpec
from nestling.core.runs.diagnostics import DiagnosticsReport
from nestling.core.settings import merge, resolve
from nestling.serving.images import Preprocessing, resize
from training.backbones.prepared import Embedder
from training.diagnostics.history import TrainingHistory
from training.finetune.loop import Checkpoint
from training.train_job.main import main

ROOT = Path(__file__).parents[2]
CLASSES = ["across", "down é"]
WIDTH = 8
TINY = BackboneSpec("nestling/tiny", "0", "tests.train_job.tiny:port", gflop=0.001, outputs=("embedding",))
FINETUNE = {"mode": "finetune", "unfreeze_blocks": 2, "learning_rate": 0.02, "epochs": 4, "augment": ["flip"]}


def port(weights, size, gain=1.0):
    """Three random blocks, with no taps. The pooling multiplies the gradient by `gain`, and nothing else."""
    import keras
    import tensorflow as tf

    from training.backbones.network import Backbone, Pretrained

    class Stem(Pretrained):
        def call(self, image):
            return image[:, 7::14, 7::14]

    class Block(Pretrained):
        def __init__(self, inputs, seed):
            super().__init__()
            values = np.random.default_rng(seed).normal(0, (9 * inputs) ** -0.5, (3, 3, inputs, WIDTH))
            # Nearly alike in every place, so that it starts almost blind to direction.
            self.kernel = self.variable((0.1 * values + values[1, 1] / 3).astype(np.float32))

        def call(self, features):
            return tf.tanh(tf.nn.conv2d(features, self.kernel, 1, "SAME"))

    class Pool(keras.layers.Layer):
        def call(self, features):
            pooled = tf.reduce_mean(features * features, axis=(1, 2))
            fixed = tf.stop_gradient(pooled)
            return pooled if gain == 1 else fixed + gain * (pooled - fixed)

    return Backbone(Stem(), [Block(3, 0), Block(WIDTH, 1), Block(WIDTH, 2)], Pool())


def stripes(label, chance):
    lines = chance.normal(0, 35, (16, 1, 3)) + chance.normal(128, 15, (16, 16, 3))
    return Image.fromarray((lines.swapaxes(0, 1) if label else lines).clip(0, 255).astype(np.uint8))


def write_channels(folder, counts, truthful=True):
    from training.backbones.export import prepare_backbone

    for name in ("dataset", "weights", "pixels"):
        (folder / name).mkdir()
    save_file({}, folder / "weights/model.safetensors")
    with patch.dict(BACKBONES, tiny=TINY):
        prepare_backbone("tiny", folder / "weights", folder / "backbone")
    embedder, chance = Embedder(folder / "backbone"), np.random.default_rng(0)
    for split, count in counts.items():
        rows, embeddings, shard = [], [], io.BytesIO()
        for number in range(count):
            image, start = stripes(number % 2 if truthful else 0, chance), shard.tell()
            image.save(shard, "PNG")
            span = Span(shard=f"cache/{split}.tar", offset=start, length=shard.tell() - start)
            rows.append(DatasetRow(sha256="0", uri="u", label=number % 2, pixels=span, thumbnail=span))
            embeddings.append(embedder.embed(resize(image, Preprocessing())))
        (folder / f"pixels/{split}.tar").write_bytes(shard.getvalue())
        (folder / f"dataset/{split}.jsonl").write_text("".join(f"{row.model_dump_json()}\n" for row in rows))
        np.save(folder / f"dataset/{split}.npy", embeddings)
    summary = DatasetSummary(digest="d", classes=CLASSES, splits=counts, class_counts={}, backbone_key="k")
    (folder / "dataset/dataset.json").write_text(summary.model_dump_json())
    return folder


class TinyJob:
    """One host's folders and variables."""

    def __init__(self, channels, folder, **training):
        self.folder, self.model, self.output = folder, folder / "model", folder / "output/data"
        self.checkpoints, self.tensorboard = folder / "output/checkpoints", folder / "output/tensorboard"
        (folder / "plan").mkdir(parents=True, exist_ok=True)
        # Its heads are weak on purpose, and missing the gate would have the job download a network to try.
        settings = resolve({"training": merge(FINETUNE, training), "gate": {"min_accuracy": 0}}).model_dump()
        plan = {"run": "r1", "project": "p", "manifest": {"bucket": "b"}, "settings": settings}
        (folder / "plan/plan.json").write_text(json.dumps(plan))
        self.variables = {
            **{
                f"SM_CHANNEL_{name.upper()}": str(channels / name)
                for name in ("dataset", "backbone", "pixels")
            },
            "SM_CHANNEL_PLAN": str(folder / "plan"),
            "SM_MODEL_DIR": str(self.model),
            "SM_OUTPUT_DIR": str(folder / "output"),
            "SM_OUTPUT_DATA_DIR": str(self.output),
            "PYTHONPATH": str(ROOT),
        }

    def run(self, monkeypatch, *arguments, gain=1.0):
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(self.folder)
        monkeypatch.setitem(BACKBONES, "tiny", TINY)
        monkeypatch.setattr(f"{__name__}.port", partial(port, gain=gain))
        main(arguments)
        return self

    @contextmanager
    def started(self):
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.train_job.tiny"],
            env=os.environ | self.variables,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        with process:
            try:
                yield process
            finally:
                process.kill()

    @property
    def history(self):
        return TrainingHistory.model_validate_json((self.output / "history.json").read_bytes())

    @property
    def diagnostics(self):
        return DiagnosticsReport.model_validate_json((self.output / "diagnostics.json").read_bytes())

    @property
    def checkpoint(self):
        return next(map(Checkpoint.read, self.checkpoints.glob("*.npz")), None)

    @property
    def rules(self):
        return [finding.rule for finding in self.diagnostics.findings]


def hosts(channels, folder, **training):
    names = ["algo-1", "algo-2"]
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        workers = [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]
    jobs = [TinyJob(channels, folder / name, instances=2, **training) for name in names]
    for index, job in enumerate(jobs):
        config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}}
        job.variables |= {
            "SM_HOSTS": json.dumps(names),
            "SM_CURRENT_HOST": names[index],
            "TF_CONFIG": json.dumps(config),
        }
    return jobs


if __name__ == "__main__":
    BACKBONES["tiny"] = TINY
    main()
