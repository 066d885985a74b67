"""The examples for devices, run as their first lines say."""

import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from nestling.portable import files
from nestling.serving.card import Card
from nestling.serving.classifier import Classifier
from nestling.serving.images import pixels_of
from tests.browser import chromium
from tests.portable.models import noisy_colours, write_student
from tests.serving.models import encoded

EXAMPLES = Path(__file__).parents[2] / "examples"
# What the model is given for the photo that the page shows.
RESIZED = """async ([height, width]) => {
    const canvas = document.querySelector("canvas"), { resize } = await import("./model.js");
    const photo = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return [...resize(photo, width, height)];
}"""


@pytest.fixture
def student(tmp_path):
    """It is not square, so that an example which mixes up the height and the width fails."""
    return write_student(tmp_path / "student", 32, 48)


@pytest.mark.parametrize("task", ["single-label", "multi-label"])
def test_the_camera_loop_answers_each_frame_as_serving_does_and_keeps_a_sample(student, tmp_path, task):
    replace(Card.read(student), task=task).write(student)
    (tmp_path / "portable.tflite").write_bytes(files.build(student, "tflite"))
    frames = noisy_colours(10, 1, (120, 160))
    for number, frame in enumerate(frames):  # OpenCV reads numbered files as it reads a camera.
        (tmp_path / f"line-{number}.png").write_bytes(encoded(frame))

    arguments = ["portable.tflite", "--camera", "line-%d.png", "--keep", "frames", "--every", "4"]
    printed = subprocess.check_output(
        [sys.executable, EXAMPLES / "camera/camera.py", *arguments], cwd=tmp_path
    )
    classifier = Classifier.load(student)
    for line, frame in zip(printed.splitlines(), frames, strict=True):
        answer, served = json.loads(line), classifier.classify(encoded(frame))
        assert files.served_decision(answer) == files.served_decision(served)
        assert answer["probabilities"] == pytest.approx(list(served["probabilities"].values()), abs=1e-5)
    kept = [np.asarray(Image.open(path)) for path in sorted((tmp_path / "frames").iterdir())]
    assert np.array_equal(kept, frames[::4])


@pytest.fixture
def site(student, tmp_path):
    """The address of the example, with its model and its npm package."""
    if not shutil.which("npm"):
        pytest.skip("needs npm")
    folder = shutil.copytree(
        EXAMPLES / "browser", tmp_path / "site", ignore=shutil.ignore_patterns("node_modules", "model")
    )
    install = ["npm", "install", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"]
    subprocess.run([*install, "--no-update-notifier"], cwd=folder, check=True)
    (folder / "model").mkdir()
    (folder / "model/portable.onnx").write_bytes(files.build(student, "onnx", project="parts", version="3"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()
    shutil.rmtree(folder)


def photos():
    """Larger and smaller than the input, one that its camera marked as turned, and one with transparency."""
    (turned := Image.Exif())[ExifTags.Base.Orientation] = 6
    clear = np.dstack([noisy_colours(1, 2, (70, 90))[0], np.tile(np.uint8([255] * 45 + [0] * 45), (70, 1))])
    yield from map(encoded, [*noisy_colours(4, 1, (301, 403)), *noisy_colours(2, 3, (20, 25)), clear])
    yield encoded(noisy_colours(1, 4, (90, 60))[0], "JPEG", exif=turned)


@pytest.mark.ci
def test_the_page_resizes_and_answers_as_serving_does(site, student):
    classifier, asked = Classifier.load(student), []
    with chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: asked.append(request.url))
        page.goto(site)
        expect(page.get_by_role("status")).to_have_text("Version 3 of parts", timeout=120_000)
        for photo in photos():
            page.set_input_files("input", {"name": "photo", "mimeType": "image/png", "buffer": photo})
            served = classifier.classify(photo)
            marks = " · unlike the training images" if served["unknown"] else ""
            expect(page.locator("h2")).to_have_text(served["label"] + marks, timeout=60_000)
            shown = dict(row.split("\t") for row in page.locator("tr").all_inner_texts())
            assert {name: float(text[:-1]) / 100 for name, text in shown.items()} == pytest.approx(
                served["probabilities"], abs=0.002
            )
            expected = pixels_of(photo, classifier.card.preprocessing)
            assert (
                np.abs(page.evaluate(RESIZED, expected.shape[:2]) - expected.ravel().astype(int)).max() <= 1
            )

        page.set_input_files("input", {"name": "notes.png", "mimeType": "image/png", "buffer": b"no image"})
        expect(page.get_by_role("status")).to_contain_text("could not be decoded", timeout=60_000)
        expect(page.locator("h2")).to_be_empty()
    assert all(url.startswith((site, "blob:", "data:")) for url in asked)
