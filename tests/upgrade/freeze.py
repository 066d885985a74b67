"""Remakes format1/ with the first released nestling: `python -m tests.upgrade.freeze`.

It is for adding a case. When a test of those files fails, mend the code that reads them.
"""

import gzip
import json
import random
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import onnx
from PIL import Image

from tests.upgrade import released
from tests.upgrade.frozen import FROZEN

COLOURS = {"green": (60, 170, 70), "red": (190, 60, 60), "sky blue é": (70, 110, 200)}
# It takes ResNet-18's place in the cache, so the released code trains, compiles and serves it as usual.
NETWORK = """
<ir_version: 7, opset_import: ["": 12]>
tiny (float[batch, 3, 224, 224] image) => (float[batch, 12] embedding) {
    quarters = AveragePool<kernel_shape = [112, 112], strides = [112, 112]>(image)
    embedding = Flatten(quarters)
}"""
# Code, which git has already, and what no later code reads.
LEFT_OUT = re.compile(r"^(code|images|checkpoints|releases/.*/(artifact|compiled))/|/(tensorboard|debugger)/")


def write_colours(folder, seeds, classes=tuple(COLOURS)):
    for label in classes:
        (folder / label).mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            chance = random.Random(f"{label}/{seed}")
            pixels = bytes(level + chance.randint(-50, 50) for _ in range(36) for level in COLOURS[label])
            Image.frombytes("RGB", (6, 6), pixels).save(folder / label / f"{seed}.png")
    return folder


def plant_network(laptop, checkout):
    ask = "from nestling.core.digests import digest; print(digest('', 1)[:10], end='')"
    key = subprocess.check_output([*released.python(checkout), "-c", ask], text=True)
    record = {"format": 1, "name": "resnet18", "origin": "made up", "sha256": "0" * 64, "embedding_size": 12}
    files = {
        "backbone.onnx": onnx.parser.parse_model(NETWORK).SerializeToString(),
        "backbone.json": json.dumps(record),
    }
    for name, body in files.items():
        where = {"Bucket": laptop.env["NESTLING_BUCKET"], "Key": f"cache/backbones/resnet18-{key}/{name}"}
        laptop.clients["s3"].put_object(Body=body, **where)


def stored(laptop):
    bucket, s3 = laptop.env["NESTLING_BUCKET"], laptop.clients["s3"]
    for item in laptop.clients.pages("s3", "list_objects_v2", "Contents", Bucket=bucket):
        if not LEFT_OUT.search(key := item["Key"]):
            yield f"bucket/{key}", s3.get_object(Bucket=bucket, Key=key)["Body"].read()


def packages(laptop):
    sagemaker = laptop.clients["sagemaker"]
    listed = sagemaker.list_model_packages(ModelPackageGroupName=f"nestling-{released.PROJECT}")
    for arn in sorted(each["ModelPackageArn"] for each in listed["ModelPackageSummaryList"]):
        described = sagemaker.describe_model_package(ModelPackageName=arn)
        del described["ResponseMetadata"]
        yield described


def without(folder, name, data):
    """MLflow's address and the like name the folder that this ran in."""
    if name.endswith((".json", ".toml", ".manifest", ".jsonl")):
        return data.replace(str(folder).encode(), b"/somewhere")
    assert str(folder).encode() not in (gzip.decompress(data) if name.endswith(".gz") else data), name
    return data


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        checkout = released.check_out(folder / "checkout")
        laptop = released.laptop_of(checkout, folder / "home")
        try:
            plant_network(laptop, checkout)
            runs = released.use(laptop, write_colours, tuple(COLOURS), folder)
            said = {
                "runs": runs,
                "commands": released.commands_say(laptop, runs, folder),
                "api": released.api_says(laptop, runs),
                "packages": list(packages(laptop)),
            }
            files = dict(stored(laptop))
        finally:
            laptop("down")
        files |= {f"{part}.json": json.dumps(it, indent=1, default=str).encode() for part, it in said.items()}
        files = {name: without(folder, name, data) for name, data in files.items()}
    shutil.rmtree(FROZEN, ignore_errors=True)
    for name, data in files.items():
        (FROZEN / name).parent.mkdir(parents=True, exist_ok=True)
        (FROZEN / name).write_bytes(data)


if __name__ == "__main__":
    main()
