"""The peak memory of a Train job on many good parts, from synthetic shards.

python -m benchmarks.anomaly_memory WORK [--images N]

WORK keeps the backbone, as for benchmarks.anomaly. The shards take 1.4 GB of disk while the job runs.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.photos import embedder_in, folder_of
from nestling.core.dataset.patches import PATCHES_FILE, PatchIndex, max_patch_images
from nestling.core.dataset.splits import DatasetRow, DatasetSummary, Span, SplitName
from nestling.core.models.backbones import DEFAULT_CONFIG
from nestling.core.settings import resolve
from training.backbones.prepared import GRAPH_FILE
from training.data.patches import PatchLayout


def write_channels(folder: Path, backbone: Path, images: int) -> None:
    rng, layout = np.random.default_rng(0), PatchLayout.of(onnx.load(backbone / GRAPH_FILE), True)
    splits: dict[SplitName, int] = {"train": images - images // 6, "validation": images // 6}
    spans, usual = {}, rng.standard_normal(layout.length // 2, np.float32)
    with (folder / "shard.f16").open("wb") as shard:
        for row in np.linspace(0, images - 1, min(max_patch_images(DEFAULT_CONFIG), images), dtype=int):
            spans[str(row)] = Span(shard="shard.f16", offset=shard.tell(), length=layout.length)
            shard.write((usual + rng.random(len(usual), np.float32)).astype(np.float16).tobytes())
    (folder / PATCHES_FILE).write_text(PatchIndex(images=spans).model_dump_json())
    names, unread = map(str, range(images)), Span(shard="", offset=0, length=0)
    for split, count in splits.items():
        np.save(folder / f"{split}.npy", rng.standard_normal((count, 768), np.float32))
        rows = (
            DatasetRow(sha256=next(names), uri="", label=0, pixels=unread, thumbnail=unread)
            for _ in range(count)
        )
        (folder / f"{split}.jsonl").write_text("".join(f"{row.model_dump_json()}\n" for row in rows))
    summary = DatasetSummary(
        digest="",
        classes=["good"],
        splits=splits,
        class_counts={},
        backbone_key="",
        task="anomaly",
        normal="good",
    )
    (folder / "dataset.json").write_text(summary.model_dump_json())
    settings = resolve({"tracking": {"enabled": False}}).model_dump()
    plan = {"run": "r", "project": "p", "manifest": {}, "settings": settings, "normal": "good"}
    (folder / "plan.json").write_text(json.dumps(plan))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, default=20_000)
    options = parser.parse_args()
    embedder_in(options.work, DEFAULT_CONFIG)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        write_channels(Path(folder), backbone := folder_of(options.work, DEFAULT_CONFIG), options.images)
        variables = dict.fromkeys(("SM_CHANNEL_DATASET", "SM_CHANNEL_PATCHES", "SM_CHANNEL_PLAN"), folder)
        variables |= {
            name: f"{folder}/{name}" for name in ("SM_MODEL_DIR", "SM_OUTPUT_DIR", "SM_OUTPUT_DATA_DIR")
        }
        variables["SM_CHANNEL_BACKBONE"] = str(backbone)
        subprocess.run([sys.executable, "-m", "training.train"], env=os.environ | variables, check=True)
    job = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak, seconds = job.ru_maxrss * 1024 / 1e9, job.ru_utime + job.ru_stime
    print(f"{options.images:,} good parts: {peak:.2f} GB at most, and {seconds:.0f} CPU s")


if __name__ == "__main__":
    main()
