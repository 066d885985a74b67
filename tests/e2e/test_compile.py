"""`nestling compile`, on the laptop."""

import tarfile

import onnx
import pytest

from tests.serving.models import BLUE, CLASSES, colour_graph, encoded, plain, write_model


def compilation_jobs(laptop):
    return len(list(laptop.clients.pages("sagemaker", "list_compilation_jobs", "CompilationJobSummaries")))


def test_a_finished_training_job_is_compiled_deployed_asked_and_removed(laptop, trained, shapes):
    (job,) = next(step["jobs"] for step in trained["steps"] if step["name"] == "train")
    done = laptop("compile", job, "--input-shape", "image=1,3,224,224", "--deploy", "--name", "job")
    assert done["compiler"].startswith("onnxruntime")
    assert done["verification"]["compiled"]
    assert done["verification"]["images"] == trained["splits"]["test"]

    photos = sorted(shapes.glob("*/0.png"))
    answer = laptop("predict", *photos, "--project", done["name"])
    assert [each["label"] for each in answer["predictions"]] == [photo.parent.name for photo in photos]
    assert answer["compiler"] == done["compiler"]

    removed = laptop("destroy", "--project", done["name"], "--yes")
    assert done["endpoint"] in [each["name"] for each in removed["resources"] if each["kind"] == "endpoint"]
    assert laptop.services.endpoints.state(done["name"]) is None
    assert not laptop.services.endpoints.configs(done["name"])
    assert done["name"] not in laptop.services.projects.names()


@pytest.mark.long
def test_a_folder_is_served_uncompiled_and_then_replaced_by_its_compiled_form(laptop, tmp_path):
    folder, endpoints = write_model(tmp_path / "model"), laptop.services.endpoints
    plainly = laptop("compile", folder, "--target", "none", "--deploy", "--name", "colour")
    answer = endpoints.predict(plainly["name"], encoded(plain(BLUE)))
    assert (plainly["job"], answer["compiler"], answer["predictions"][0]["label"]) == (None, None, CLASSES[2])

    compiled = laptop("compile", folder, "--deploy", "--name", "colour")
    assert endpoints.predict(plainly["name"], encoded(plain(BLUE)))["compiler"] == compiled["compiler"]
    assert len(endpoints.configs(plainly["name"])) == 1
    laptop("destroy", "--project", plainly["name"], "--yes")


def test_any_onnx_file_in_s3_is_compiled_and_downloaded(laptop, tmp_path):
    bucket = laptop.services.bucket
    bucket.put("elsewhere/net.onnx", colour_graph(input_name="pixels").SerializeToString())
    laptop(
        "compile", bucket.uri("elsewhere/net.onnx"), "--target", "linux-arm64", "-o", tmp_path / "out.tar.gz"
    )
    with tarfile.open(tmp_path / "out.tar.gz") as archive:
        (pixels,) = onnx.load(archive.extractfile("compiled.onnx")).graph.input
    assert [size.dim_value for size in pixels.type.tensor_type.shape.dim] == [1, 3, 32, 32]


def test_what_cannot_work_is_refused_before_any_job(laptop, tmp_path):
    (torch := tmp_path / "model.pt").write_bytes(b"weights")
    before = compilation_jobs(laptop)
    refusals = {
        "no training job or file": ["no-such-job"],
        "It compiles for ml_c5": [write_model(tmp_path / "model"), "--target", "ml_inf1"],
        "laptop does not support Framework PYTORCH": [
            torch,
            "--framework-version",
            "2.0",
            "--input-shape",
            "1,3,8,8",
        ],
    }
    for words, arguments in refusals.items():
        assert words in laptop("compile", *arguments, status=2)["error"]
    assert compilation_jobs(laptop) == before
