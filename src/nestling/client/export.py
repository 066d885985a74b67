"""Writing a version to a folder that needs no nestling."""

import tarfile
from pathlib import Path

from nestling import bundles
from nestling.client.link import Link
from nestling.client.results import Result
from nestling.core.layout import RunKeys, S3Uri

_SCRIPT = b'''"""Classify images with the model in this folder: python predict.py PHOTO..."""

from classify.__main__ import main

raise SystemExit(main())
'''


class Export(Result):
    version: int
    folder: Path
    files: list[str]


def export(link: Link, project: str, number: int, folder: Path) -> Export:
    services = link.open()
    version = services.registry.version(services.projects.require(project), number)
    run = services.runs.get(version.require_run())
    model = S3Uri.parse(run.require_model())
    with tarfile.open(fileobj=services.bucket.open(model.key), mode="r|gz") as archive:
        archive.extractall(folder, filter="data")
    extras = {
        "predict.py": _SCRIPT,
        "requirements.txt": b"numpy\nonnxruntime\npillow\n",
        "evaluation.json": services.bucket.open(RunKeys(run.id).evaluation).read(),
    }
    bundles.write({**bundles.export_files(), **extras}, folder)
    return Export(version=number, folder=folder, files=sorted(file.name for file in folder.iterdir()))
