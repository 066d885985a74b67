"""Scores a student's teacher on the student's test images."""

import posixpath

import onnx

from nestling.core.gate.trade import TeacherScore
from nestling.core.storage.layout import S3Uri, backbone_graph
from training.context import JobContext, say
from training.evaluation.footprint import measure_footprint
from training.evaluation.predictor import CachedPredictor
from training.evaluation.scoring import AnsweredImages
from training.export.teacher import TEACHER_FOLDER, attach_backbone


def score_teacher(job: JobContext, student: CachedPredictor, images: AnsweredImages) -> TeacherScore | None:
    """None for any other model, and for a promoted student, which comes without its training job's output."""
    output, backbone = (
        f"{posixpath.dirname(student.artifact)}/output.tar.gz",
        backbone_graph(job.plan.backbone_key),
    )
    if not (student.is_student and all(map(job.bucket.head, (S3Uri.parse(output).key, backbone)))):
        return None
    say("Scoring the teacher on the same images")
    folder = job.bucket.unpack(output, job.scratch / "training") / TEACHER_FOLDER
    attach_backbone(folder, onnx.load_from_string(job.bucket.open(backbone).read()))
    answers = CachedPredictor(job, folder=folder).answer_test(images.rows, is_candidate=False)
    return TeacherScore(
        student=images.without_policy().evaluation().headline.value,
        teacher=AnsweredImages(images.task, images.rows, images.classes, answers).evaluation().headline.value,
        footprint=measure_footprint(folder),
    )
