"""The student's own network, with random weights, fits a device."""

from typing import get_args

import numpy as np
import onnx
import pytest

from nestling.portable import PortableFormat, files
from nestling.serving.calibration import Calibration
from nestling.serving.card import Card
from nestling.serving.images import Preprocessing
from tests.backbones.weights import write_random_mobilenet
from tests.portable.models import noisy_colours
from tests.portable.test_files import recorded


@pytest.mark.ci
def test_with_a_full_bank_and_many_classes_both_files_are_under_10_mb_and_pass_their_check(tmp_path):
    # The other tests of this folder need no TensorFlow.
    from training.backbones.export import export_backbone
    from training.backbones.student import StudentBackbone
    from training.export.student import STUDENT_BANK_ROWS, Student
    from training.heads.linear import LinearHead

    (folder := tmp_path / "student").mkdir()
    preprocessing, chance, classes = Preprocessing(), np.random.default_rng(0), 900
    model = export_backbone(StudentBackbone(write_random_mobilenet(tmp_path), cropped=True), preprocessing)
    head = LinearHead("embedding", chance.normal(size=(960, classes)) / 30, np.zeros(classes))
    onnx.save(Student(model, head, preprocessing, {}, "").graph, folder / "model.onnx")
    np.save(folder / "reference.npy", chance.random((STUDENT_BANK_ROWS, 960)).astype(np.float16))
    Card(list(map(str, range(classes))), preprocessing, Calibration(unknown_threshold=0.5)).write(folder)

    known = recorded(folder, noisy_colours(8, 1, preprocessing.shape))
    for format in get_args(PortableFormat):
        files.check(file := files.build(folder, format), format, folder, known)
        assert len(file) < 10e6
