"""`export --format`, of the versions that each release stored."""

import io
import json
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest

import nestling
from nestling.client.progress import ProgressReporter
from nestling.client.project import Project
from nestling.core.errors import InputError
from nestling.core.storage.layout import RunKeys
from nestling.portable import files
from nestling.serving.images import Preprocessing, pixels_of
from tests.pipeline.conftest import services  # noqa: F401
from tests.portable.test_files import metadata
from tests.upgrade.frozen import BUCKET, FORMAT_1, FORMAT_2


def client(services, name):  # noqa: F811
    return Project(SimpleNamespace(open=lambda: services, progress=ProgressReporter()), name)


@pytest.mark.usefixtures("services")
@pytest.mark.parametrize(
    ("frozen", "projects"), [(FORMAT_1, ["old"]), (FORMAT_2, ["old", "tags"])], ids=["1", "2"]
)
def test_every_stored_version_exports_and_answers_as_its_folder_does(frozen, projects, monkeypatch, tmp_path):
    opened = frozen.open(monkeypatch)
    versions = [(name, version) for name in projects for version in opened.registry.versions(name)]
    versions = [(name, version) for name, version in versions if not opened.runs.get(version.run).pruned]
    assert len(versions) > 2
    for name, version in versions:
        project, folder = client(opened, name), tmp_path / f"{name}-{version.number}"
        done = project.export(version.number, folder / "file", format="onnx")
        assert (
            [path.name for path in (folder / "file").iterdir()]
            == done.to_dict()["files"]
            == ["portable.onnx"]
        )
        file = (folder / "file/portable.onnx").read_bytes()
        said = metadata(file, "onnx")
        assert (json.loads(said["classes"]), said["version"]) == (done.classes, str(version.number))
        assert not [word for word in (BUCKET, ".png", ".manifest") if word.encode() in file]

        with tarfile.open(fileobj=io.BytesIO(opened.bucket.get(RunKeys(version.run).known))) as archive:
            photos = [archive.extractfile(each).read() for each in archive if each.name != "answers.json"]
        assert done.checked == len(photos)
        project.export(version.number, folder / "whole")
        run = files.load(file, "onnx")
        for photo, served in zip(photos, nestling.load(folder / "whole").predict(photos), strict=True):
            answer = run(pixels_of(photo, Preprocessing(done.size)))
            assert files.decision_of(answer, done.classes) == files.served_decision(served.to_dict())
            np.testing.assert_allclose(
                answer["probabilities"], list(served.probabilities.values()), atol=1e-4
            )


@pytest.mark.usefixtures("services")
def test_a_refusal_writes_nothing(monkeypatch, tmp_path):
    opened = FORMAT_1.open(monkeypatch)
    project, folder = client(opened, "old"), tmp_path / "out"
    for options, words in [
        ({"format": "coreml"}, "must be onnx or tflite"),
        ({"format": "onnx", "compiled": True}, "not both"),
        ({"format": "tflite"}, "resnet18 is not one"),
    ]:
        with pytest.raises(InputError, match=words):
            project.export(1, folder, **options)
    opened.bucket.put(RunKeys(opened.registry.version("old", 1).run).known, b"")
    with pytest.raises(InputError, match="no recorded answers"):
        project.export(1, folder, format="onnx")
    assert not folder.exists()
