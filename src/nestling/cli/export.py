"""Writing a version to a folder that needs no nestling."""

import tarfile

from nestling import bundles
from nestling.cli.connect import connect
from nestling.cli.options import Json, OutputFolder, Project, StackName, VersionNumber, require_empty
from nestling.cli.output import Output
from nestling.core.layout import RunKeys, S3Uri

_SCRIPT = b'''"""Classify images with the model in this folder: python predict.py PHOTO..."""

from classify.__main__ import main

raise SystemExit(main())
'''


def export(
    number: VersionNumber,
    project: Project,
    folder: OutputFolder,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """The script needs only NumPy, Pillow and ONNX Runtime."""
    require_empty(folder)
    out = Output(as_json)
    services = connect(stack, out)
    version = services.registry.version(services.projects.require(project), number)
    run = services.runs.get(version.require_run())
    assert run.model
    with tarfile.open(fileobj=services.bucket.open(S3Uri.parse(run.model).key), mode="r|gz") as archive:
        archive.extractall(folder, filter="data")
    extras = {
        "predict.py": _SCRIPT,
        "requirements.txt": b"numpy\nonnxruntime\npillow\n",
        "evaluation.json": services.bucket.open(RunKeys(run.id).evaluation).read(),
    }
    bundles.write({**bundles.export_files(), **extras}, folder)
    out.result(
        {"version": number, "folder": str(folder), "files": sorted(file.name for file in folder.iterdir())},
        f"Version {number} is in {folder}. To use it:",
        f"  pip install -r {folder / 'requirements.txt'}\n  python {folder / 'predict.py'} photo.jpg",
    )
