"""What a local source's reading found reaches its run, and the bytes that are hashed are those stored."""

import hashlib
import io

from PIL import Image

from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import DataReport
from nestling.core.labels.reading import Reading, Skipped
from nestling.core.storage.layout import RunKeys, S3Uri
from nestling.pipeline.dataset import submit
from tests.operators.conftest import PROJECT
from tests.simulation.acts import SETTINGS
from tests.simulation.programs import CLASSES, photo


def run_with(operator, skipped, warnings=(), **overrides):
    bucket, examples = operator.services.bucket, []
    for label in CLASSES[:2]:
        for number in range(10):
            operator.s3.write(key := f"photos/{label}-{number}.png", photo(label, number))
            examples.append(Example(bucket.uri(key), label, len(examples) + 1))
    report = Reading(examples, skipped, list(warnings), None).report("mine.csv")
    layer = SETTINGS | overrides
    upload = operator.do(lambda: submit.upload_manifest(bucket, PROJECT, "p", examples, layer, report=report))
    return operator.services.runs.get(upload.run_id)


def test_warnings_and_skipped_rows_travel_with_the_upload(operator):
    repeats = [Skipped(line, "repeats line 1", harmless=True) for line in range(22, 40)]
    run = run_with(operator, [Skipped(21, "has no label"), *repeats], ["The classes were guessed."])
    assert run.status == "registered", run.reasons
    assert "The classes were guessed." in run.warnings
    assert "Skipped (1 in the data report): mine.csv line 21: has no label" in run.warnings
    counts = operator.services.bucket.read(RunKeys(run.id).data_report, DataReport).counts
    assert (counts["skipped"], counts["ignored"]) == (1, 18)


def test_skipped_rows_count_toward_the_bad_share(operator):
    run = run_with(operator, [Skipped(line, "has no label") for line in range(21, 26)])
    assert run.status == "failed"
    assert "5 of 25 images (20.0%) cannot be used, and dataset.max_bad_share allows 5.0%" in run.reasons[0]
    assert "mine.csv line 21: has no label" in run.reasons[0]


def test_a_file_that_changes_while_it_is_uploaded_is_stored_under_its_own_digest(
    operator, tmp_path, monkeypatch
):
    (path := tmp_path / "a.png").write_bytes(b"before")
    bucket, file_digest = operator.services.bucket, hashlib.file_digest

    def then_overwritten(*arguments):
        found = file_digest(*arguments)
        path.write_bytes(b"after")
        return found

    monkeypatch.setattr(hashlib, "file_digest", then_overwritten)
    (stored,) = submit.upload_images(bucket, PROJECT, [Example(str(path), "a", 1)], lambda: None)
    key = S3Uri.parse(stored.uri).key
    assert hashlib.sha256(bucket.get(key)).hexdigest()[:16] in key


def test_no_copy_of_a_photo_has_its_metadata(operator):
    bucket, examples, secret = operator.services.bucket, [], "52 degrees north"
    kinds = [("JPEG", 1), ("JPEG", 6), ("MPO", 1), ("PNG", 1), ("WEBP", 1), ("TIFF", 1)]
    for label in CLASSES[:2]:
        for number, (format, orientation) in enumerate(kinds, start=20):
            image, exif = Image.open(io.BytesIO(photo(label, number))), Image.Exif()
            exif.update({0x010E: secret, 0x0112: orientation})
            options = {"save_all": True, "append_images": [image]} if format == "MPO" else {}
            image.save(file := io.BytesIO(), format, exif=exif, comment=secret, **options)
            assert secret.encode() in file.getvalue()
            operator.s3.write(key := f"photos/{label}-{number}.{format.lower()}", file.getvalue())
            examples.append(Example(bucket.uri(key), label, len(examples) + 1))
    run = operator.submit(examples)
    assert sum(run.splits.values()) == len(examples), run.reasons
    copies = b"".join(bucket.get(key) for key in (*bucket.keys("cache/"), RunKeys(run.id).known))
    assert secret.encode() not in copies


def test_an_upload_whose_answer_is_lost_starts_one_run(operator):
    for write in range(3):  # The question of who owns the project, the overrides, and the manifest.
        operator.world.faults.set("repeat a write", write)
    run = operator.run(photos=6, approval="automatic")
    assert (run.status, operator.runs[1:]) == ("registered", [run])


def test_uploads_of_one_name_in_one_second_each_have_their_run(operator):
    def twice():
        return [submit.upload_rerun(operator.services.bucket, PROJECT, SETTINGS) for _ in range(2)]

    first, second = operator.do(twice)
    assert second.name == first.name.replace(".manifest", "-2.manifest")
    assert {run.id: run.status for run in operator.runs[1:]} == dict.fromkeys(
        [first.run_id, second.run_id], "registered"
    )
