"""Writing a version as a folder, or as one portable file, that needs no nestling."""

import tarfile
import tempfile
from importlib.metadata import version as installed
from pathlib import Path
from typing import get_args

from nestling import bundles
from nestling.aws.erased_images import erased_images
from nestling.client.arguments import PathLike, empty_folder, version_number
from nestling.client.session import ProjectClient, translate_errors
from nestling.core.errors import InputError, NotFoundError
from nestling.core.history import RegisteredVersion, Release
from nestling.core.models.redaction import redact_model
from nestling.core.results import Result
from nestling.core.runs.run import Run
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.pipeline.services import Services
from nestling.portable import PortableFormat

_SCRIPT = b'''"""Classify photos with the model in this folder.

python predict.py PHOTO_OR_FOLDER...

from predict import predict
print(predict("photo.jpg")[0]["label"])
"""

from classify.command import main, predict

__all__ = ["predict"]

if __name__ == "__main__":
    raise SystemExit(main())
'''
_NEEDS = ("imagecodecs", "numpy", "onnxruntime", "pillow", "tifffile")
# A release carries these for its endpoint, and they suit only that machine.
_FOR_THE_ENDPOINT = ("packages", "wheels")


class Export(Result):
    version: int
    folder: Path
    files: list[str]
    compiler: str | None = None
    classes: list[str] | None = None
    """Given for a portable file, as the fields below are."""
    size: int | None = None
    """The input's side, or its longer side."""
    shape: list[int] | None = None
    """The input's: 1, height, width and 3."""
    megabytes: float | None = None
    checked: int | None = None
    """How many test images it was checked on."""


class ExportMethods(ProjectClient):
    """Exporting a version."""

    @translate_errors
    def export(
        self,
        version: int | None,
        output: PathLike,
        *,
        compiled: bool = False,
        format: PortableFormat | None = None,
    ) -> Export:
        """Write a version to a new or empty folder, for `nestling.load` or for the script that is in it.

        `compiled` takes the model that its release compiled and verified, in place of the original.
        `format` gives one self-contained file instead: "onnx" for any model, or "tflite" for a student.
        """
        number, folder = version_number(version), empty_folder(output)
        if format not in (None, *get_args(PortableFormat)):
            raise InputError(f"The format is {format!r}, and must be onnx or tflite.")
        if format and compiled:
            raise InputError(
                "Give --format or --compiled, not both. A portable file is made from the original."
            )
        services = self._session.open()
        found = services.registry.version(services.projects.require(self.name), number)
        run = services.runs.get(found.require_run())
        erased_images(services.bucket, self.name).require_unaffected(run, "exported")
        model, compiler = run.require_model(), None
        if format:
            with self._session.progress.status("Making the file, and checking its answers"):
                return _portable(services, run, number, format, folder)
        if compiled:
            release = _compiled_release(services, self.name, found)
            model, compiler = str(release.artifact), release.compiler
        _unpack(services, model, folder)
        redact_model(folder)
        extras = {
            "predict.py": _SCRIPT,
            "requirements.txt": "".join(f"{name}=={installed(name)}\n" for name in _NEEDS).encode(),
            "evaluation.json": services.bucket.open(RunKeys(run.id).evaluation).read(),
        }
        bundles.write({**bundles.export_files(), **extras}, folder)
        files = sorted(file.name for file in folder.iterdir())
        return Export(version=number, folder=folder, files=files, compiler=compiler)


def _portable(services: Services, run: Run, number: int, format: PortableFormat, folder: Path) -> Export:
    # Every command imports this module, and only this one should wait for NumPy and ONNX.
    from nestling.portable import files
    from nestling.serving.card import Card, ModelError
    from nestling.serving.verify import read_known

    with tempfile.TemporaryDirectory() as scratch:
        model, archive = Path(scratch, "model"), Path(scratch, "known.tar")
        _unpack(services, run.require_model(), model)
        try:
            archive.write_bytes(services.bucket.open(RunKeys(run.id).known).read())
            known = read_known(archive)
        except (NotFoundError, ModelError) as error:
            raise InputError(
                f"Version {number} has no recorded answers left to check a file against. Export it without "
                "--format, or make a new version with `nestling run --force`."
            ) from error
        card, file = Card.read(model), files.build(model, format, project=run.project, version=str(number))
        files.check(file, format, model, known)
    bundles.write({(name := f"portable.{format}"): file}, folder)
    return Export(
        version=number,
        folder=folder,
        files=[name],
        classes=card.classes,
        size=card.preprocessing.size,
        shape=[1, *card.preprocessing.shape, 3],
        megabytes=round(len(file) / 1e6, 2),
        checked=len(known),
    )


def _unpack(services: Services, model: str, folder: Path) -> None:
    with tarfile.open(fileobj=services.bucket.open(S3Uri.parse(model).key), mode="r|gz") as archive:
        archive.extractall(folder, filter=_as_a_new_file)


def _compiled_release(services: Services, project: str, version: RegisteredVersion) -> Release:
    verified = [r for r in services.projects.history(project).releases if r.concerns(version) and r.artifact]
    for release in reversed(verified):
        if release.compiler and services.bucket.head(S3Uri.parse(str(release.artifact)).key):
            return release
    if not verified:
        why = "It is compiled when it is approved."
    elif (last := verified[-1]).compiler:
        why = "Its release's files have been removed, and approving it again makes new ones."
    else:
        why = last.verification.reason if last.verification else ""
    raise InputError(f"Version {version.number} has no compiled model. {why} Export the original instead.")


def _as_a_new_file(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """With no mode of its own, a file is as readable as any other that the user makes."""
    if member.name.partition("/")[0] in _FOR_THE_ENDPOINT:
        return None
    return tarfile.data_filter(member, folder).replace(mode=None)  # type: ignore[arg-type]
