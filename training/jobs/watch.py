"""Check a window of captured traffic against the images that the live version knows."""

import base64
import io

import numpy as np
from PIL import Image

from nestling.analysis.drift.drift import find_drift
from nestling.analysis.drift.images import Floats, Images, Indices
from nestling.analysis.drift.shifts import shifts
from nestling.analysis.splits.families import families_of
from nestling.core.traffic.documents import (
    CheckedImage,
    DriftCheck,
    DriftFinding,
    HourlyTraffic,
    TrafficJobSpec,
)
from nestling.core.traffic.keys import CheckKeys
from nestling.serving.answers import Answers
from nestling.serving.outputs import FEATURES, PATCHES
from training.context import Job, running, say
from training.data.originals import THUMBNAIL_SIZE
from training.evaluation.predictor import Predictor
from training.traffic.captures import sample_captures
from training.traffic.features import Look, answer, in_words, look_at, picture, vectors_of
from training.traffic.reference import known_images

# More would only show changes that are too small to be alarms.
MOST_IMAGES = 1000
_ACROSS, _ROWS_A_FINDING = 6, 2


def main() -> None:
    with running("--id") as job:
        keys = CheckKeys(job.plan.project, job.options.id)
        check = _check(job, keys, job.bucket.read(keys.order, TrafficJobSpec))
        job.bucket.write(keys.result, check)
        say(" ".join(check.reasons) or f"No drift in {check.images:,} images")


def _check(job: Job, keys: CheckKeys, order: TrafficJobSpec) -> DriftCheck:
    asker = Predictor(job, with_patches=True)
    classes, pixel_range = asker.calibrated.card.classes, asker.calibrated.card.preprocessing.pixel_range
    sample = sample_captures(job, order, MOST_IMAGES, pixel_range)
    more = [FEATURES, PATCHES] if asker.patch_width else []
    looked = look_at(asker, sample.images, lambda shown: shown.file.read_bytes(), "image", more)
    hours = [
        HourlyTraffic(time=time, images=count / order.share) for time, count in sorted(sample.hours.items())
    ]
    check = DriftCheck(id=keys.id, version=order.version, captured=sample.hours.total(), hours=hours)
    if not looked:
        return check
    answers, embeddings = answer(asker, [look for _, look in looked])
    seen = [
        CheckedImage(
            **dict(answered),
            id=shown.id,
            time=shown.time,
            thumbnail=base64.b64encode(
                picture(shown.file.read_bytes(), THUMBNAIL_SIZE, pixel_range)
            ).decode(),
        )
        for (shown, _), answered in zip(looked, in_words(answers, classes), strict=True)
    ]
    window = _window([look for _, look in looked], answers, embeddings)
    known, held_out = known_images(job, asker)
    check.images, check.families, check.last_request = len(seen), len(set(window.families)), seen[-1].time
    check.unknown, check.review = int(answers.unknown.sum()), int(answers.review.sum())
    check.classes = dict(zip(classes, answers.chosen.sum(axis=0).tolist(), strict=True))
    check.expected = dict(zip(classes, known.answers[held_out].mean(axis=0).tolist(), strict=True))
    check.measures = {shift.measure.name: shift.ratio for shift in shifts(window, known)}
    check.findings = find_drift(window, known, held_out, classes)
    job.bucket.write_lines(keys.images, CheckedImage, seen)
    if check.findings:
        job.bucket.put(keys.examples, _sheet(check.findings, seen), ContentType="image/jpeg")
    return check


def _window(looks: list[Look], answers: Answers, embeddings: Floats | None) -> Images:
    vectors, given = vectors_of(answers, embeddings), [look.outputs.features for look in looks]
    # Probabilities are alike for all the images of a class, so they show no relatives.
    families = np.arange(len(looks)) if embeddings is None else families_in_traffic(embeddings)
    features = vectors[:, :0] if given[0] is None else np.array(given)
    patches = None if given[0] is None else np.array([look.outputs.patches for look in looks])
    measures = np.array([look.measures for look in looks])
    return Images(vectors, features, measures, answers.chosen, answers.unknown, families, patches)


def families_in_traffic(embeddings: Floats) -> Indices:
    """As if of one class, since shots of one object can get different answers."""
    distinct, copy_of = np.unique(embeddings, axis=0, return_inverse=True)
    return families_of(distinct, [[""]] * len(distinct))[copy_of]


def _sheet(findings: list[DriftFinding], seen: list[CheckedImage]) -> bytes:
    """One picture with each finding's most telling images, for a message to link to."""
    side, buffer = THUMBNAIL_SIZE + 4, io.BytesIO()
    sheet = Image.new("RGB", (_ACROSS * side, len(findings) * _ROWS_A_FINDING * side), "white")
    for number, finding in enumerate(findings):
        for place, row in enumerate(finding.examples[: _ACROSS * _ROWS_A_FINDING]):
            corner = place % _ACROSS * side, (number * _ROWS_A_FINDING + place // _ACROSS) * side
            sheet.paste(Image.open(io.BytesIO(base64.b64decode(seen[row].thumbnail))), corner)
    sheet.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
