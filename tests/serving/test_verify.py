import io
import json
import tarfile
from dataclasses import replace

import numpy as np
import onnx
import pytest

from nestling.serving.card import Card
from nestling.serving.classifier import Classifier
from nestling.serving.verify import main
from tests.serving.models import BLUE, CLASSES, GREEN, RED, colour_graph, encoded, plain, write_compiled

ORIGINAL_FILES = ["model.json", "model.onnx", "reference.npy"]


def write_tar(path, files):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def verify(tmp_path, model_dir):
    """Records the model's answers now; the function runs the job and gives its report and what shipped."""
    images = [plain(colour) for colour in (RED, GREEN, BLUE, RED, GREEN)]
    rows = Classifier.load(model_dir).predict(images).probabilities.tolist()
    recorded = [{"name": f"{n}.png", "probabilities": row} for n, row in enumerate(rows)]
    answers = json.dumps({"format": 1, "classes": CLASSES, "images": recorded}).encode()
    files = {f"{n}.png": encoded(image) for n, image in enumerate(images)}
    write_tar(tmp_path / "known/known.tar", files | {"answers.json": answers})

    def run(compiled=None, *more):
        write_tar(tmp_path / "original/model.tar.gz", files_in(model_dir))
        arguments = [f"--{name}={tmp_path / name}" for name in ("original", "known", "artifact", "report")]
        if compiled is not None:
            write_tar(tmp_path / "compiled/model-ml_c5.tar.gz", compiled)
            arguments.append(f"--compiled={tmp_path / 'compiled'}")
        main([*arguments, "--min-agreement=0.97", "--max-drift=0.05", *more])
        with tarfile.open(tmp_path / "artifact/model.tar.gz") as archive:
            archive.extractall(tmp_path / "shipped", filter="data")
            return json.loads((tmp_path / "report/verification.json").read_text()), sorted(archive.getnames())

    return run


def test_a_compiled_model_that_agrees_ships_and_serves(verify, tmp_path):
    report, shipped = verify(files_in(write_compiled(tmp_path / "output", np.eye(3) * 4.1)))
    assert report == report | {"format": 1, "compiled": True, "compiler": "Test Compiler", "images": 5}
    assert (report["agreement"], report["drift"]) == (1, pytest.approx(0.0083, abs=1e-4))
    assert shipped == ["compiled.onnx", "compiler.json", "model.json", "reference.npy"]
    assert Classifier.load(tmp_path / "shipped").predict([plain(BLUE)]).labels.tolist() == [2]


@pytest.mark.parametrize(
    ("kernel", "agreement"),
    [pytest.param(np.eye(3)[::-1] * 4, 0.4, id="labels"), pytest.param(np.eye(3), 1, id="probabilities")],
)
def test_the_original_ships_when_the_compiled_model_disagrees(verify, tmp_path, kernel, agreement):
    report, shipped = verify(files_in(write_compiled(tmp_path / "output", kernel)))
    assert report == report | {"compiled": False, "compiler": None, "agreement": agreement}
    assert "disagrees" in report["reason"]
    assert shipped == ORIGINAL_FILES


@pytest.mark.parametrize(
    ("compiled", "reason"),
    [
        (None, "not compiled"),
        ({"model.onnx": colour_graph().SerializeToString()}, "no compiled files"),
        ({"compiled.onnx": b"junk", "compiler.json": b'{"compiler": "x"}'}, "fails to load"),
        ({"../outside": b""}, "outside the destination"),
    ],
)
def test_the_original_ships_when_there_is_no_usable_compiled_model(verify, compiled, reason):
    report, shipped = verify(compiled)
    assert report == report | {"compiled": False, "agreement": None, "drift": None}
    assert reason in report["reason"]
    assert shipped == ORIGINAL_FILES


def test_its_log_has_no_line_for_each_known_image(verify, capsys):
    verify()
    printed, warned = capsys.readouterr()
    assert (printed.splitlines()[1:], warned) == (["The model was not compiled."], "")


def test_a_quantised_model_ships_as_it_was_judged(verify, model_dir, tmp_path):
    replace(Card.read(model_dir), lineage={"int8": True}).write(model_dir)
    report, shipped = verify(files_in(write_compiled(tmp_path / "output")))
    assert (report["compiled"], "model.onnx" in shipped) == (False, True)
    assert "quantised" in report["reason"]


def test_wheels_travel_in_the_artifact(verify, tmp_path):
    (tmp_path / "staged").mkdir()
    (tmp_path / "staged/a.whl").touch()
    _, shipped = verify(None, f"--wheels={tmp_path / 'staged'}")
    assert shipped == [*ORIGINAL_FILES, "wheels", "wheels/a.whl"]


def test_nothing_ships_when_the_original_answers_differently(verify, model_dir, tmp_path):
    onnx.save(colour_graph(np.eye(3)[::-1]), model_dir / "model.onnx")
    with pytest.raises(SystemExit, match="does not answer as it did"):
        verify()
    assert not (tmp_path / "artifact").exists()


def test_nothing_ships_when_the_original_does_not_load(verify, model_dir):
    (model_dir / "model.onnx").write_bytes(b"junk")
    with pytest.raises(SystemExit, match=r"cannot be served: model\.onnx cannot be loaded"):
        verify()


def test_installed_packages_travel_in_place_of_the_wheels(verify, tmp_path, monkeypatch):
    for name in ("staged/a.whl", "installed/a.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    monkeypatch.setenv("NESTLING_PACKAGES", str(tmp_path / "installed"))
    _, shipped = verify(None, f"--wheels={tmp_path / 'staged'}")
    packages = (f"packages/{name}" for name in ("a.py", "inference.py", "pip.conf"))
    assert sorted(shipped) == sorted([*ORIGINAL_FILES, "packages", *packages])
