"""Remakes a release's frozen documents with that release: `python -m tests.upgrade.freeze COMMIT`.

It is for adding a case or a release. When a test of those files fails, mend the code that reads them.
"""

import argparse
import gzip
import json
import re
import shutil
import tempfile
from pathlib import Path

from tests.upgrade import homes, released
from tests.upgrade.planted import COLOURS, plant, write_colours

__all__ = ["COLOURS", "write_colours"]

LEFT_OUT = re.compile(
    # Code, which git has already, and what no later code reads.
    r"^(code|images|checkpoints|releases/.*/(artifact|compiled))/|/(tensorboard|debugger)/"
    # Bulk that only jobs read. The whole homes of test_upgrade.py have it.
    r"|^cache/[^/]*px/images/.*\.tar$|^cache/.*/patches/.*\.f16$|\.features\.npy$"
)


def stored(laptop):
    return {
        f"bucket/{key}": homes.read(laptop, key) for key in homes.keys(laptop) if not LEFT_OUT.search(key)
    }


def packages(laptop):
    sagemaker = laptop.clients["sagemaker"]
    for group in sagemaker.list_model_package_groups()["ModelPackageGroupSummaryList"]:
        listed = sagemaker.list_model_packages(ModelPackageGroupName=group["ModelPackageGroupName"])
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


def freeze(release, folder):
    """The frozen files, by name."""
    laptop = released.laptop_of(released.check_out(release, folder / "checkout"), folder / "home")
    try:
        plant(laptop, release.networks)
        runs = release.use(laptop, folder)
        said = {
            "runs": runs,
            "commands": released.commands_say(release, laptop, runs, folder),
            "api": released.api_says(release, laptop, runs),
            "packages": list(packages(laptop)),
        }
        if release.interrupt:
            said["interrupted"] = release.interrupt(laptop, folder)
        files = stored(laptop)
    finally:
        laptop("down")
    files |= {f"{part}.json": json.dumps(it, indent=1, default=str).encode() for part, it in said.items()}
    return {name: without(folder, name, data) for name, data in files.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", choices=released.RELEASES)
    release = released.RELEASES[parser.parse_args().commit]
    with tempfile.TemporaryDirectory() as name:
        files = freeze(release, Path(name).resolve())
    frozen = Path(__file__).parent / release.frozen
    shutil.rmtree(frozen, ignore_errors=True)
    for name, data in files.items():
        (frozen / name).parent.mkdir(parents=True, exist_ok=True)
        (frozen / name).write_bytes(data)


if __name__ == "__main__":
    main()
